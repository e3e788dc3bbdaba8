"""Events, their order and their groups, and the history that one operator hands to the next."""

import math
from dataclasses import dataclass, field, replace
from enum import Enum

OPEN = math.inf


class RefusedError(Exception):
    """The engine must refuse this plan or this push."""


class Due(Enum):
    """Whether speculative output has to show an event by now."""

    YES = "yes"
    NO = "no"
    # Its window has begun and it has not, so showing it and waiting are both allowed.
    EITHER = "either"


@dataclass(frozen=True)
class Event:
    start: int
    end: float
    payload: dict
    # The source's `order_by` value, which outlives its column.
    sequence: object = None
    due: Due = Due.YES
    # Without `order_by`, a row's place among the inputs of the unions that it has passed, and in its source.
    number: tuple | None = None
    # The sources' events that went into it, each as (source, place in it, start, end, rank of its payload).
    behind: frozenset = field(default=frozenset(), compare=False, repr=False)


@dataclass(frozen=True)
class History:
    """A canonical history table over the input so far, with what is known about its progress."""

    events: list
    columns: tuple
    horizon: float
    watermark: float
    # Below `watermark` after two inputs meet. A window that ends between the two may be shown or not.
    least_watermark: float
    # The least CTI that the engine may give here. It is free to know better.
    cti: float
    # No event that starts before the CTI can get a new end.
    ends_are_fixed: bool
    has_sequence: bool = False
    has_numbers: bool = False
    is_table: bool = False
    # Something here or upstream rightly outlasts every finite CTI.
    keeps_state: bool = False
    is_windowed: bool = False
    # Even eager output waits for time to reach a timer.
    has_timers: bool = False
    # False once an operator combines speculative results, as it then sees only some of its input.
    knows_due: bool = True

    def settled_until(self):
        """The time before which every event that starts is final, its end included."""
        if self.ends_are_fixed:
            return self.cti
        return min([self.cti] + [event.start for event in self.events if event.end >= self.cti])

    def without_sequence(self):
        events = [replace(event, sequence=None, number=None) for event in self.events]
        return replace(self, events=events, has_sequence=False, has_numbers=False)

    def has_open_event(self):
        return any(event.end == OPEN for event in self.events)


def behind_all(events):
    return frozenset().union(*(event.behind for event in events))


def also_from(event, causes):
    """The event, with these others behind it too."""
    return replace(event, behind=event.behind | behind_all(causes))


def rank(value):
    """A key to sort and compare values by: null is least, and NaN is greatest and equals itself."""
    if value is None:
        return (0,)
    if isinstance(value, float) and math.isnan(value):
        return (2,)
    if isinstance(value, dict):
        return rank(list(value.values()))
    if isinstance(value, list | tuple):
        return (1, tuple(map(rank, value)))
    return (1, value)


def as_names(names):
    """For places that take one column, several or none."""
    return [names] if isinstance(names, str) else list(names or ())


def joined_up(lifetimes):
    """The maximal spans that some `(start, end)` pairs cover, in order."""
    spans = []
    for start, end in sorted(lifetimes):
        if spans and start <= spans[-1][1]:
            spans[-1] = (spans[-1][0], max(spans[-1][1], end))
        else:
            spans.append((start, end))
    return spans


def in_event_order(events, order_by=None):
    def position(event):
        sequence = [event.sequence, event.number] if order_by is None else event.payload[order_by]
        return event.start, rank(sequence), rank(event.payload), event.end

    return sorted(events, key=position)


def groups(ordered_events, keys, expire=None):
    """Lists of events, one for each key, or for each run of a key without a gap longer than `expire`."""
    runs_by_key = {}
    for event in ordered_events:
        runs = runs_by_key.setdefault(rank([event.payload[key] for key in keys]), [])
        if not runs or (expire is not None and event.start - runs[-1][-1].start > expire):
            runs.append([])
        runs[-1].append(event)
    return [run for runs in runs_by_key.values() for run in runs]
