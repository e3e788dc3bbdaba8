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

LatePolicy: TypeAlias = Literal["drop", "adjust", "error"]
InvalidPolicy: TypeAlias = Literal["drop", "error"]
TimeUnit: TypeAlias = Literal["s", "ms", "us", "ns"]
Resolution: TypeAlias = Literal["us", "ns"]
ClockKind: TypeAlias = Literal["int", "timestamp"]

Endpoint: TypeAlias = Literal["start", "end"]
Members: TypeAlias = Literal["overlap", "start", "end"]
Timestamps: TypeAlias = Literal["window", "end", "keep", "clip", "time_bound"]
CalendarUnit: TypeAlias = Literal["day", "week", "month", "quarter", "year"]
TruncationUnit: TypeAlias = Literal["second", "minute", "hour", CalendarUnit]

JoinKind: TypeAlias = Literal["inner", "left", "right", "full", "semi", "anti"]
AsofKind: TypeAlias = Literal["left", "inner"]
Direction: TypeAlias = Literal["backward", "forward"]
BandTime: TypeAlias = Literal["later", "left", "right"]
Closed: TypeAlias = Literal["right", "left", "both", "none"]

Contiguity: TypeAlias = Literal["strict", "skip"]
Consumed: TypeAlias = Literal["all", "none"] | list[str] | tuple[str, ...] | set[str] | frozenset[str]
MatchTimestamps: TypeAlias = Literal["window", "end"]
