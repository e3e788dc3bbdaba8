"""An operator's frontier: the CTI of each of its ids, which are its keys or the places of its events.

`Frontier` gives all ids the stream's CTI. Under `per_key=True`, `KeyedFrontier` gives each id that of its *value* in
one column, where that is greater. An operator is written once, against the interface that they share:

    advance(progress)       takes the values that have moved in this step
    timers(lag).due(time)   the ids that are due by the stream's CTI, or by their own
    of(ids, cti)            the CTI by which to settle each
    settle()                when nothing is due any more
    passed_on(progress)     adds what it now promises for those values
"""

import weakref
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa

from temporal.model.batch import KeyCtis, Progress
from temporal.model.columns import Columns
from temporal.model.compiled import NO_INTS, Bools, Ints, grown
from temporal.model.errors import DataError, SnapshotError
from temporal.model.interner import Interner
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved, saved_ints
from temporal.operators.state.keyed_timers import KeyedTimers, ValueCtis
from temporal.operators.state.keys import KeyTable, identities, recast_identities
from temporal.operators.state.searches import saturating_add
from temporal.operators.state.timers import TimerQueue

SWEEP_FROM = 256
"""Values that are of no more use are freed once there are this many, and again whenever their number has doubled."""
_LIMIT, _INPUT = "limit", "input "


class Frontier:
    greatest = BEGINNING
    """No value's own CTI is beyond this."""
    nbytes = 0

    def timers(self, lag: int = 0) -> TimerQueue:
        """A queue in which an id is also due once its own CTI, less the lag, has reached its time."""
        return TimerQueue()

    def holds(self) -> TimerQueue:
        """A queue of the times at which ids hold the output's CTI, for `passed_on`."""
        return TimerQueue()

    def assign(self, ids: Ints, payload: Columns) -> None:
        """Tells it the values of new ids."""

    def advance(self, progress: Progress, limit: int | None = None) -> None:
        """No value moves beyond the `limit` until that has moved too."""

    def of(self, ids: Ints, least: int, lag: int = 0) -> Ints:
        """Each id's own CTI less the lag, or `least` if that is more."""
        return np.full(len(ids), least)

    def of_rows(self, payload: Columns, least: int, lag: int = 0) -> Ints | int:
        return least

    def settled(self, ids: Ints, least: int) -> Ints:
        """As `of`, at the last call of `settle`."""
        return np.full(len(ids), least)

    def settle(self) -> None:
        """Says that the operator has done all that the CTIs so far have made due."""

    def passed_on(
        self, progress: Progress, *holds: TimerQueue, promise: Callable[[Ints], Ints] | None = None
    ) -> Progress:
        """The output's progress, with the values that this step has settled. `promise` maps their CTIs."""
        return progress

    def save(self) -> Saved:
        return {}

    def load(self, saved: Saved) -> None:
        if "key_ctis" in saved:
            raise SnapshotError(
                "results were settled by the CTI of each value of progress_by=, and that column no longer reaches "
                "them unchanged. Keep it as it is, and compute a new one under another name"
            )


