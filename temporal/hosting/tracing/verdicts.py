"""The rows that a source rejected or adjusted, and why, in plain words."""

import re
from typing import Literal

import attrs
import pyarrow as pa

from temporal.model.batch import Progress
from temporal.model.time import INFINITY, NANOSECONDS, Clock
from temporal.query.nodes import Source
from temporal.runtime.ingress.arrivals import INSERT, RETRACT, Arrivals
from temporal.runtime.ingress.screening import ADJUSTED, LATE, REJECTIONS

_SPOKEN_UNITS = {"d": 86_400, "h": 3_600, "min": 60}


@attrs.frozen
class Verdict:
    source: str
    number: int
    """The row's place among its source's, from 0."""
    step: int
    """The one at which the row arrived."""
    kind: Literal["late", "invalid", "adjusted"]
    reason: str
    row: pa.Table
    time: int | None
    """The earliest time that the row would change, if it gives one."""


def kind_of(code: int) -> Literal["late", "invalid", "adjusted"]:
    return "adjusted" if code == ADJUSTED else REJECTIONS[code][0]


def time_of(row: Arrivals) -> int | None:
    kind = INSERT if row.kinds is None else row.kinds[0]
    time = int(row.rows.sync[0] if kind == RETRACT else row.rows.start[0])
    return time if time != INFINITY and kind in (INSERT, RETRACT) else None


def reason_for(code: int, row: Arrivals, source: Source, clock: Clock, cti: int | None, before: Progress) -> str:
    """`cti` is the one that the row met, if that is known, and `before` the source's progress when it came."""
    kind, time = kind_of(code), time_of(row)
    head = "Adjusted" if kind == "adjusted" else f"Rejected as {kind}"
    detail = "came late, and takes effect only from the CTI on" if kind == "adjusted" else REJECTIONS[code][1]
    words = f"{head}: it {detail}."
    if kind == "invalid" or cti is None:
        return words
    if cti == INFINITY:
        return f"{words} The source had ended."
    if time is None or time >= cti:
        return words if source.per_key else f"{words} The CTI was at {_time(cti, clock)}."
    verb = "starts at" if row.kinds is None or row.kinds[0] == INSERT else "reaches back to"
    whose = f"the CTI of its {source.progress_by}" if source.per_key else "the CTI"
    words = (
        f"{f'{head}: it' if code == LATE else f'{words} It'} came {_spoken(cti - time, clock)} too late. "
        f"It {verb} {_time(time, clock)}, and {whose} was at {_time(cti, clock)}."
    )
    newest, lateness = before.watermark, source.lateness
    if lateness and not source.progress_by and newest - cti == clock.ticks(lateness, "lateness"):
        words += f" It is {_spoken(newest - time, clock)} behind the newest row, and lateness is {lateness}."
    return words


def _time(tick: int, clock: Clock) -> str:
    return re.sub(r"(\.\d*[1-9])0+\b", r"\1", clock.show(tick), count=1) if clock.unit else f"{tick}"


def _spoken(ticks: int, clock: Clock) -> str:
    """A duration such as "1 h 2 min 3.5 s"."""
    if not clock.unit:
        return f"{ticks:,} tick{'s' * (ticks != 1)}"
    (seconds, fraction), parts = divmod(ticks * NANOSECONDS[clock.unit], 10**9), []
    for unit, size in _SPOKEN_UNITS.items():
        count, seconds = divmod(seconds, size)
        parts += [f"{count:,} {unit}"] if count else []
    parts += [f"{f'{seconds}.{fraction:09}'.rstrip('0').rstrip('.')} s"] if seconds or fraction else []
    return " ".join(parts)
