"""The values that each option takes, for annotating a variable that holds one."""

from typing import Literal, TypeAlias

from udm.events import Clip

__all__ = [
    "AsofKind",
    "BandTime",
    "CalendarUnit",
    "Clip",
    "ClockKind",
    "Closed",
    "Consumed",
    "Contiguity",
    "Direction",
    "Emit",
    "Endpoint",
    "InvalidPolicy",
    "JoinKind",
    "LatePolicy",
    "MatchTimestamps",
    "Members",
    "Resolution",
    "TimeUnit",
    "Timestamps",
    "TruncationUnit",
]

Emit: TypeAlias = Literal["final", "speculative", "eager"]
"""How early a query gives its results: once they are final, up to the watermark, or for unfinished windows too."""

LatePolicy: TypeAlias = Literal["drop", "adjust", "error"]
"""What a source does with a change behind the CTI: reject it, move it up to the CTI, or refuse the push."""
InvalidPolicy: TypeAlias = Literal["drop", "error"]
"""What a source does with an impossible row, such as one without a time: reject it, or refuse the push."""
TimeUnit: TypeAlias = Literal["s", "ms", "us", "ns"]
"""The unit in which a source reads numbers as times since the epoch."""
Resolution: TypeAlias = Literal["us", "ns"]
"""The length of a tick on a timestamp clock."""
ClockKind: TypeAlias = Literal["int", "timestamp"]
"""Whether a stream's times are integers or timestamps."""

Endpoint: TypeAlias = Literal["start", "end"]
"""An event's first tick or its last."""
Members: TypeAlias = Literal["overlap", "start", "end"]
"""Which events are in a window: those that overlap it, or those whose first or last tick is in it."""
Timestamps: TypeAlias = Literal["window", "end", "keep", "clip", "time_bound"]
"""The lifetimes that a window gives its results. See `Stream.window`."""
CalendarUnit: TypeAlias = Literal["day", "week", "month", "quarter", "year"]
"""The length of a `Calendar` window."""
TruncationUnit: TypeAlias = Literal["second", "minute", "hour", CalendarUnit]
"""What `dt.truncate` rounds a time down to."""

JoinKind: TypeAlias = Literal["inner", "left", "right", "full", "semi", "anti"]
"""What a join gives: pairs, pairs and one or both sides' unmatched events, or left events alone."""
AsofKind: TypeAlias = Literal["left", "inner"]
"""Whether `asof_join` keeps an event that has no partner, or drops it."""
Direction: TypeAlias = Literal["backward", "forward"]
"""Whether `asof_join` looks for an earlier partner or a later one."""
BandTime: TypeAlias = Literal["later", "left", "right"]
"""The start at which `band_join` puts a pair."""
Closed: TypeAlias = Literal["right", "left", "both", "none"]
"""Which ends of a span of time belong to it."""

Contiguity: TypeAlias = Literal["strict", "skip"]
"""Whether a pattern's events must follow each other directly, or others may lie between them."""
Consumed: TypeAlias = Literal["all", "none"] | list[str] | tuple[str, ...] | set[str] | frozenset[str]
"""The variables of a pattern whose events are hidden from later matches."""
MatchTimestamps: TypeAlias = Literal["window", "end"]
"""Whether a match lives from its first event to its last, or is a point at its last tick."""
