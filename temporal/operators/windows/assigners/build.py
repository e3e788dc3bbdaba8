"""The assigner of each window spec, on a stream's clock."""

from collections.abc import Iterable
from typing import Any

import attrs
import pyarrow as pa

import udm
from temporal.model.calendar import DAY, FIRST_MONDAY, PERIODS, LocalCalendar, Period
from temporal.model.columns import CONVERSION_ERRORS
from temporal.model.errors import QueryError
from temporal.model.time import INFINITY, Clock, Duration
from temporal.operators.windows.assigners.base import WindowAssigner
from temporal.operators.windows.assigners.calendar import Calendar
from temporal.operators.windows.assigners.context_free import ContextFree
from temporal.operators.windows.assigners.counts import Counts
from temporal.operators.windows.assigners.delimited import Delimited
from temporal.operators.windows.assigners.hopping import Hopping
from temporal.operators.windows.assigners.rows import LastRows, RowWindows
from temporal.operators.windows.assigners.sessions import Sessions
from temporal.operators.windows.assigners.timetable import Timetable
from temporal.operators.windows.assigners.trailing import Trailing
from temporal.operators.windows.sweep import Snapshots
from temporal.query import windows
from udm.windows import Span


@attrs.frozen
class _OneSpan(udm.ContextFreeWindow):
    span: Span

    def spans(self, since: int, clock: udm.Clock, /) -> Iterable[Span]:
        return [self.span]


def assigner_of(spec: windows.WindowSpec, clock: Clock, members: str, max_windows: int = INFINITY) -> WindowAssigner:
    def ticks(duration: Duration, name: str) -> int:
        return clock.ticks(duration, f"the window's {name}")

    limits: dict[str, Any] = {"label": str(spec), "max_windows": max_windows}
    match spec:
        case windows.Hopping(size, hop, offset):
            if lengths := windows.fixed_lengths(spec, clock):
                return Hopping(*lengths, members, **limits)
            days = Period(False, size.amount // DAY, hop.amount // DAY, FIRST_MONDAY * (spec.local_unit == "w"))
            calendar = LocalCalendar(days, windows.day_zone(spec, clock), ticks(offset, "offset"), str(clock.unit))
            return Calendar(calendar, members, **limits)
        case windows.Calendar(unit, timezone, offset):
            if not clock.unit or (timezone and not clock.timezone):
                raise QueryError(f"Mixed clocks: {spec} cannot cut {clock}. Give the source unit= or timezone=.")
            calendar = LocalCalendar(PERIODS[unit], timezone or clock.timezone, ticks(offset, "offset"), clock.unit)
            return Calendar(calendar, members, **limits)
        case windows.Snapshot():
            return Snapshots(members)
        case windows.Count(n, by):
            return Counts(int(n), by)
        case windows.Session(gap):
            return Sessions(ticks(gap, "gap"), members)
        case windows.Rows(size, hop, partial):
            return RowWindows(size, hop, partial=partial)
        case windows.Trailing(size):
            return Trailing(ticks(size, "size"), members)
        case windows.Delimited():
            return Delimited(members)
        case windows.Band(start, end):
            first, last = _time(start, clock, spec), INFINITY if end is None else _time(end, clock, spec)
            if last <= first:
                raise QueryError(f"{spec} must end after its start.")
            timetable = Timetable(_OneSpan((first, last)), str(spec), clock, max_windows)
            return ContextFree(timetable, members, stops_at_horizon=False)
        case windows.UserWindow(reference):
            timetable = Timetable(reference.module, reference.name, clock, max_windows)
            return ContextFree(timetable, members, stops_at_horizon=True)
        case windows.LastRows(n, every):
            length = ticks(every, "every")
            return LastRows(n, Hopping(length, length, 0, "start", **limits))
    raise AssertionError(spec)


def _time(value: Any, clock: Clock, spec: windows.WindowSpec) -> int:
    try:
        time = pa.scalar(value)
        if pa.types.is_string(time.type) and clock.unit:
            time = time.cast(clock.type)
        if pa.types.is_integer(time.type) == bool(clock.unit):
            raise TypeError
        if (getattr(time.type, "tz", None) is None) != (clock.timezone is None):
            raise TypeError
        return int(time.cast(clock.type).cast(pa.int64()).as_py())
    except CONVERSION_ERRORS:
        raise QueryError(f"Mixed clocks: {spec} has the time {value!r}, but the stream counts {clock}.") from None
