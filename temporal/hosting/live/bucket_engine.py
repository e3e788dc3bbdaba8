"""The engine of one bucket, which takes messages for pushes."""

import itertools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import attrs
import pyarrow as pa

from temporal.hosting import packing
from temporal.hosting.live import key_ctis
from temporal.hosting.live.bucket_ingress import BucketIngress
from temporal.hosting.live.messages import REJECTIONS, Message, Sender
from temporal.hosting.live.stages import Stage
from temporal.hosting.running import numberings
from temporal.hosting.stages import Exchange, sources_by_port
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.difference import consolidated, row_hashes
from temporal.model.errors import SnapshotError
from temporal.model.fingerprints import mixed
from temporal.model.time import BEGINNING
from temporal.operators.base import Operator, Saved
from temporal.query.nodes import Node, Revisions, Source, replace_all
from temporal.query.stream import Stream
from temporal.query.window_node import Window
from temporal.runtime.barrier import Outlet
from temporal.runtime.dispatch import Dispatcher
from temporal.runtime.engine import Engine
from temporal.runtime.ingress.push import Push
from temporal.runtime.ingress.rejections import Rejected
from temporal.runtime.ingress.source import Ingress
from temporal.runtime.planner import Planner
from temporal.runtime.retained import Retained
from temporal.runtime.running import final_events


class EngineOptions(NamedTuple):
    optimize: bool
    max_windows: int


class BucketOutput(NamedTuple):
    """What a bucket makes of a micro-batch."""

    changes: list[Batch]
    progress: Progress
    once: dict[str, int]
    rejected: list[Rejected]
    steps: Sequence[Progress] = ()
    """The output's progress after each input, for the next stage."""

    @property
    def checksum(self) -> int:
        """A hash of the changes that does not depend on their order."""
        return sum(int(mixed(b.start, b.end, b.was, row_hashes(b)).sum()) for b in self.changes) % 2**64

    def messages(self, stage: Stage, bucket: int) -> list[pa.RecordBatch]:
        if route := stage._cut._route:
            sender = Sender(bucket, route.port)
            progress = sender.progress(
                route.buckets, self.progress, self.once, **key_ctis.message_fields(self.steps, bucket)
            )
            return [*sender.routed(self.changes, route), progress]
        sender = Sender(bucket, 0)
        events = [sender.events([(bucket, batch)]) for batch in packing.gathered(self.changes)]
        return [*events, sender.progress(1, self.progress, self.once)]


@attrs.frozen
class _InnerStagePlanner(Planner):
    """Plans a stage that is not the last, whose output must go on as it would to the next operator."""

    def prepare(self, resolved: Node, emit: str, pinned: frozenset[str] = frozenset()) -> Node:
        plan = super().prepare(resolved, emit, pinned)
        return replace_all(plan, Window, lambda last: attrs.evolve(last, waits=False))

    def outlet(self, plan: Node, upstream: Shape, emit: str, *, is_net: bool) -> Operator:
        return Outlet(upstream, is_net=is_net)


class _ExchangeIngress(Ingress):
    """Takes an earlier stage's output. Its columns follow from the plan, even where stored state has fewer."""

    source: Exchange

    def __init__(self, source: Exchange) -> None:
        super().__init__(source)
        self.decoder.schema, self.decoder.clock = source.shape.schema, source.shape.clock

    def prepare(self, data: Sequence[bytes], number: int, *, backfill: bool = False) -> Push:
        batches = packing.gathered(packing.received(each, self.source.shape.schema) for each in data)
        return Push(self.decoder, self.progress, BEGINNING, list(batches))

    def live_events(self, since: int) -> list[Batch] | None:
        """Only the earlier stage knows which of its events can still change."""
        return [] if self.source.upstream_traits.revisions == Revisions.NONE else None

    def load(self, saved: Saved) -> None:
        super().load(saved | {"schema": self.source.shape.schema.empty_table()})


class _BucketDispatcher(Dispatcher):
    def new_ingress(self, source: Source) -> Ingress:
        return _ExchangeIngress(source) if isinstance(source, Exchange) else BucketIngress(source)


