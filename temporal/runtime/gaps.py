"""What a query that starts late has missed.

A `Gap` bounds how one of its streams can differ from that of a query that has run all along:

    missed     [-----)  [--------)
    seen                    [-----------)     [-----)
                         ^ starts        ^ ends
"""

import enum
from typing import NamedTuple

import attrs

from temporal.model.time import BEGINNING, moved


class Missed(NamedTuple):
    """The events that a query never saw start before `starts`, and end by `ends` if they end at all."""

    starts: int = BEGINNING
    ends: int = BEGINNING

    def moved(self, ticks: int) -> "Missed":
        return Missed(moved(self.starts, ticks), moved(self.ends, ticks))


class Doubt(enum.IntEnum):
    """What can still be wrong after a gap's `ends`."""

    NOTHING = 0
    STARTS = 1
    """An event that began by then may have the wrong start."""
    EVENTS = 2
    """An event that began before the gap's `starts` may be false or lacking, however long it lasts."""
    LATER_EVENTS = 3
    """Events that begin at any later time may be lacking too."""


@attrs.frozen
class Gap:
    """The events that are false or lacking start before `starts` and end by `ends`, but for the `doubt`."""

    starts: int = BEGINNING
    ends: int = BEGINNING
    doubt: Doubt = Doubt.NOTHING
    has_false: bool = False

    def __or__(self, other: "Gap") -> "Gap":
        return Gap(*map(max, attrs.astuple(self), attrs.astuple(other)))

    def doubting(self, doubt: Doubt) -> "Gap":
        return attrs.evolve(self, doubt=max(self.doubt, doubt))

    def reading_starts(self) -> "Gap":
        """The gap after an operator in whose output a wrong start makes the whole event wrong."""
        return self.doubting(Doubt.EVENTS) if self.doubt else self

    def by_starts(self, ticks: int = 0) -> "Gap":
        """The gap after an operator that gives new ends, where an event affects those up to `ticks` later."""
        starts = moved(self.starts, ticks)
        return Gap(starts, starts, max(self.doubt, Doubt.EVENTS), self.has_false)

    def fused(self) -> "Gap":
        """The gap after an operator whose results last until a change, so that a missed event moves a start."""
        return Gap(moved(self.ends, 1), self.ends, Doubt.STARTS, has_false=True)
