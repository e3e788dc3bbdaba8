"""`per_key=True` at a source: each value of `progress_by` has a CTI of its own, by which its rows are judged.

rows        a 5    b 1    a 9    b 3    a 7        with a lateness of 0
CTI of a      5      5      9      9    late
CTI of b             1      1      3               the source's CTI is the least
"""

import attrs
import numpy as np
import pyarrow as pa

from temporal.model.batch import KeyCtis, Progress
from temporal.model.compiled import NO_INTS, Ints
from temporal.model.interner import Interner, find_among
from temporal.model.time import BEGINNING
from temporal.operators.base import Saved
from temporal.operators.state.frontier import KeyedFrontier
from temporal.operators.state.keys import identities
from temporal.runtime.ingress.screening import RowCtis

_NO_MOVES = KeyCtis(BEGINNING)


@attrs.frozen(eq=False)
class OwnCtis:
    """A push makes a new one, which has its `moves`. Only `committed` changes what they share."""

    column: pa.Field
    known: KeyedFrontier
    moves: KeyCtis = _NO_MOVES

    @classmethod
    def of(cls, column: pa.Field, saved: Saved) -> "OwnCtis":
        known = KeyedFrontier(column, lambda: NO_INTS)
        known.load(saved)
        return cls(column, known)

    def recast(self, column: pa.Field) -> "OwnCtis":
        """Comes before any row of the push has moved a value."""
        return OwnCtis.of(column, self.known.save())

    def for_rows(self, values: pa.Array, after: Ints) -> RowCtis:
        table = Interner()
        numbers, firsts = table.intern(*identities([values], len(values)))
        own, before = numbers[firsts], np.full(table.capacity, BEGINNING)
        before[own] = self.known.of_rows({self.column.name: values.take(firsts)}, BEGINNING)
        moved = np.append(self.moves.ctis, BEGINNING)[find_among(table.triples(own), self.moves.values)]
        before[own] = np.maximum(before[own], moved)
        return RowCtis(numbers, before, after)

    def moved(self, values: pa.Array, after: Ints) -> "OwnCtis":
        """With each row's value moved on to a CTI, unless that is `BEGINNING`."""
        table = Interner()
        numbers = np.append(table.intern(*self.moves.values)[0], table.intern(*identities([values], len(values)))[0])
        ctis = np.full(table.capacity, BEGINNING)
        np.maximum.at(ctis, numbers, np.append(self.moves.ctis, after))
        own = np.flatnonzero(ctis != BEGINNING)
        return attrs.evolve(self, moves=KeyCtis(BEGINNING, table.triples(own), self.column.type, ctis[own]))

    def announced(self, progress: Progress) -> Progress:
        """The source's progress, with the values that the push has moved."""
        return progress.with_key_ctis({"": self.moves._replace(least=progress.cti)})

    def committed(self, progress: Progress) -> "OwnCtis":
        self.known.advance(self.announced(progress))
        self.known.settle()
        return OwnCtis(self.column, self.known)
