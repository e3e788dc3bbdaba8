"""Physical streams, and their fold into a canonical history table. As in the API, `None` is open."""

from dataclasses import dataclass

from tests.oracle.events import OPEN, Event, rank


@dataclass(frozen=True)
class Insert:
    start: int | None
    end: int | None
    payload: dict


@dataclass(frozen=True)
class Retract:
    start: int | None
    end: int | None
    new_end: int | None
    payload: dict


@dataclass(frozen=True)
class Cancel:
    payload: dict


@dataclass(frozen=True)
class Cti:
    time: int | None


def ticks(time):
    return OPEN if time is None else time


class Fold:
    """The events that a physical stream has described so far. It fails on a stream that is not valid."""

    def __init__(self):
        self.events = []
        self.cti = -OPEN

    def take(self, change):
        if isinstance(change, Cti):
            assert ticks(change.time) >= self.cti, f"{change} goes back from CTI {self.cti}"
            self.cti = ticks(change.time)
        elif isinstance(change, Insert):
            self._insert(change)
        else:
            self._retract(change)

    def _insert(self, change):
        assert change.start < ticks(change.end), f"{change} has no lifetime"
        assert change.start >= self.cti, f"{change} is behind CTI {self.cti}"
        self.events.append(Event(change.start, ticks(change.end), change.payload))

    def _retract(self, change):
        end, new_end = ticks(change.end), ticks(change.new_end)
        assert new_end >= change.start, f"{change} ends before it starts"
        assert new_end != end, f"{change} changes nothing"
        assert min(end, new_end) >= self.cti, f"{change} is behind CTI {self.cti}"
        matches = [
            index
            for index, event in enumerate(self.events)
            if (event.start, event.end) == (change.start, end) and rank(event.payload) == rank(change.payload)
        ]
        assert matches, f"{change} matches no live event"
        del self.events[matches[0]]
        if new_end > change.start:
            self.events.append(Event(change.start, new_end, change.payload))


def fold(changes):
    folded = Fold()
    for change in changes:
        folded.take(change)
    return folded.events
