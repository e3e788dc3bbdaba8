"""What a query expects of each source, so that a reader of untidy data can meet it."""

from collections.abc import Iterator
from typing import Any

import attrs
import pyarrow as pa

from temporal.model.time import Duration
from temporal.query import steps
from temporal.query.binary import Correlation, Join, Union
from temporal.query.figures import Figures, WindowJoin
from temporal.query.modules import ModuleRef
from temporal.query.nodes import Keyed, Node, Source, Transform
from temporal.query.patterns import Match
from temporal.query.sequences import Scan
from temporal.query.terms import LIFETIME, Column
from temporal.query.uses import Use, parts, uses_of
from temporal.query.window_node import Window
from temporal.query.windows import Calendar


@attrs.frozen
class Declaration:
    kind: str
    """One of "points", "intervals", "upserts", "changes" and "table"."""
    times: tuple[str, ...]
    """The columns that hold its times, the start first."""
    schema: pa.Schema | None
    unit: str | None
    timezone: str | None
    resolution: str
    refuses_invalid: bool
    follows_starts: bool
    """Whether its CTI follows the greatest start of all its rows."""
    named: frozenset[str]
    """The columns that the query names, and that can only be this source's."""
    reads_all: bool
    """Whether the other columns may matter too."""
    needs_timestamps: bool
    """Whether the query measures time in seconds or days, and the source does not say what a number means."""
    times_of_day: bool
    """Whether a time is given as a date and a time of day."""
    uses: dict[str, Use] = attrs.field(hash=False)

    def use_of(self, column: str) -> Use:
        return self.uses.get(column) or (Use.OTHER if self.reads_all or column in self.named else Use.UNREAD)

    def expecting(self, types: pa.Schema) -> "Declaration":
        """With these types for some columns, unless it has a schema. A time that is text is left to the engine."""
        texts = {field.name: Use.TEXT for field in types if field.name in self.times and field.type == pa.string()}
        return self if self.schema else attrs.evolve(self, schema=types, uses=self.uses | texts)


def declared_by(*plans: Node) -> dict[str, Declaration]:
    nodes = list(dict.fromkeys(node for plan in plans for node in plan.walk()))
    is_timed = any(
        isinstance(part, Calendar) or (isinstance(part, Duration) and part.timed) for n in nodes for part in parts(n)
    )
    return {node.name: _declared(node, nodes, plans, is_timed) for node in nodes if isinstance(node, Source)}


def nullable_names(plan: Node) -> list[str]:
    """The columns that a plan with a diagonal union reads. Any may be one of a source that never had a row."""
    nodes = list(plan.walk())
    if not any(isinstance(node, Union) and node.diagonal for node in nodes):
        return []
    modules = (part.module for node in nodes for part in parts(node) if isinstance(part, ModuleRef))
    reads = {name for module in modules for name in getattr(module, "reads", None) or ()}
    return sorted(reads.union(*map(_columns_in, nodes)) - LIFETIME)


def _declared(source: Source, nodes: list[Node], plans: tuple[Node, ...], is_timed: bool) -> Declaration:
    times = ("_start", "_end", "_new_end") if source.kind == "changes" else (source.start, source.end)
    uses = uses_of(source, nodes) | {time: Use.TEXT for _, time in source.times_of_day}
    uses |= {name: Use.TIME for name in times if name}
    named, reads_all = _followed(source, nodes, plans)
    return Declaration(
        source.kind,
        tuple(filter(None, times)),
        source.schema,
        source.unit,
        source.timezone,
        source.resolution,
        refuses_invalid=source.invalid == "error",
        follows_starts=source.lateness is not None and source.progress_by is None,
        named=frozenset(
            filter(None, [*source.own_columns, *named - LIFETIME, *(source.schema.names if source.schema else ())])
        ),
        reads_all=reads_all and source.schema is None,
        needs_timestamps=not source.unit and (is_timed or bool(source.timezone) or source.clock == "timestamp"),
        times_of_day=bool(source.times_of_day),
        uses=uses,
    )


def named_after(node: Node, plan: Node) -> frozenset[str]:
    """The columns that the rest of a plan names, and that can only be this node's."""
    return frozenset(_followed(node, list(plan.walk()), ())[0] - LIFETIME)


def _followed(source: Node, nodes: list[Node], plans: tuple[Node, ...]) -> tuple[set[str], bool]:
    """Follows a source's columns down the plans, for as long as a name that was not computed must be one of them."""
    computed: dict[Node, frozenset[str]] = {source: frozenset()}
    named, reads_all = set[str](), False
    for node in nodes:
        for port, upstream in enumerate(node.inputs):
            if upstream not in computed:
                continue
            own = computed[upstream]
            for names, new in _stages(node, port):
                named |= names - own
                if new is None:
                    reads_all |= _takes_whole_rows(node)
                    break
                own |= new
            else:
                if not (isinstance(node, Correlation) and port):
                    computed[node] = own | computed.get(node, frozenset())
    return named, reads_all or any(plan in computed for plan in plans)


def _stages(node: Node, port: int) -> Iterator[tuple[set[str], set[str] | None]]:
    """What each step of a node names, and what it computes. None: the input's other columns are not told apart."""
    if isinstance(node, Transform):
        for step in node.steps:
            if isinstance(step, steps.Project):
                yield _columns_in(step), {name for name, _ in step.columns} if step.keeps_others else None
            elif isinstance(step, steps.Rename):
                yield {old for old, _ in step.names}, {new for _, new in step.names}
            elif isinstance(step, steps.Drop):
                yield set(step.names), set()
            elif isinstance(step, steps.Unnest):
                yield {step.name}, None
            else:
                yield {step.name} if isinstance(step, steps.Explode) else _columns_in(step), set()
    elif isinstance(node, Union) and node.diagonal:
        yield set(), None
    elif isinstance(node, WindowJoin):
        added = {name for name, _ in node.figures}
        yield ({*node.right_keys, *_columns_in(node)}, None) if port else (set(node.left_keys), added)
    elif isinstance(node, Figures):
        yield {*node.keys, node.order_by or "_start", *_columns_in(node)}, {name for name, _ in node.figures}
    elif isinstance(node, Correlation):
        yield set(node.right_keys if port else node.left_keys), None if isinstance(node, Join) else set()
    else:
        named = {*(node.keys if isinstance(node, Keyed) else ()), getattr(node, "order_by", None) or "_start"}
        yield named | _columns_in(node), None if isinstance(node, Window | Scan | Match) else set()


def _takes_whole_rows(node: Node) -> bool:
    is_aggregation = isinstance(node, Window) and node.aggregates and not node.modules
    is_selection = isinstance(node, Transform) and not isinstance(node.steps[0], steps.Unnest)
    return not (is_selection or is_aggregation)


def _columns_in(tree: Any) -> set[str]:
    return {part.name for part in parts(tree) if isinstance(part, Column)}
