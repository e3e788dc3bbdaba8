"""The rows that a source rejected or adjusted, and why, in plain words."""

from typing import Literal

import attrs
import pyarrow as pa

from temporal.model.batch import Progress
from temporal.model.time import INFINITY, NANOSECONDS, Clock
from temporal.query.nodes import Source
from temporal.runtime.ingress.decoder import INSERT, RETRACT, Arrivals
from temporal.runtime.ingress.screening import ADJUSTED, REJECTIONS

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
    kind, time, is_insert = kind_of(code), time_of(row), row.kinds is None or row.kinds[0] == INSERT
    if kind == "invalid":
        return f"Rejected as invalid: it {REJECTIONS[code][1]}."
    if kind == "late":
        words = f"Rejected as late: it {REJECTIONS[code][1]}."
    else:
        words = "Adjusted: it takes effect only from the CTI on."
    if cti == INFINITY:
        return f"{words} The source had ended."
    if cti is None or time is None or time >= cti:
        return words if cti is None or source.per_key else f"{words} The CTI was at {clock.show(cti)}."
    newest = before.watermark
    whose = f"the CTI of its {source.progress_by}" if source.per_key else "the CTI"
    words += (
        f" It came {_spoken(cti - time, clock)} too late: it {'starts at' if is_insert else 'reaches back to'} "
        f"{clock.show(time)}, and {whose} was at {clock.show(cti)}."
    )
    if source.lateness and not source.progress_by and newest - cti == clock.ticks(source.lateness, "lateness"):
        words += f" It is {_spoken(newest - time, clock)} behind the newest row, and lateness is {source.lateness}."
    return words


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
