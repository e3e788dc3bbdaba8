"""Where reading begins on a first run, and whether it can go on where a checkpoint says."""

import datetime
import zoneinfo
from typing import TypeAlias

import temporal as tp
from adapters.kafka.admin import Description, Offsets, TopicAdmin
from adapters.runner.ports import Position
from temporal import hosting

Start: TypeAlias = str | int | datetime.date
""""earliest", "latest", or a time: a `datetime`, ISO 8601 text, or a number in the source's unit or milliseconds."""

_ENDS = ("earliest", "latest")
_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def checked_start(start: Start) -> Start:
    """A topic's `start` as one of `_ENDS`, a datetime or a number."""
    if start in _ENDS or (isinstance(start, int) and not isinstance(start, bool)):
        return start
    try:
        return datetime.datetime.fromisoformat(str(start))
    except ValueError:
        raise tp.QueryError(
            f"start is 'earliest', 'latest' or a time such as '2026-03-01T00:00Z', not {start!r}."
        ) from None


def first_offsets(admin: TopicAdmin, partitions: list[int], start: Start, source: hosting.Declaration) -> Offsets:
    if start == "earliest":
        return admin.beginnings(partitions)
    ends = admin.ends(partitions, "READ_COMMITTED")  # asked first, so that what arrives meanwhile is not skipped
    if start == "latest":
        return ends
    return ends | admin.first_since(partitions, max(0, _milliseconds(start, source)))


def other_identity(position: Position, topic: str, found: Description) -> str | None:
    """What shows that the position is of another topic. An id that either side lacks shows nothing."""
    for key, now in (("topic", topic), ("cluster_id", found.cluster_id), ("topic_id", found.topic_id)):
        if now and position.get(key) not in (None, now):
            return f"its {key.replace('_', ' ')} was {position[key]!r} and is now {now!r}"
    if len(position["offsets"]) > len(found.partitions):
        return f"it had {len(position['offsets'])} partitions and now has {len(found.partitions)}"
    return None


def _milliseconds(start: Start, source: hosting.Declaration) -> int:
    """A time is read as the source reads its own."""
    if isinstance(start, int):
        return start * _NANOSECONDS[source.unit or "ms"] // _NANOSECONDS["ms"]
    assert isinstance(start, datetime.datetime)
    aware = start if start.tzinfo else start.replace(tzinfo=zoneinfo.ZoneInfo(source.timezone or "UTC"))
    return (aware - _EPOCH) // datetime.timedelta(milliseconds=1)
