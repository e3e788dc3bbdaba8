"""Says which tagged event each bar of a trace stands for, step by step.

That can change under a bar, since a result whose members change while its values do not is a new tagged event.
"""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from temporal.hosting.tracing.lineage.tags import TaggedEvent, floats_of, likenesses
from temporal.model.batch import Batch
from temporal.model.time import INFINITY

Ends = Sequence[tuple[int, int | None]]
"""An event's ends, each with the step that set it. An open one may be None."""


def tags_of_bars(bars: Batch, ends: Sequence[Ends], events: Mapping[int, TaggedEvent]) -> list[list[tuple[int, int]]]:
    """For each bar its tags, each with the step from which it holds. Equal bars take equal events in their order."""
    likeness, floats, starts = likenesses(bars).tolist(), floats_of(bars), bars.start.tolist()
    changes = defaultdict[int, tuple[dict[int, int], dict[int, int]]](lambda: ({}, {}))
    sides: list[dict[int, Ends]] = [dict(enumerate(ends)), {tag: each.ends for tag, each in events.items()}]
    for side, histories in enumerate(sides):
        for number, history in histories.items():
            for step, end in history:
                changes[step][side][number] = INFINITY if end is None else end

    found: list[list[tuple[int, int]]] = [[] for _ in ends]
    bar_ends, event_ends, tag_of, bar_of = (dict[int, int]() for _ in range(4))
    free = defaultdict[tuple[int, int], dict[int, None]](dict)  # by likeness and end
    for step, (changed_bars, changed_events) in sorted(changes.items()):
        waiting = {*changed_bars, *(bar_of[tag] for tag in changed_events if tag in bar_of)}
        for tag in (tag_of.pop(bar) for bar in sorted(waiting) if bar in tag_of):
            del bar_of[tag]
            free[events[tag].likeness, event_ends[tag]][tag] = None
        for tag, end in changed_events.items():
            if tag in event_ends:
                del free[events[tag].likeness, event_ends[tag]][tag]
            free[events[tag].likeness, end][tag], event_ends[tag] = None, end
        bar_ends |= changed_bars
        for bar in sorted(waiting):
            if bar_ends[bar] != starts[bar] and (alike := free[likeness[bar], bar_ends[bar]]):
                del alike[tag := _nearest(floats[bar], alike, events)]
                tag_of[bar], bar_of[tag] = tag, bar
                found[bar] += [] if found[bar] and found[bar][-1][1] == tag else [(step, tag)]
    return found


def _nearest(floats: object, tags: Mapping[int, None], events: Mapping[int, TaggedEvent]) -> int:
    equal = next((tag for tag in tags if events[tag].floats == floats), None)
    return equal or min(tags, key=lambda tag: _distance(floats, events[tag].floats))


def _distance(first: object, second: object) -> float:
    if isinstance(first, dict) and isinstance(second, dict):
        return _distance([*first.values()], [*second.values()])
    if isinstance(first, list | tuple) and isinstance(second, list | tuple) and len(first) == len(second):
        return sum(map(_distance, first, second))
    if isinstance(first, float) and isinstance(second, float) and math.isfinite(first - second):
        return abs(first - second)
    return 0 if repr(first) == repr(second) else math.inf
