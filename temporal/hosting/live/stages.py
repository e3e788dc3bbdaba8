"""The stages of a continuous query."""

import json
import uuid
from collections.abc import Mapping
from typing import get_args

import attrs
import pyarrow as pa

import udm
from temporal.hosting import stages
from temporal.hosting.cutting import Cutter, hosted_plan
from temporal.hosting.live.identity import COLUMNS, Identity, bucket_count, columns_digest, digest_of, layout_of
from temporal.hosting.running import run_stage
from temporal.hosting.stages import Exchange, Route, SourceFeed, Spread, sources_by_port
from temporal.model.batch import Shape
from temporal.model.changes import Changes
from temporal.model.errors import require_choice, require_count
from temporal.query import optimizer
from temporal.query.description import describe
from temporal.query.nodes import Node, Source, Traits
from temporal.query.stream import Stream, plan_of
from temporal.runtime.checkpoint.format_1_digests import Template
from temporal.runtime.running import bind_inputs
from temporal.typing import Emit

KIND = "_kind"


@attrs.frozen(eq=False)
class Stage:
    """A part of a plan that reads one `source` or the stages in `inputs`. Cloudpickle can send it anywhere."""

    source: SourceFeed | None
    inputs: tuple["Stage", ...]
    buckets: int
    reports: bool
    """Whether it tells of rejected rows. Of the stages that read one source, only one does."""
    _cut: stages.Stage
    _shape: Shape
    _emit: Emit
    _tables: Mapping[int, list[bytes]]
    """The packed rows for each port that reads a table."""
    _identity: Identity
    _sends_rejected: bool
    _run: str = attrs.field(factory=lambda: uuid.uuid4().hex)
    """State that another run wrote may be that of another query, or of other tables."""
    _runs_modules: bool = attrs.field(init=False)
    _tables_digest: str = attrs.field(init=False)

    @_tables_digest.default
    def _digest_tables(self) -> str:
        return digest_of(data for rows in self._tables.values() for data in (*rows, b"end"))

    @_runs_modules.default
    def _has_modules(self) -> bool:
        return any(each["modules"] for each in describe(self._cut._plan))

    @property
    def change_schema(self) -> pa.Schema:
        """The columns that `changes` yields, if this is the last stage."""
        return Changes([], self._shape).table.schema

    @property
    def has_lateness(self) -> bool:
        """Whether its source's rows move the CTI, so that a backlog of files matters."""
        return sources_by_port(self._cut._plan)[0].lateness is not None

    @property
    def _may_retract(self) -> bool:
        return self._emit != "final" or self._cut._route is not None

    @property
    def _plan_digest(self) -> str:
        schemas = {s.name: s.shape.schema for s in sources_by_port(self._cut._plan) if isinstance(s, Exchange)}
        schemas |= {self.source.name: self.source.schema} if self.source else {}
        return digest_of([json.dumps([describe(self._cut._plan), columns_digest(schemas)]).encode()])

    @property
    def _intake(self) -> Route:
        """Where a source's rows go, so that retractions meet their inserts."""
        (source,) = sources_by_port(self._cut._plan)
        return Route(0, source.ids or Spread.ANYWHERE, self.buckets)


def cut(
    stream: Stream,
    inputs: Mapping[str, pa.Schema | pa.Table] | pa.Schema,
    emit: Emit,
    buckets: int,
    repository: udm.Repository | None = None,
    *,
    whole_rows: bool = False,
    rejected: bool = False,
) -> Stage:
    """Checks a query, and returns the last of its stages. `inputs` has each source's schema, but a table's rows.

    The rows of any source may have a column `_kind`. Where that is "cti", the row is a CTI at its time.
    With `whole_rows`, `on_reject` also gets the columns that the query does not read. With `rejected`, the last
    stage's messages carry the whole rejected rows.
    """
    require_choice("emit", emit, get_args(Emit))
    require_count(buckets, "buckets")
    plan = optimizer.resolve(plan_of(stream), repository)
    bound = bind_inputs(stream, inputs)
    given = {source.name: data.schema if source.is_static else data for source, data in bound.items()}
    schemas = {source.name: _without_kinds(source, given[source.name]) for source in bound}
    hosted = hosted_plan(plan)
    cutter = _LiveCutter(hosted, schemas, buckets, emit)
    last = cutter.stage(cutter.last_part(hosted), None)
    settings = {"the output mode": emit, "the number of buckets": int(buckets), COLUMNS: columns_digest(schemas)}
    identity = Identity(settings, describe(plan), layout_of(last, cutter.shape_of), Template.of(plan))
    unreported = {source.name for source in bound}

    def converted(stage: stages.Stage) -> Stage:
        tables, upstream, feed = {}, [], stage.source
        for port, each in enumerate(stage.inputs):
            if (first := sources_by_port(each._plan)[0]).is_static and each.source:
                tables[port] = _packed_table(each, bound[first])
            else:
                upstream.append(converted(each))
        reports = feed is not None and feed.name in unreported
        if feed:
            unreported.discard(feed.name)
            names = given[feed.name].names
            read = names if reports and (whole_rows or rejected) else (*feed.columns, KIND)
            feed = attrs.evolve(feed, schema=given[feed.name], columns=tuple(name for name in names if name in read))
        shape = cutter.shape_of(stage._plan).visible
        return Stage(
            feed, tuple(upstream), bucket_count(stage), reports, stage, shape, emit, tables, identity, rejected
        )

    return converted(last)


class _LiveCutter(Cutter):
    def __init__(self, plan: Node, schemas: Mapping[str, pa.Schema], buckets: int, emit: Emit) -> None:
        super().__init__(plan, schemas, buckets)
        self._emit = emit

    def _traits(self, upstream: Node) -> Traits:
        """The traits of a stage's output. Retractions cross a cut, since the one barrier is at the end."""
        return optimizer.prepare(upstream, self._emit, optimize=False).traits(self._emit)


def _without_kinds(source: Source, schema: pa.Schema) -> pa.Schema:
    is_plain = source.kind in ("points", "intervals", "upserts")
    return schema.remove(schema.get_field_index(KIND)) if is_plain and KIND in schema.names else schema


def _packed_table(stage: stages.Stage, rows: pa.Table) -> list[bytes]:
    once = attrs.evolve(stage, route=Route(0, Spread.EVERYWHERE, 1))
    return [data for sent in run_stage(once, rows.to_batches()) for data in sent["events"].drop_null().to_pylist()]
