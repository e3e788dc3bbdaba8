"""Window specs: which spans of time a window operator cuts."""

import copy
from collections.abc import Mapping
from typing import Any, ClassVar, get_args

import attrs

import udm
from temporal.model.calendar import DAY, FIRST_MONDAY
from temporal.model.errors import QueryError, require_choice, require_count
from temporal.model.time import ZERO, Clock, Duration, DurationLike, timezone_name
from temporal.query.expressions import Expr, condition_term
from temporal.query.modules import ModuleRef
from temporal.query.terms import Term
from temporal.query.window_spec import Rows as Rows
from temporal.query.window_spec import WindowSpec as WindowSpec
from temporal.typing import CalendarUnit, Endpoint
from udm.durations import calendar_unit
from udm.windows import WindowType


@attrs.frozen(init=False)
class Hopping(WindowSpec):
    """Windows of length `size`, one of which starts every `hop`, counting from time zero plus `offset`.

    Time zero is the Unix epoch. If size and hop are both spelt in days or weeks, such as "1d" or "2w", those are the
    stream's local ones, and a hop in weeks counts from a Monday. "24h" and a `timedelta` are fixed lengths.
    """

    size: Duration
    hop: Duration
    offset: Duration = ZERO
    local_unit: str | None = attrs.field(default=None, metadata={"shapes_state": False})
    """The hop's unit, "d" or "w", if the windows follow the local calendar."""
    timezone: str | None = attrs.field(default=None, metadata={"shapes_state": False})
    """Set by a host whose timestamps do not carry the stream's zone."""

    def __init__(self, size: DurationLike, hop: DurationLike, offset: DurationLike = 0) -> None:
        fields = {
            "size": Duration.of(size, "A window's size", least=1),
            "hop": Duration.of(hop, "A window's hop", least=1),
            "offset": Duration.of(offset, "A window's offset"),
        }
        if len({duration.timed for duration in fields.values() if duration.amount}) > 1:
            raise QueryError(
                f"Mixed clocks in a window: size {size!r}, hop {hop!r}, offset {offset!r}. "
                "Use whole numbers for all, or durations with units for all."
            )
        self._set(**fields, local_unit=calendar_unit(size) and calendar_unit(hop), timezone=None)

    def _spelt(self, length: Duration) -> str:
        if not length.timed or length.amount % DAY:
            return str(length)
        days = length.amount // DAY
        return (
            f"{days // 7}w"
            if self.local_unit == "w" and not days % 7
            else f"{days}d"
            if self.local_unit
            else f"{24 * days}h"
        )

    def __str__(self) -> str:
        offset = f", offset={self.offset}" if self.offset.amount else ""
        if self.size == self.hop:
            return f"Tumbling({self._spelt(self.size)}{offset})"
        return f"Hopping({self._spelt(self.size)}, {self._spelt(self.hop)}{offset})"


def altered(spec: Hopping, **fields: object) -> Hopping:
    twin = copy.copy(spec)
    twin._set(**fields)
    return twin


def day_zone(spec: Hopping, clock: Clock) -> str | None:
    """The time zone whose days a window follows. It is None where they all last 24 hours from the epoch."""
    zone = spec.local_unit and clock.timezone and (spec.timezone or clock.timezone)
    return None if zone in ("UTC", "Etc/UTC", "+00:00") else zone


def fixed_lengths(spec: Hopping, clock: Clock) -> tuple[int, int, int] | None:
    """A window's size, hop and offset in ticks, unless its days differ in length."""
    size, hop, offset = (clock.ticks(getattr(spec, n), f"the window's {n}") for n in ("size", "hop", "offset"))
    monday = clock.ticks(Duration(FIRST_MONDAY * DAY, timed=True), "a week") if spec.local_unit == "w" else 0
    return None if day_zone(spec, clock) else (size, hop, (offset + monday) % hop)


@attrs.frozen(init=False)
class Tumbling(Hopping):
    """Windows of length `size` that neither overlap nor leave gaps, counting from time zero plus `offset`."""

    def __init__(self, size: DurationLike, offset: DurationLike = 0) -> None:
        Hopping.__init__(self, size, size, offset)


@attrs.frozen
class Snapshot(WindowSpec):
    """A window from each start or end of an event to the next, so that its members are the events that are alive."""

    def __str__(self) -> str:
        return "Snapshot()"


@attrs.frozen
class Count(WindowSpec):
    """A window over each run of `n` consecutive distinct starts, whose members are the events that start there.

    With `by="end"` it goes by the events' last ticks, and ignores open events.
    """

    n: int
    by: Endpoint = "start"

    sets_members: ClassVar[bool] = True
    waits_for_events: ClassVar[bool] = True

    def __attrs_post_init__(self) -> None:
        require_count(self.n, "A count window's n")
        require_choice("by", self.by, get_args(Endpoint))

    def __str__(self) -> str:
        return f"Count({self.n}, by={self.by!r})"


