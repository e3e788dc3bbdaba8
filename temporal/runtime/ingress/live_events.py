"""The events of a `changes` source that a retraction can still name.

An event's name is its id, or else its start, end and payload as its sender knows them. Lateness can leave
the real lifetime different from the named one, and later retractions still match.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.compiled import Bools, Bytes, Ints, IntTable, MutableInts, MutableIntTable, helper, kernel
from temporal.model.difference import payload_marks
from temporal.model.interner import ABSENT, Interner
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Saved, saved_ints
from temporal.operators.state.agenda import Agenda
from temporal.operators.state.event_index import NO_ROW, PayloadLanes
from temporal.operators.state.keys import identities
from temporal.runtime.ingress.decoder import CTI, INSERT, Arrivals
from temporal.runtime.ingress.screening import (
    ADJUSTED,
    BACKWARDS,
    CUT_SHORT,
    EMPTY,
    LATE,
    NO_ID,
    NO_LATENESS,
    NO_TIME,
    UNMATCHED,
    Pace,
    Screened,
)

# A record's fields. The first five are those of a lane; the last two link the records of a name.
_START, _END, _ROW, _BORN, _NAMED_START, _NAME, _NEXT = range(7)
_NONE = -1


class LiveEvents:
    def __init__(self, schema: pa.Schema, id_column: str | None) -> None:
        self._id = id_column
        self._names = Interner()
        # Without an id, each retraction brings its event's payload along.
        self._records = PayloadLanes(schema if id_column else pa.schema([]), "named_start")
        self._expiry = Agenda()

    def __len__(self) -> int:
        return len(self._records)

    @property
    def nbytes(self) -> int:
        return self._names.nbytes + self._records.nbytes + self._expiry.nbytes

    def screen(self, arrivals: Arrivals, pace: Pace, late: str, push: int) -> tuple[Screened, Callable[[], None]]:
        """Works on a copy of the records that the rows name. The callable makes the outcome the state."""
        rows, kinds = arrivals.rows, arrivals.kinds
        assert kinds is not None
        local, named, renamed = self._local_names(rows, kinds)
        words = np.ascontiguousarray(local.words[: len(local)].T)
        known = self._names.find(*words)
        held = (known != ABSENT).nonzero()[0]
        old = self._records.lanes.select(known[held])

        records = np.empty((7, len(old.group) + len(rows)), np.int64)
        records[:_NAME, : len(old.group)], records[_NAME, : len(old.group)] = old.fields, held[old.group]
        has_id = columns.validity(rows.payload[self._id]) if self._id and rows.payload else np.ones(len(rows), np.bool_)
        settings = np.array(
            [pace.lateness, late == "adjust", late == "error", self._id is not None, push, len(old.group)]
        )
        progress = np.array([pace.cti, pace.greatest_start, BEGINNING])
        verdicts, changes, used = _replay(
            kinds,
            rows.start,
            rows.was,
            rows.end,
            has_id,
            named,
            renamed,
            records,
            len(local),
            settings,
            pace.ctis,
            progress,
        )

        record, row, was, end = changes
        payload = (
            self._payloads(rows, records[_ROW][record], record < len(old.group))
            if self._id
            else columns.take(rows.payload, row)
        )
        start = records[_START][record]
        batch = Batch(start, end, None if (was == start).all() else was, payload)

        def commit() -> None:
            self._records.lanes.pop_from(known[held], np.full(len(held), BEGINNING))
            self._expiry.clear(known[held])
            self._names.release(known[held])
            alive = ((records[_NAME, :used] != _NONE) & (records[_END, :used] >= progress[0])).nonzero()[0]
            kept = records.take(alive, axis=1)
            is_new = alive >= len(old.group)
            if self._id and is_new.any():
                kept[_ROW, is_new] = self._records.payloads.append(
                    columns.take(rows.payload, kept[_ROW, is_new]), int(is_new.sum())
                )
            elif not self._id:
                kept[_ROW] = NO_ROW
            self._keep(self._names.intern(*words.take(kept[_NAME], axis=1))[0], kept[:_NAME])

        cti, greatest, finite_cti = progress.tolist()
        born = records[_BORN][record]
        return Screened(batch, verdicts if verdicts.any() else None, cti, greatest, finite_cti, born), commit

    def forget_before(self, cti: int) -> None:
        names = self._names.ids() if cti == INFINITY else self._expiry.due(max(cti - 1, BEGINNING))
        if len(names):
            rows = self._records.lanes.pop_from(names, np.full(len(names), BEGINNING))
            stays = (rows.end >= cti) & (cti != INFINITY)
            self._expiry.clear(names)
            self._keep(names[rows.group[stays]], rows.fields.compress(stays, axis=1))
            self._names.release(names[np.bincount(rows.group[stays], minlength=len(names)) == 0])
        self._records.collect_garbage()

    def save(self) -> Saved:
        ids = self._names.ids()
        words = dict(zip("abc", np.ascontiguousarray(self._names.words[ids].T), strict=True))
        return {
            "names": pa.table({"id": ids, **words, "expiry": self._expiry.times(ids)}),
            "records": self._records.save(),
        }

    def load(self, saved: Saved) -> None:
        ids, *words, expiry = (saved_ints(saved["names"], name) for name in ("id", *"abc", "expiry"))
        self._names = Interner.holding(ids, *words)
        self._reserve()
        self._records.load(saved["records"])
        self._expiry.set(ids, expiry)

    def _reserve(self) -> None:
        self._records.lanes.reserve(self._names.capacity)
        self._expiry.reserve(self._names.capacity)

    def _keep(self, names: Ints, fields: IntTable) -> None:
        self._reserve()
        self._records.lanes.insert(names, *fields)
        self._expiry.bring_forward(names, fields[_END])

    def _local_names(self, rows: Batch, kinds: Ints) -> tuple[Interner, Ints, Ints]:
        """Numbers the names in a push from zero: the one that each row gives, and its event's afterwards."""
        local = Interner(2 * len(rows))
        if self._id:
            named, _ = local.intern(*identities([rows.payload[self._id]] if rows.payload else [], len(rows)))
            return local, named, named
        marks = payload_marks(rows)
        named, _ = local.intern(rows.start, rows.was, marks)
        renamed, _ = local.intern(rows.start, np.where(kinds == INSERT, rows.was, rows.end), marks)
        return local, named, renamed

    def _payloads(self, rows: Batch, numbers: Ints, is_stored: Bools) -> columns.Columns:
        if not is_stored.any():
            return columns.take(rows.payload, numbers)
        both = columns.concatenate([rows.payload, self._records.payloads.take(numbers[is_stored])])
        return columns.take(both, np.where(is_stored, len(rows) + np.cumsum(is_stored) - 1, numbers))


