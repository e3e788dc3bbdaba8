"""`progress_by`: a source is only as far as the slowest of its partitions."""

from typing import Any

import attrs
import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.compiled import NO_INTS, Bools, Ints, MutableInts, helper, kernel
from temporal.model.errors import DataError
from temporal.model.interner import Grouping, Interner, find_among
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved, saved_ints
from temporal.operators.state.keys import identities, recast_identities
from temporal.operators.state.timers import TimerQueue

NEVER_IDLE = -1
_NO_NAMES = (NO_INTS, NO_INTS, NO_INTS)


class _Known:
    """The greatest start of each value, in a queue that knows the least. One that is idle is at `INFINITY`."""

    def __init__(self, names: tuple[Ints, ...], greatest: Ints) -> None:
        self.ids, self.greatest = Interner.holding(np.arange(len(greatest)), *names), TimerQueue()
        self.greatest.reserve(self.ids.capacity)
        self.greatest.set(np.arange(len(greatest)), greatest)
        self._grouping = Grouping()

    def distinct(self, ids: Ints) -> Ints:
        return self._grouping.of(ids, self.ids.capacity)[0]

    def intern(self, names: tuple[Ints, ...]) -> tuple[Ints, Ints]:
        """The ids, and those among them that are new."""
        ids, new_rows = self.ids.intern(*names)
        self.greatest.reserve(self.ids.capacity)
        return ids, ids[new_rows]


@attrs.frozen(eq=False)
class Partitions:
    """A push makes a new one, which lists the values that it has moved. Only `committed` changes what they share.

    So a refused push changes nothing, and a push costs no time for the values that it leaves alone.
    """

    known: _Known
    newest: int
    first: int = INFINITY
    """The first start of all, from which a silent partition counts as idle."""
    is_backlogged: Bools = attrs.field(factory=lambda: np.zeros(0, np.bool_))
    """For the first partitions, which a host has listed. Those stay known while they are idle."""
    moved: tuple[Ints, ...] = _NO_NAMES
    moved_to: Ints = NO_INTS

    @classmethod
    def of(cls, names: tuple[Ints, ...], greatest: Ints, **fields: Any) -> "Partitions":
        """`greatest` is `BEGINNING` for a declared partition that has not spoken yet."""
        return cls(_Known(names, greatest), int(greatest.max(where=greatest != INFINITY, initial=BEGINNING)), **fields)

    @classmethod
    def declared(cls, column: str, values: tuple[object, ...], kind: pa.DataType) -> "Partitions":
        try:
            known = pa.array(list(values), kind)
        except columns.CONVERSION_ERRORS:
            raise DataError(f"partitions={list(values)!r} are not values of {column!r}, which is {kind}") from None
        table = Interner()
        table.intern(*identities([known], len(known)))
        return cls.of(table.triples(table.ids()), np.full(len(table), BEGINNING))

    @classmethod
    def listed(cls, known: "Partitions | None", values: pa.Array, is_backlogged: Bools, idle: int) -> "Partitions":
        """Just these distinct values. One that is new, or may no longer be idle, joins at the slowest one's time."""
        table = Interner()
        names = table.triples(table.intern(*identities([values], len(values)))[0])
        if known is None:
            return cls.of(names, np.full(len(values), BEGINNING), is_backlogged=is_backlogged)
        earlier, greatest = known._all()
        places, slowest = find_among(names, earlier), int(greatest.min(initial=INFINITY))
        greatest = np.append(greatest, INFINITY)[places]
        joins = (greatest == INFINITY) & ((places < 0) | is_backlogged | (idle == NEVER_IDLE))
        greatest[joins] = BEGINNING if slowest == INFINITY else slowest
        return cls.of(names, greatest, first=known.first, is_backlogged=is_backlogged)

    def after(
        self, values: pa.Array, start: Ints, counts: Bools, lateness: int, idle: int
    ) -> tuple["Partitions", Ints]:
        """Also returns the CTI after each row. Only the rows that `counts` move a partition on."""
        rows, ctis = counts.nonzero()[0], np.full(len(start), BEGINNING)
        after, ctis[rows] = self._after(identities([values.take(rows)], len(rows)), start[rows], lateness, idle)
        return after, ctis

    def without_idle(self, lateness: int, idle: int) -> tuple["Partitions", int]:
        """Also returns the CTI. It is as if the newest partition had said its time again."""
        if self.newest == BEGINNING:
            return self, BEGINNING
        names, greatest = self._all()
        newest = np.flatnonzero(greatest == self.newest)[:1]
        after, ctis = self._after(tuple(words[newest] for words in names), greatest[newest], lateness, idle)
        return after, int(ctis[0])

    def committed(self) -> "Partitions":
        if not len(self.moved_to):
            return self
        ids, _ = self.known.intern(self.moved)
        self.known.greatest.set(ids, self.moved_to)
        self.known.ids.release(ids[(self.moved_to == INFINITY) & (ids >= len(self.is_backlogged))])
        return Partitions(self.known, self.newest, self.first, self.is_backlogged)

    def recast(self, was: pa.DataType, kind: pa.DataType) -> "Partitions":
        names, greatest = self._all()
        return attrs.evolve(self, known=_Known(recast_identities(names, was, kind), greatest))

    def save(self) -> Saved:
        names, greatest = self._all()
        return {"first": self.first, "values": pa.table(dict(zip("abc", names, strict=True)) | {"greatest": greatest})}

    @classmethod
    def load(cls, saved: Saved) -> "Partitions":
        *names, greatest = (saved_ints(saved["values"], name) for name in (*"abc", "greatest"))
        return cls.of(tuple(names), greatest, first=saved["first"])

    def _all(self) -> tuple[tuple[Ints, ...], Ints]:
        assert not len(self.moved_to), "it is read whole only before a push has moved it"
        ids = self.known.ids.ids()
        return self.known.ids.triples(ids), self.known.greatest.times(ids)

    def _after(self, names: tuple[Ints, ...], start: Ints, lateness: int, idle: int) -> tuple["Partitions", Ints]:
        known, first = self.known, int(start[0]) if len(start) and self.first == INFINITY else self.first
        (earlier, new), (ids, newer) = known.intern(self.moved), known.intern(names)
        state = known.greatest.tree, self.is_backlogged, earlier, self.moved_to, self.newest, first
        ctis, moved, moved_to, newest = _follow(*state, known.distinct(ids), ids, start, lateness, idle)
        after = Partitions(known, newest, first, self.is_backlogged, known.ids.triples(moved), moved_to)
        known.ids.release(np.append(new, newer))
        return after, ctis


