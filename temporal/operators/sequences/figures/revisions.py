"""Goes back on output: where an event's end moves, and where speculative figures turn out otherwise."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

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
    rows = (ids[distinct][tie], held.start, _hashes(held, names)), (ids, moves.start, _hashes(moves, names))
    twins, named = np.split(Interner().intern(*map(np.append, *rows))[0], [len(held)])
    found = pair_up((named, moves.was), (twins, held.end))
    ends = held.end.copy()
    ends[found[found != ABSENT]] = moves.end[found != ABSENT]
    ends[sort_order(twins, np.arange(len(ends)))] = ends[sort_order(twins, ends)]
    store.runs.overwrite(END, places, ends)
    return Batch(held.start, ends, held.end, held.payload).where(ends != held.end)


class ShownOutput(KeyedEvents):
    """The output that can still be retracted. A row that would differ only in its `rounded` columns stays as it is."""

    def __init__(self, schema: pa.Schema, rounded: Collection[str]) -> None:
        super().__init__(schema)
        self._exact = [name for name in schema.names if name not in rounded]

    def corrections(self, keys: Ints, since: Ints, until: Ints, after: Batch) -> Batch:
        """The changes that replace these keys' rows which start between two times."""
        view = self.runs.view(keys)
        before = self.events(self.runs.at(*expand_ranges(view.rows_from(since), view.rows_from(until))))
        if len(self._exact) < len(after.payload) and len(before) and len(after):
            same = pair_up(*((each.start, each.end, _hashes(each, self._exact)) for each in (after, before)))
            before, after = before.where(unclaimed(same, len(before))), after.where(same == ABSENT)
        return difference(before, after)


def _hashes(events: Batch, names: Sequence[str]) -> Ints:
    return fingerprint([events.payload[name] for name in names], len(events))
