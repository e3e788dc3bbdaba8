"""Goes back on output: where an event's end moves, and where speculative figures turn out otherwise."""

from collections.abc import Collection, Sequence

import numpy as np

from temporal.model.batch import Batch
from temporal.model.compiled import Ints
from temporal.model.difference import difference, unclaimed
from temporal.model.fingerprints import fingerprint
from temporal.model.interner import ABSENT, Interner, pair_up
from temporal.model.ordering import sort_order
from temporal.operators.state.keyed_events import KeyedEvents
from temporal.operators.state.run_searches import first_rows_from
from temporal.operators.state.searches import expand_ranges
from temporal.operators.state.sorted_runs import END


def move_ends(store: KeyedEvents, ids: Ints, moves: Batch, names: Sequence[str]) -> Batch:
    """Gives those of these events that it holds their new ends, and returns the changes. `names` tell events apart.

    Events that differ only in their ends are in event order by those. So they pass their ends on to each other,
    and each place in the order keeps its figures.
    """
    distinct = Interner().intern(ids, moves.start)[1]
    view, start, each = store.runs.view(ids[distinct]), moves.start[distinct], np.arange(len(distinct))
    first, stop = (first_rows_from(view.start, view.head, view.tail, times, each) for times in (start, start + 1))
    tie, places = expand_ranges(first, stop)
    held = store.events(store.runs.at(tie, places))
    own, named = (fingerprint([events.payload[name] for name in names], len(events)) for events in (held, moves))
    twins = Interner().intern(
        np.append(ids[distinct][tie], ids), np.append(held.start, moves.start), np.append(own, named)
    )[0]
    twins, found = twins[: len(held)], pair_up((twins[len(held) :], moves.was), (twins[: len(held)], held.end))
    ends = held.end.copy()
    ends[found[found != ABSENT]] = moves.end[found != ABSENT]
    ends[sort_order(twins, np.arange(len(ends)))] = ends[sort_order(twins, ends)]
    store.runs.overwrite(END, places, ends)
    return Batch(held.start, ends, held.end, held.payload).where(ends != held.end)


def corrections(before: Batch, after: Batch, rounded: Collection[str]) -> Batch:
    """The changes from one output to another. A row that differs only in its `rounded` columns stays as it was."""
    if rounded and len(before) and len(after):
        old, new = (
            (each.start, each.end, fingerprint([v for k, v in each.payload.items() if k not in rounded], len(each)))
            for each in (before, after)
        )
        same = pair_up(new, old)
        before, after = before.where(unclaimed(same, len(before))), after.where(same == ABSENT)
    return difference(before, after)
