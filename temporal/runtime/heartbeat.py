"""Wall-clock progress for a live source that has fallen silent."""

import datetime
import threading
import time
from collections.abc import Callable
from types import TracebackType

from temporal.model.errors import QueryError
from temporal.model.time import seconds
from temporal.runtime.engine import Engine


class Heartbeat:
    """Advances a silent source by the wall clock, so that its last windows close.

    That is a promise made on the source's behalf: a row that turns up later is late. Call `beat` yourself, or use
    `with Heartbeat(...)` to have a thread call it.

    Args:
        engine: An engine on which a query that reads the source has been started.
        source: The source's name. It must count timestamps with a time zone, or epoch numbers.
        delay: How long the source must be silent, and how far behind the wall clock its CTI then stays.
        every: The time between the thread's beats.
        clock: Returns the wall clock's time, in seconds since the epoch.
    """

    def __init__(
        self,
        engine: Engine,
        source: str,
        delay: str | datetime.timedelta,
        *,
        every: str | datetime.timedelta = "1s",
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._engine, self._source, self._clock = engine, source, clock
        self._delay, self._every = seconds(delay, "A heartbeat's delay"), seconds(every, "A heartbeat's every", least=1)
        self._rows, self._heard_at = engine._source(source).counts["events_in"], clock()
        self._stopping, self._thread = threading.Event(), threading.Thread(target=self._run, daemon=True)
        self._error: Exception | None = None

    def beat(self) -> None:
        """Advances the source to the wall clock's time less `delay`, if it has been silent for that long."""
        with self._engine._lock:
            if self._engine._finished:
                return
            ingress, now = self._engine._source(self._source), self._clock()
            if ingress.counts["events_in"] != self._rows:
                self._rows, self._heard_at = ingress.counts["events_in"], now
            clock = ingress.decoder.clock
            if clock is not None and clock.timezone is None:
                raise QueryError(
                    f"A heartbeat follows the wall clock, but source {self._source!r} counts {clock}. "
                    "Give the source unit= or timezone=."
                )
            if now - self._heard_at >= self._delay:
                self._engine.advance(self._source, datetime.datetime.fromtimestamp(now - self._delay, datetime.UTC))

    def __enter__(self) -> "Heartbeat":
        self.beat()
        self._thread.start()
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._stopping.set()
        self._thread.join()
        if self._error is not None and error is None:
            raise self._error

    def _run(self) -> None:
        try:
            while not self._stopping.wait(self._every):
                self.beat()
        except Exception as error:
            self._error = error
            raise