class KeyedFrontier(Frontier):
    """`in_use` gives the ids that have a value. Past a union or a join, a value is as far as its slowest input."""

    def __init__(self, column: pa.Field, in_use: Callable[[], Ints]) -> None:
        self._column, self._in_use, self._values, self._own = column, in_use, Interner(), ValueCtis()
        self._settled = NO_INTS
        self._inputs: dict[str, Ints] = {}  # what each has promised for each value
        self._waiting: dict[str, TimerQueue] = {}  # the values that only this input's least CTI may hold back
        self._queues = weakref.WeakSet[KeyedTimers]()
        self._unsettled: list[Ints] = []
        self._news, self._cti, self._sweep_at = NO_INTS, BEGINNING, SWEEP_FROM
        self._is_restored = False  # the step after a load visits every key, which must not settle more downstream
        self._reserve()

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        arrays = [self._own.of_id, *self._unsettled, *(each for queue in self._queues for each in queue.pending)]
        return self._values.nbytes + self._settled.nbytes * (2 + 3 * len(self._inputs)) + sum(a.nbytes for a in arrays)

    def timers(self, lag: int = 0) -> TimerQueue:
        self._queues.add(queue := KeyedTimers(self._own, lag, []))
        return queue

    def holds(self) -> TimerQueue:
        return KeyedTimers(self._own, 0, self._unsettled)

    def assign(self, ids: Ints, payload: Columns) -> None:
        self._own.of_id = grown(self._own.of_id, int(ids.max(initial=0)) + 1, 0)
        self._own.of_id[ids] = self._encoded(payload)

    def advance(self, progress: Progress, limit: int | None = None) -> None:
        inputs = progress.key_ctis if limit is None else {**progress.key_ctis, _LIMIT: KeyCtis(limit)}
        self._news, self._cti = NO_INTS, min(each.least for each in inputs.values())
        if len(self._values) > self._sweep_at:
            self._sweep()
        named = [self._noted(name, each) for name, each in inputs.items()]
        if not len(values := np.unique(np.concatenate([*named, *self._freed(inputs)]))):
            return
        own, before = self._own.ctis, np.maximum(self._own.ctis[values], self._cti)
        promised = [self._inputs[name][values] for name in inputs]
        reached = [np.maximum(ctis, each.least) for ctis, each in zip(promised, inputs.values(), strict=True)]
        own[values] = ctis = np.maximum(own[values], np.minimum(np.minimum.reduce(reached), INFINITY - 1))
        if len(inputs) > 1:
            is_held = np.maximum.reduce(promised) > ctis
            for name, times in zip(inputs, reached, strict=True):
                self._waiting[name].set(values, np.where(is_held & (times <= ctis), ctis, INFINITY))
        self.greatest = max(self.greatest, int(ctis.max()))
        for queue in self._queues:
            if queue.earliest != INFINITY:  # one that is never used is never read
                queue.pending.append(values)
        self._unsettled += [*named, values[ctis > before]]

    def of(self, ids: Ints, least: int, lag: int = 0) -> Ints:
        return self._of_values(self._own.of_id[ids], least, lag)

    def of_rows(self, payload: Columns, least: int, lag: int = 0) -> Ints | int:
        return self._of_values(self._encoded(payload), least, lag)

    def settled(self, ids: Ints, least: int) -> Ints:
        return np.maximum(self._settled[self._own.of_id[ids]], least)

    def settle(self) -> None:
        if self._unsettled:
            values = np.unique(np.concatenate(self._unsettled))
            self._settled[values], self._news = self._own.ctis[values], NO_INTS if self._is_restored else values
            self._unsettled.clear()
        self._is_restored = False

    def passed_on(
        self, progress: Progress, *holds: TimerQueue, promise: Callable[[Ints], Ints] | None = None
    ) -> Progress:
        if not len(self._news) or self._cti == INFINITY:
            return progress.with_key_ctis({"": KeyCtis(progress.cti)})
        ctis = np.maximum(self._own.ctis[self._news], self._cti)
        values, ctis = self._news[ctis != BEGINNING], ctis[ctis != BEGINNING]
        ctis = promise(ctis) if promise else ctis
        for queue in holds:
            assert isinstance(queue, KeyedTimers)
            ctis = np.minimum(ctis, queue.earliest_of(values))
        return progress.with_key_ctis(
            {"": KeyCtis(progress.cti, self._values.triples(values), self._column.type, ctis)}
        )

    def all(self, least: int) -> KeyCtis:
        """The values that are beyond a CTI."""
        values = self._values.ids()
        values = values[self._own.ctis[values] > least]
        return KeyCtis(least, self._values.triples(values), self._column.type, self._own.ctis[values])

    def save(self) -> Saved:
        """The values that are ahead of the stream's CTI, by their `identities`, with what each input has promised."""
        values = self._values.ids()
        if not len(values := values[self._is_ahead()[values]]):
            return {}
        table = dict(zip("abc", self._values.triples(values), strict=True)) | {"cti": self._own.ctis[values]}
        table |= {f"{_INPUT}{name}": ctis[values] for name, ctis in self._inputs.items() if name != _LIMIT}
        return {"key_ctis": {"type": pa.schema([self._column]).empty_table(), "values": pa.table(table)}}

    def load(self, saved: Saved) -> None:
        self._is_restored = True
        if own := saved.get("key_ctis"):
            *words, ctis = (saved_ints(own["values"], name) for name in (*"abc", "cti"))
            values = self._interned(recast_identities(tuple(words), own["type"].schema[0].type, self._column.type))
            self._own.ctis[values] = self._settled[values] = np.maximum(self._own.ctis[values], ctis)
            self.greatest = max(self.greatest, int(ctis.max()))
            for name in (name for name in own["values"].column_names if name.startswith(_INPUT)):
                self._promise(name.removeprefix(_INPUT), values, saved_ints(own["values"], name))

    def _is_ahead(self) -> Bools:
        size = self._values.capacity
        return np.asarray(
            np.maximum.reduce([each[:size] for each in (self._own.ctis, *self._inputs.values())]) > self._cti
        )

    def _promise(self, name: str, values: Ints, ctis: Ints) -> None:
        promised = self._inputs[name] = grown(self._inputs.get(name, NO_INTS), self._values.capacity, BEGINNING)
        promised[values] = np.maximum(promised[values], ctis)

    def _noted(self, name: str, moved: KeyCtis) -> Ints:
        """Notes what an input promises, and returns the values that it names."""
        try:
            values = self._interned(recast_identities(moved.values, moved.type, self._column.type))
        except (DataError, pa.ArrowInvalid):  # the column is wider here, and cannot hold one of them exactly
            moved, values = KeyCtis(moved.least), NO_INTS
        self._promise(name, values, moved.ctis)
        return values

    def _freed(self, inputs: dict[str, KeyCtis]) -> Iterator[Ints]:
        """The values that an input's least CTI may have held back, and no longer does."""
        for name, each in inputs.items():
            if name not in self._waiting:
                self._waiting[name] = TimerQueue()
                self._reserve()
                yield self._values.ids()
            elif each.least > self._cti:  # else they come no further than the stream's CTI
                yield self._waiting[name].before(each.least)

    def _of_values(self, values: Ints, least: int, lag: int) -> Ints:
        ctis = self._own.ctis[values]
        return np.maximum(np.where(ctis == BEGINNING, ctis, saturating_add(ctis, -lag)) if lag else ctis, least)

    def _encoded(self, payload: Columns) -> Ints:
        column = payload[self._column.name]
        return self._interned(identities([column], len(column)))

    def _interned(self, words: tuple[Ints, ...]) -> Ints:
        if not len(words[0]):
            return NO_INTS
        values, _ = self._values.intern(*words)
        if self._values.capacity > len(self._settled):
            self._reserve()
        return values

    def _reserve(self) -> None:
        size = self._values.capacity
        self._own.ctis, self._settled = grown(self._own.ctis, size, BEGINNING), grown(self._settled, size, BEGINNING)
        self._inputs = {name: grown(ctis, size, BEGINNING) for name, ctis in self._inputs.items()}
        for queue in self._waiting.values():
            queue.reserve(size)

    def _sweep(self) -> None:
        """Frees the values that no id has, and that the stream's CTI has caught up with."""
        ids, values, times = self._in_use(), self._values.ids(), (self._own.ctis, *self._inputs.values())
        is_needed = self._is_ahead()
        is_needed[np.concatenate([self._own.of_id[ids], *self._unsettled])] = True
        self._values.release(values := values[~is_needed[values]])
        for each in (self._settled, *times):
            each[values] = BEGINNING
        for queue in self._waiting.values():
            queue.clear(values)
        self._sweep_at = 2 * len(self._values) + len(ids) // 4 + SWEEP_FROM


def frontier_of(keys: KeyTable, column: str | None) -> Frontier:
    """The frontier of a table's keys, which must have none yet. With a column, each goes by its value in that."""
    if column not in keys.names:
        return Frontier()
    frontier = KeyedFrontier(keys.schema.field(column), keys.ids)
    keys.on_new_keys.append(frontier.assign)
    return frontier
