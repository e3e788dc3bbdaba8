"""`progress_by`: a source is only as far as the slowest of its partitions."""

import attrs
import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.compiled import Bools, Ints, MutableInts, helper, kernel
from temporal.model.errors import DataError
from temporal.model.interner import Interner, find_among
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved, saved_ints
from temporal.operators.state.keys import identities, recast_identities

NEVER_IDLE = -1


@attrs.frozen(eq=False)
class Partitions:
    """The greatest start of each value. A push makes a new one, so a refused push changes nothing."""

    names: tuple[Ints, Ints, Ints]
    greatest: Ints
    """`BEGINNING` for a declared partition that has not spoken yet."""
    first: int = INFINITY
    """The first start of all, from which a silent partition counts as idle."""
    is_backlogged: Bools = attrs.field(factory=lambda: np.zeros(0, np.bool_))
    """For the first partitions, which a host has listed. Those stay known while they are idle, at `INFINITY`."""

    @classmethod
    def declared(cls, column: str, values: tuple[object, ...], kind: pa.DataType) -> "Partitions":
        try:
            known = pa.array(list(values), kind)
        except columns.CONVERSION_ERRORS:
            raise DataError(f"partitions={list(values)!r} are not values of {column!r}, which is {kind}") from None
        table = Interner()
        table.intern(*identities([known], len(known)))
        return cls(table.triples(table.ids()), np.full(len(table), BEGINNING))

    @classmethod
    def listed(cls, known: "Partitions | None", values: pa.Array, is_backlogged: Bools, idle: int) -> "Partitions":
        """Just these distinct values. One that is new, or may no longer be idle, joins at the slowest one's time."""
        table = Interner()
        names = table.triples(table.intern(*identities([values], len(values)))[0])
        if known is None:
            return cls(names, np.full(len(values), BEGINNING), INFINITY, is_backlogged)
        places, slowest = find_among(names, known.names), int(known.greatest.min(initial=INFINITY))
        greatest = np.append(known.greatest, INFINITY)[places]
        joins = (greatest == INFINITY) & ((places < 0) | is_backlogged | (idle == NEVER_IDLE))
        greatest[joins] = BEGINNING if slowest == INFINITY else slowest
        return cls(names, greatest, known.first, is_backlogged)

    def after(
        self, values: pa.Array, start: Ints, counts: Bools, lateness: int, idle: int
    ) -> tuple["Partitions", Ints]:
        """Also returns the CTI after each row. Only the rows that `counts` move a partition on."""
        table, rows = Interner.holding(np.arange(len(self.greatest)), *self.names), counts.nonzero()[0]
        ids = np.full(len(start), -1)
        ids[rows], _ = table.intern(*identities([values.take(rows)], len(rows)))
        greatest = np.concatenate([self.greatest, np.full(len(table) - len(self.greatest), INFINITY)])
        first = min(self.first, int(start[rows[0]])) if len(rows) and self.first == INFINITY else self.first
        ctis = _follow(greatest, self.is_backlogged, ids, start, first, lateness, idle)
        kept = np.flatnonzero((greatest != INFINITY) | (np.arange(len(greatest)) < len(self.is_backlogged)))
        return Partitions(table.triples(kept), greatest[kept], first, self.is_backlogged), ctis

    def without_idle(self, lateness: int, idle: int) -> tuple["Partitions", int]:
        """Also returns the CTI. It is as if the newest partition had said its time again."""
        greatest = self.greatest.copy()
        times = np.where(greatest == INFINITY, BEGINNING, greatest)
        newest = np.array([times.argmax()])
        if times[newest[0]] == BEGINNING:
            return self, BEGINNING
        ctis = _follow(greatest, self.is_backlogged, newest, times[newest], self.first, lateness, idle)
        return attrs.evolve(self, greatest=greatest), int(ctis[0])

    def recast(self, was: pa.DataType, kind: pa.DataType) -> "Partitions":
        a, b, c = recast_identities(self.names, was, kind)
        return attrs.evolve(self, names=(a, b, c))

    def save(self) -> Saved:
        return {
            "first": self.first,
            "values": pa.table(dict(zip("abc", self.names, strict=True)) | {"greatest": self.greatest}),
        }

    @classmethod
    def load(cls, saved: Saved) -> "Partitions":
        a, b, c, greatest = (saved_ints(saved["values"], name) for name in (*"abc", "greatest"))
        return cls((a, b, c), greatest, saved["first"])


@helper
def _update(tree: MutableInts, leaf: int, time: int) -> None:
    node = len(tree) // 2 + leaf
    while node and tree[node] != time:
        tree[node] = time
        time = min(time, tree[node ^ 1])
        node >>= 1


@kernel
def _follow(
    greatest: MutableInts, is_backlogged: Bools, ids: Ints, start: Ints, first: int, lateness: int, idle: int
) -> Ints:
    """A partition that is unknown, or idle and so forgotten until it speaks again, is at `INFINITY`."""
    leaves, newest = 1, BEGINNING
    while leaves < len(greatest):
        leaves *= 2
    tree, ctis = np.full(2 * leaves, INFINITY), np.full(len(ids), BEGINNING)
    for leaf in range(len(greatest)):
        _update(tree, leaf, greatest[leaf])
        newest = max(newest, greatest[leaf] if greatest[leaf] != INFINITY else BEGINNING)
    for row in range(len(ids)):
        own = ids[row]
        if own < 0:
            continue
        if greatest[own] == INFINITY or start[row] > greatest[own]:
            greatest[own], newest = start[row], max(newest, start[row])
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
            greatest[node - leaves] = INFINITY
            _update(tree, node - leaves, INFINITY)
        if tree[1] > BEGINNING + lateness:
            ctis[row] = tree[1] - lateness
    return ctis