@helper
def _link(records: MutableIntTable, heads: MutableInts, record: int, name: int) -> None:
    records[_NAME, record], records[_NEXT, record] = name, heads[name]
    heads[name] = record


@helper
def _live(records: MutableIntTable, heads: MutableInts, name: int, cti: int) -> int:
    """A record of this name that can still change. An event that ends exactly at the CTI can."""
    while heads[name] != _NONE and (records[_END, heads[name]] < cti or cti == INFINITY):
        heads[name] = records[_NEXT, heads[name]]
    return int(heads[name])


@helper
def _move_end(records: MutableIntTable, changes: MutableIntTable, count: int, record: int, row: int, end: int) -> int:
    changes[0, count], changes[1, count], changes[2, count], changes[3, count] = (
        record,
        row,
        records[_END, record],
        end,
    )
    moves = records[_END, record] != end
    records[_END, record] = end
    return count + int(moves)


@kernel
def _replay(
    kinds: Ints,
    start: Ints,
    end: Ints,
    new_end: Ints,
    has_id: Bools,
    named: Ints,
    renamed: Ints,
    records: MutableIntTable,
    names: int,
    settings: Ints,
    ctis: Ints,
    progress: MutableInts,
) -> tuple[Bytes, IntTable, int]:
    """Returns the verdicts, the changes as (record, row, was, end), and how many records are in use."""
    lateness, adjust, strict, by_id, push, used = (
        settings[0],
        settings[1],
        settings[2],
        settings[3],
        settings[4],
        settings[5],
    )
    cti, greatest, finite_cti = progress[0], progress[1], progress[2]
    verdicts, changes, count = np.zeros(len(kinds), np.uint8), np.empty((4, 2 * len(kinds) + 1), np.int64), 0
    heads = np.full(names, _NONE)
    for record in range(used):
        _link(records, heads, record, records[_NAME, record])

    for row in range(len(kinds)):
        if kinds[row] == CTI:
            cti = max(cti, start[row])
        elif not has_id[row]:
            verdicts[row] = NO_ID
        elif not BEGINNING < start[row] < INFINITY - 1 and (kinds[row] == INSERT or not by_id):
            verdicts[row] = NO_TIME
        elif kinds[row] == INSERT and end[row] <= start[row]:
            verdicts[row] = EMPTY
        elif kinds[row] == INSERT and start[row] < cti and not (adjust and end[row] > cti):
            verdicts[row] = LATE
        elif kinds[row] == INSERT:
            if start[row] < cti:
                verdicts[row] = ADJUSTED
            replaced = _live(records, heads, named[row], cti) if by_id else _NONE
            if replaced != _NONE:
                heads[named[row]], records[_NAME, replaced] = records[_NEXT, replaced], _NONE
                count = _move_end(records, changes, count, replaced, row, max(records[_START, replaced], cti))
            records[_START, used] = records[_END, used] = max(start[row], cti)
            records[_ROW, used], records[_BORN, used], records[_NAMED_START, used] = row, push, start[row]
            _link(records, heads, used, named[row])
            count = _move_end(records, changes, count, used, row, end[row])
            greatest = max(greatest, records[_START, used])
            used += 1
            if lateness != NO_LATENESS and greatest > BEGINNING + lateness:
                cti = max(cti, greatest - lateness)
        else:
            record = _live(records, heads, named[row], cti)
            is_late = new_end[row] < cti or (not by_id and end[row] < cti)
            if record == _NONE:
                verdicts[row] = LATE if is_late else UNMATCHED
            elif new_end[row] < records[_NAMED_START, record]:
                verdicts[row] = BACKWARDS
            else:
                if is_late:
                    is_cut = new_end[row] < cti < records[_END, record]
                    verdicts[row] = LATE if strict else CUT_SHORT if is_cut and not adjust else ADJUSTED
                heads[named[row]], records[_NAME, record] = records[_NEXT, record], _NONE
                if new_end[row] > records[_NAMED_START, record]:
                    _link(records, heads, record, renamed[row])
                count = _move_end(records, changes, count, record, row, max(new_end[row], records[_START, record], cti))
        if len(ctis):
            cti = max(cti, ctis[row])
        if cti != INFINITY:
            finite_cti = cti
    progress[0], progress[1], progress[2] = cti, greatest, finite_cti
    return verdicts, changes[:, :count].copy(), used
