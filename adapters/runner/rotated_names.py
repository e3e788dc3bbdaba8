"""The names that log rotation gives: app.log.1, app.1.log, app.log-20240131, app.2024-01-31.log.gz and so on."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from adapters.files.locating import natural_order

_ROTATED = re.compile(
    r"(?P<stem>.+?)(?:\.(?P<number>\d+)|[._-](?P<date>\d{4}-?\d\d-?\d\d[\d._:T-]*?))(?P<suffix>\.[A-Za-z]\w*)?"
)
_TELLING_NANOSECONDS = 60 * 10**9
"""Files whose times are closer than this may have got them as they were copied or compressed."""


class RotatedName(NamedTuple):
    log: str
    """The name that the file had while it was written."""
    number: str | None = None
    date: str | None = None


def uncompressed(name: str) -> str:
    return re.sub(r"\.(gz|bz2|xz)$", "", name)


def parsed(name: str) -> RotatedName:
    if not (found := _ROTATED.fullmatch(name := uncompressed(name))):
        return RotatedName(name)
    return RotatedName(found["stem"] + (found["suffix"] or ""), found["number"], found["date"])


def oldest_first(modified: Mapping[str, int]) -> list[str]:
    """The names in their order, except that the files of each log are sorted by age. `modified` has their times.

    Dates rise, and the log itself is last. Numbers may rise or fall, as the files' times tell.
    """
    logs = defaultdict(list)
    for name in modified:
        logs[parsed(name).log].append(name)
    for log, names in logs.items():
        numbered = sorted((name for name in names if parsed(name).number), key=natural_order)
        if numbered and _numbers_fall(numbered[0], numbered[-1], log, modified):
            numbered.reverse()
        others = sorted({*names} - {*numbered}, key=lambda name: (not parsed(name).date, natural_order(name)))
        names[:] = (numbered + others)[::-1]
    return [logs[parsed(name).log].pop() for name in modified]


def _numbers_fall(lowest: str, highest: str, log: str, modified: Mapping[str, int]) -> bool:
    """Where times leave it open, they fall as logrotate's do, unless nothing hints that they are more than parts."""
    if (lead := modified[lowest] - modified[highest]) < -_TELLING_NANOSECONDS:
        return False
    is_compressed_later = lowest == uncompressed(lowest) and highest != uncompressed(highest)
    return lead > 0 or log in modified or lowest.startswith(log + ".") or is_compressed_later