@attrs.frozen(init=False)
class Calendar(WindowSpec):
    """A window for each local day, week (from Monday), month, quarter or year.

    A bound in a daylight saving gap moves to the gap's end, and a repeated one takes its first occurrence.

    Args:
        unit: The length of a window.
        timezone: Whose calendar it follows. The default is the stream's zone.
        offset: Moves each bound on the wall clock, by at most a year.
    """

    unit: CalendarUnit
    timezone: str | None = None
    offset: Duration = ZERO

    def __init__(self, unit: CalendarUnit, timezone: str | None = None, offset: DurationLike = 0) -> None:
        require_choice("unit", unit, get_args(CalendarUnit))
        shift = Duration.of(offset, "A window's offset")
        if abs(shift.amount) > 366 * DAY:
            raise QueryError(f"A calendar window's offset must be within a year, not {offset!r}.")
        self._set(unit=unit, timezone=None if timezone is None else timezone_name(timezone), offset=shift)

    def __str__(self) -> str:
        options = [repr(self.unit), self.timezone, f"offset={self.offset}" if self.offset.amount else None]
        return f"Calendar({', '.join(filter(None, options))})"


@attrs.frozen(init=False)
class Session(WindowSpec):
    """A window for each burst of events, from its first start until `gap` after its last end.

    For a point, the gap counts from its start. An event that starts right where the gap ends still joins.
    """

    gap: Duration

    def __init__(self, gap: DurationLike | Duration) -> None:
        self._set(gap=Duration.of(gap, "A session's gap", least=1))

    def __str__(self) -> str:
        return f"Session({self.gap})"


@attrs.frozen(init=False)
class Trailing(WindowSpec):
    """A window of length `size` for each distinct start, which is the window's last tick."""

    size: Duration

    def __init__(self, size: DurationLike) -> None:
        self._set(size=Duration.of(size, "A window's size", least=1))

    def __str__(self) -> str:
        return f"Trailing({self.size})"


@attrs.frozen(init=False)
class Delimited(WindowSpec):
    """Windows from each start of an event for which `condition` is true to the next such start. The last is open."""

    condition: Term

    waits_for_events: ClassVar[bool] = True

    def __init__(self, condition: Expr | str) -> None:
        # A plan that is rebuilt, as when its modules are loaded, passes the term itself.
        self._set(condition=condition if isinstance(condition, Term) else condition_term(condition))

    def __str__(self) -> str:
        return f"Delimited({self.condition})"


@attrs.frozen
class Band(WindowSpec):
    """One window, from `start` up to but not including `end`. Both are in the stream's own kind of time."""

    start: Any
    end: Any

    def __str__(self) -> str:
        return f"Band({self.start}, {self.end})"


@attrs.frozen(init=False)
class LastRows(WindowSpec):
    """Tumbling windows of length `every`, whose members are the last `n` events that start before their end.

    Only a window in which an event starts gives a result.
    """

    n: int
    every: Duration

    sets_members: ClassVar[bool] = True
    waits_for_events: ClassVar[bool] = True

    def __init__(self, n: int, every: DurationLike) -> None:
        require_count(n, "A row window's n")
        self._set(n=int(n), every=Duration.of(every, "every", least=1))

    def __str__(self) -> str:
        return f"LastRows({self.n}, {self.every})"


@attrs.frozen
class UserWindow(WindowSpec):
    """A window type from `udm`. Which kind it is shows only once the plan is resolved."""

    reference: ModuleRef

    def __str__(self) -> str:
        return self.reference.show()


def as_spec(given: Any, params: Mapping[str, Any]) -> WindowSpec:
    """Reads the first argument of `window`, and the keywords that are not options."""
    if isinstance(given, WindowSpec):
        if params:
            raise QueryError(
                f"window() has no option {next(iter(params))!r}, and {given} takes no parameters there. "
                "The options are members, clip, timestamps and order_by."
            )
        return given
    is_name = isinstance(given, str) and not given[:1].isdigit()  # else it is a duration that lacks its window
    if is_name or issubclass(given if isinstance(given, type) else type(given), WindowType):
        return UserWindow(ModuleRef(given, params))
    raise QueryError(
        f"window() takes a window such as tp.Tumbling('1m'), or a window type from udm or its name, not {given!r}."
    )


def context_aware_type(spec: WindowSpec) -> ModuleRef | None:
    if isinstance(spec, UserWindow) and isinstance(spec.reference.module, udm.ContextAwareWindow):
        return spec.reference
    return None
