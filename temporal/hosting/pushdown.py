"""Leaves the front of a plan to the host, where handing each row to the engine costs more than the query.

    rows -> [filter, compute, fold into slices] -> one row for each slice -> [the window, merging]
    rows -> [filter] -> fewer rows -> [the plan as it was]
            \\_ the host _/

Either way invalid rows still reach the engine, which reports them, and the horizon stays where it matters.
"""

from collections.abc import Collection

import attrs
import pyarrow as pa

from temporal.hosting.dialect import Dialect, HostExpression, Known, translated
from temporal.hosting.panes import Panes
from temporal.model.batch import Shape
from temporal.model.time import NANOSECONDS, Clock
from temporal.query import binary, nodes, sequences, steps, windows
from temporal.query.nodes import Node, Source, Transform
from temporal.query.numbering import NumberRows
from temporal.query.terms import Column
from temporal.query.window_node import Window

_BLIND_TO_HORIZON = (
    *(Source, NumberRows, Transform, nodes.ShiftTime, nodes.WithDuration, nodes.ToPoints, nodes.ToEdges),
    *(binary.Binary, sequences.Merge),
)


@attrs.frozen
class Slicing:
    """Asks for one row for any rows that are alike in all of these:

    - their `keys`, and whether they meet the conditions;
    - whether they are valid, have no time, or end at or before their start;
    - the pane `[origin + n * width, + width)` of their start, in the units of the time columns;
    - whether they are open and, if `by_end`, the pane of their last tick.

    That row has the greatest start, the greatest end if there are ends, whether the conditions are met, the keys, and
    the `parts`. Rows that fail the conditions need not be told apart by key or pane.
    """

    keys: tuple[HostExpression, ...]
    width: int
    origin: int
    by_end: bool
    parts: tuple[tuple[str, HostExpression | None], ...]
    """Each is "count", "sum", "min" or "max", and its argument."""


@attrs.frozen
class Pushdown:
    """What a host does to a source's rows before the engine has them."""

    start: HostExpression
    end: HostExpression | None
    conditions: tuple[HostExpression, ...]
    may_drop: bool
    """Whether valid rows that fail a condition may be left out. If not, they count for the horizon."""
    slicing: Slicing | None = None


@attrs.frozen(cache_hash=True)
class SliceSource(Source):
    """Stands for a source whose rows the host has folded into slices."""

    shape: Shape = attrs.field(kw_only=True, eq=False)
    pushdown: Pushdown = attrs.field(kw_only=True)


class PushdownPlanner:
    """Finds what a host can do for the readers of one source."""

    def __init__(self, query: Node, dialect: Dialect, given: pa.Schema, shape: Shape, *, may_slice: bool) -> None:
        self._dialect, self._shape, self._may_slice = dialect, shape, may_slice
        self._may_drop = not any(map(_reads_horizon, query.walk()))
        # A declared schema may convert a column, which the host would not.
        unchanged = (field.name for field in shape.visible.schema if field.type == given.field(field.name).type)
        self._columns: Known = {name: dialect.column(name) for name in unchanged}

    def filtering(self, plan: Node, source: Source) -> Pushdown | None:
        """The filters at the front of a stage's plan. The engine runs them again, on what is left."""
        if not (self._may_drop and (times := self._times(source))):
            return None
        conditions = translated(plan, self._columns, self._dialect).conditions
        return Pushdown(*times[:2], conditions, may_drop=True) if conditions else None

    def over_slices(self, panes: Panes, source: Source, partials: pa.Schema) -> Window | None:
        """The merging window, over slices from the host. `partials` has the types of the keys and partial results."""
        window, spec = panes.partial, panes.partial.spec
        # An error shows the whole row.
        if not (self._may_slice and source.invalid != "error" and isinstance(spec, windows.Hopping)):
            return None
        if window.modules:  # only an engine can run them
            return None
        times, lengths = self._times(source), windows.fixed_lengths(spec, self._shape.clock)
        if not (times and lengths):
            return None
        (start, end, ticks), (width, _, offset) = times, lengths
        if width % ticks or offset % ticks:
            return None
        arguments = [term for _, aggregate in window.aggregates for term in aggregate.arguments]
        terms = {term: f"term {number}" for number, term in enumerate([*map(Column, window.keys), *arguments])}
        wanted = steps.Project(tuple((name, term) for term, name in terms.items()), keeps_others=False)
        conditions, found = translated(Transform(window.input, (wanted,)), self._columns, self._dialect)
        values = {term: each for term, name in terms.items() if found and (each := found[name])}
        if found is None or len(values) < len(terms):
            return None
        parts = tuple((each.function, next(map(values.get, each.arguments), None)) for _, each in window.aggregates)
        keys = tuple(values[Column(key)] for key in window.keys)
        slicing = Slicing(keys, width // ticks, offset % width // ticks, panes.merging.members != "start", parts)
        pushdown = Pushdown(start, end, conditions, self._may_drop, slicing)
        return attrs.evolve(panes.merging, input=self._slices(source, partials, pushdown))

    def _slices(self, source: Source, partials: pa.Schema, pushdown: Pushdown) -> Node:
        heads: dict[str, pa.DataType] = {}
        for name, time in ((source.start, pushdown.start), (source.end, pushdown.end)):
            if name and time:
                heads[_unused(name, [*partials.names, *heads])] = time.type
        start, end = [*heads, None][:2]
        kept = _unused("kept", [*partials.names, *heads])
        shape = Shape(pa.schema([*heads.items(), (kept, pa.bool_()), *partials]), self._shape.clock)
        clock = {"unit": source.unit, "timezone": source.timezone, "resolution": source.resolution}
        slices = SliceSource(source.name, source.kind, start, end, **clock, shape=shape, pushdown=pushdown)  # type: ignore[arg-type]
        return Transform(slices, (steps.Where(Column(kept)),))

    def _times(self, source: Source) -> tuple[HostExpression, HostExpression | None, int] | None:
        """The start and the end, if ticks are a multiple of their values, and that multiple."""
        if source.kind not in ("points", "intervals") or source.times_of_day:
            return None
        start, end = (self._columns.get(name or "") for name in (source.start, source.end))
        if not start or (source.end and not end):
            return None
        ticks, *others = (_ticks_in(each.type, source, self._shape.clock) for each in (start, end) if each)
        return (start, end, ticks) if ticks and others in ([], [ticks]) else None


def _ticks_in(kind: pa.DataType, source: Source, clock: Clock) -> int:
    """How many ticks one unit of a time column has, or 0 if that is no whole or no fixed number."""
    tick = NANOSECONDS[clock.unit or "ns"]
    if pa.types.is_signed_integer(kind):
        return NANOSECONDS[source.unit or "ns"] // tick
    if source.timezone and not getattr(kind, "tz", None):
        return 0
    if pa.types.is_date32(kind):
        return 86_400 * NANOSECONDS["s"] // tick
    return NANOSECONDS[kind.unit] // tick if pa.types.is_timestamp(kind) else 0


def _reads_horizon(node: Node) -> bool:
    """Whether a node's output depends on the horizon. That of a kind that is not known here is taken to."""
    if not isinstance(node, Window):
        return not isinstance(node, _BLIND_TO_HORIZON)
    if isinstance(node.spec, windows.Hopping | windows.Calendar):
        return node.input.traits("final").may_be_open
    return not isinstance(node.spec, windows.Session | windows.Snapshot | windows.Count | windows.Trailing)


def _unused(name: str, taken: Collection[str]) -> str:
    return _unused(f"{name}'", taken) if name in taken else name