class BucketEngine(Engine):
    def __init__(self, stage: Stage, options: EngineOptions) -> None:
        super().__init__(options.optimize, max_windows=options.max_windows, workers=1)  # the host spreads the work
        self._stage, self._is_last, self._inputs = stage, not stage._cut._route, sources_by_port(stage._cut._plan)
        planner = (Planner if self._is_last else _InnerStagePlanner)(*options)
        self._rejected: list[Rejected] = []
        self._dispatcher = _BucketDispatcher(planner, self._rejected.append, whole_history=False)
        self._query = self.start(Stream(stage._cut._plan), stage._emit)
        self._dispatcher.jobs[0].silent_pushes = None  # one bucket's silence tells nothing

    def begin(self) -> None:
        """Settles the types and loads the tables."""
        if feed := self._stage._cut.source:
            self.push(feed.name, feed.schema.empty_table())
        for name, rows in self.table_rows().items():
            self.push(name, rows)

    def table_rows(self) -> dict[str, list[bytes]]:
        return {self._inputs[port].name: rows for port, rows in self._stage._tables.items()}

    def process(self, messages: list[Message]) -> BucketOutput:
        previous_cti, counts = self._query._mailbox.cti, {}
        steps = list[Progress]()
        if self._stage.source:
            counts = self._receive_rows(self._stage.source.name, messages)
            steps.append(self._output_progress)
        else:
            for port, sent in itertools.groupby(messages, operator.itemgetter("port")):
                self._receive_events(self._inputs[port].name, list(sent))
                steps.append(self._output_progress)
        changes = [*self._from_before_an_edit(), *final_events(self._query)]
        if any(batch.old_ends is not None for batch in changes):
            changes = [consolidated(Batch.concatenate(changes))]
        rejected = self._rejected * self._stage.reports
        self._rejected.clear()
        if not self._is_last:
            return BucketOutput(changes, self._output_progress, counts, rejected, steps)
        return BucketOutput(
            changes, Progress(self._query._mailbox.cti), {"previous_cti": previous_cti} | counts, rejected
        )

    @property
    def _output_progress(self) -> Progress:
        output = self._dispatcher.jobs[0].output
        assert output is not None
        return output.progress

    def _receive_rows(self, source: str, messages: list[Message]) -> dict[str, int]:
        ingress, graph = self._source(source), self._dispatcher.jobs[0].graph
        assert isinstance(ingress, BucketIngress)
        assert graph is not None
        push = ingress.prepare_messages(messages, self._dispatcher.pushes)
        # Every bucket moves on by all the micro-batch's rows, so that those of the next come after them.
        rows = sum(each["rows"] for each in messages)
        following = {each: each.next_number + rows for each in numberings(graph)}
        self._dispatcher.dispatch(source, push)
        for numbering, number in following.items():
            numbering.next_number = max(numbering.next_number, number)
        return {name: push.counts[name] for name in REJECTIONS if self._stage.reports}

    def _receive_events(self, exchange: str, messages: list[Message]) -> None:
        """Takes one input's messages. In a micro-batch, all of that stage's buckets send progress or none does."""
        reports = [each for each in messages if each["is_progress"]]
        ctis, horizons, watermarks = ([each[name] for each in reports] for name in Progress._fields)
        events = [each["events"] for each in messages if not each["is_progress"]]
        push = self._source(exchange).prepare(events, self._dispatcher.pushes)
        push.progress = key_ctis.received(Progress(min(ctis), max(horizons), min(watermarks)), reports)
        self._dispatcher.dispatch(exchange, push)

    def _from_before_an_edit(self) -> list[Batch]:
        """The changes that an edit gives in the old columns. A host's stream has only the new ones."""
        mailbox, batches = self._query._mailbox, list[Batch]()
        while mailbox.earlier_layouts:
            batches += (part for part in mailbox.read()._parts if isinstance(part, Batch))
        schema = self._stage._shape.schema
        taken_back = (each for batch in batches if batch.old_ends is not None for each in batch.payload.items())
        if gone := {
            name for name, values in taken_back if name not in schema.names and values.null_count < len(values)
        }:
            raise SnapshotError(
                f"The edit removes the columns {sorted(gone)}, without which a sink cannot tell the results that are "
                f"taken back. Keep each as a null of its type, as in with_columns({min(gone)}=tp.lit(None).cast(int))."
            )
        try:
            return [batch.recast(schema) for batch in batches]
        except pa.ArrowException as error:
            raise SnapshotError(
                f"The edit changes a column's type, and the results that it takes back do not fit: {error}. "
                "Give the column a new name."
            ) from None

    def _readable(self, source: str, data: Any) -> Any:
        return data

    def _load(self, saved: Saved, version: int, evolve: bool, tables: Mapping[str, Any] | None) -> None:
        if version > 1:
            self._add_neighbours(saved, tables or {})
        super()._load(saved, version, evolve, tables)
        self._dispatcher.retained = Retained(is_on=False)  # each run brings its tables

    def _add_neighbours(self, saved: Saved, tables: Mapping[str, Any]) -> None:
        """Adds to a snapshot what an edit needs to know of the stages before and after this one."""
        shapes = {each.name: each.shape for each in self._inputs if isinstance(each, Exchange)}
        columns = {name: shape.schema for name, shape in shapes.items()}
        if feed := self._stage._cut.source:
            columns[feed.name] = self._source(feed.name).prepare(feed.schema.empty_table(), 0).decoder.schema
        for name, source in saved["sources"].items():
            if name in columns:
                source |= {"schema": None} if name in tables else {"present columns": columns[name]}
        (query,) = saved["queries"]
        if not self._is_last:
            # The next stage has stored this one's output, which therefore is retracted as it was, and not issued anew.
            query |= {"shown": None, "columns": self._stage._shape.schema.empty_table()}