@helper
def _update(tree: MutableInts, leaf: int, time: int) -> None:
    node = len(tree) // 2 + leaf
    while node and tree[node] != time:
        tree[node] = time
        time = min(time, tree[node ^ 1])
        node >>= 1


@kernel
def _follow(
    tree: MutableInts,
    is_backlogged: Bools,
    moved: Ints,
    moved_to: Ints,
    newest: int,
    first: int,
    spoken: Ints,
    ids: Ints,
    start: Ints,
    lateness: int,
    idle: int,
) -> tuple[Ints, Ints, Ints, int]:
    """Returns the CTI after each row, the partitions that have moved with their times, and the newest time.

    A partition that is unknown, or idle and so forgotten until it speaks again, is at `INFINITY`. The tree is left as
    it was found.
    """
    leaves, ctis = len(tree) // 2, np.full(len(ids), BEGINNING)
    found = {leaf: tree[leaves + leaf] for leaf in moved}
    for row in range(len(moved)):
        _update(tree, moved[row], moved_to[row])
    for leaf in spoken:
        found.setdefault(leaf, tree[leaves + leaf])
    for row in range(len(ids)):
        own = ids[row]
        if tree[leaves + own] == INFINITY or start[row] > tree[leaves + own]:
            newest = max(newest, start[row])
            _update(tree, own, start[row])
        while (
            idle != NEVER_IDLE
            and newest > BEGINNING + idle
            and (first if tree[1] == BEGINNING else tree[1]) < newest - idle
        ):
            node = 1
            while node < leaves:
                node = 2 * node + (tree[2 * node] != tree[node])
            if node - leaves < len(is_backlogged) and is_backlogged[node - leaves]:
                break
            found.setdefault(node - leaves, tree[node])
            _update(tree, node - leaves, INFINITY)
        if tree[1] > BEGINNING + lateness:
            ctis[row] = tree[1] - lateness
    touched, times = np.empty(len(found), np.int64), np.empty(len(found), np.int64)
    for place, (leaf, time) in enumerate(found.items()):
        touched[place], times[place] = leaf, tree[leaves + leaf]
        _update(tree, leaf, time)
    return ctis, touched, times, newest
