"""What a time-sensitive module or a window type knows of its stream's time."""

from datetime import UTC, datetime, timedelta, tzinfo

import attrs

from udm.durations import nanoseconds
from udm.errors import ModuleError

_EPOCH = datetime(1970, 1, 1)
_MICROSECOND = timedelta(microseconds=1)


@attrs.frozen
class Clock:
    """Converts between a stream's ticks and times as people write them.

    `ticks_per_second` is the clock's rate, and `timezone` the stream's zone, if its timestamps have one. On an integer
    clock both are `None`.
    """

    ticks_per_second: int | None = None
    timezone: tzinfo | None = None

    def ticks(self, duration: int | str | timedelta) -> int:
        """Return the number of ticks in a `duration` such as `"8h"`. On an integer clock, give a whole number."""
        if not isinstance(duration, str | timedelta):
            if duration and self.ticks_per_second:
                raise ModuleError(f"Mixed clocks: the stream counts timestamps, so {duration!r} needs a unit.")
            return duration
        ticks, rest = divmod(nanoseconds(duration) * self._rate(duration), 10**9)
        if rest:
            raise ModuleError(f"{duration!r} is finer than the clock. Give the source resolution='ns'.")
        return ticks

    def to_datetime(self, tick: int) -> datetime:
        """Return the time of `tick` in the stream's zone, rounded down to a microsecond."""
        time = _EPOCH + int(tick) * 10**6 // self._rate("a datetime") * _MICROSECOND
        return time if self.timezone is None else time.replace(tzinfo=UTC).astimezone(self.timezone)

    def to_tick(self, time: datetime) -> int:
        """Return the tick of `time`. One without a zone is read on the stream's wall clock."""
        rate = self._rate(time)
        if time.tzinfo is None:
            time = time.replace(tzinfo=self.timezone or UTC)
        elif self.timezone is None:
            raise ModuleError(f"Mixed clocks: {time} has a zone, but the stream has none. Give the source timezone=.")
        return (time - _EPOCH.replace(tzinfo=UTC)) // _MICROSECOND * rate // 10**6

    def _rate(self, wanted: object) -> int:
        if self.ticks_per_second is None:
            raise ModuleError(f"Mixed clocks: the stream counts integer ticks, which can't be converted with {wanted}.")
        return self.ticks_per_second
