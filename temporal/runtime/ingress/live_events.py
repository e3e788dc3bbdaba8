"""The events of a source that retracts, for as long as a change can still name them.

An event's name is its id, or else its start, end and payload as its sender knows them. Lateness can leave
the real lifetime different from the named one, and later retractions still match. A source that remembers ids
keeps its settled events too, as if the CTI lagged by that long, so that an amendment of one is known to be late.

A push is replayed against two tables of one layout: its own records, and behind them the event log. A change ends a
record and may write a new one. Each event gives at most one change, from how the push found it to how it leaves it.
The commit removes from the log what the push used, and appends what is still live:

    log        a  b
    push       insert c   retract a   insert d   delete c
    records    c          a'          d                       c never enters the log
    commit     b  a' d
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.compiled import NO_INTS, Bools, Bytes, Ints, IntTable, MutableInts, MutableIntTable, helper, kernel
from temporal.model.difference import row_hashes
from temporal.model.errors import DataError
from temporal.model.interner import ABSENT, three_words, words_at
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.base import Saved, saved_ints
from temporal.operators.state.event_log import (
    AHEAD,
    EXPIRY,
    OLDER,
    OWN_FIELDS,
    TOMBSTONE,
    EventLog,
    fill_spreads,
    insert,
    is_live,
    locate,
    prefetch,
    relink,
    spread,
)
from temporal.operators.state.frontier import SWEEP_FROM, Frontier
from temporal.operators.state.keys import identities
from temporal.operators.state.saving import payload_chunks
from temporal.query.nodes import Source
from temporal.runtime.ingress.decoder import CANCEL, CLOSE, CTI, INSERT, RETRACT, WITHDRAW, Arrivals
from temporal.runtime.ingress.screening import (
    ADJUSTED,
    BACKWARDS,
    CLOSED,
    CUT_SHORT,
    EMPTY,
    ENDLESS,
    LATE,
    NO_ID,
    NO_LATENESS,
    NO_OWN_CTIS,
    NO_TIME,
    SETTLED,
    UNKNOWN_ID,
    UNMATCHED,
    RowCtis,
    Screened,
    WatermarkState,
)

_START, _NAMED_START, _BORN, _WIDTH = range(OWN_FIELDS, OWN_FIELDS + 4)
"""A record's expiry is the event's end, and `_BORN` the number of the push that inserted it."""
_SAVED_FIELDS = {"end": EXPIRY, "start": _START, "named_start": _NAMED_START, "born": _BORN}
_SAVED_NAME = {"named_start": 0, "named_end": 1, "fingerprint": 2}
_FORGETS = -1
"""In place of how long ids are remembered: an id is free again once its event has ended."""


class LiveEvents:
    def __init__(self, source: Source, shape: Shape) -> None:
        # Without an id, each retraction brings its event's payload along.
        self._source, self._clock, self._cti = source, shape.clock, BEGINNING
        self._ids, self._schema = source.ids, shape.schema if source.ids else pa.schema([])
        self._remember = INFINITY if source.kind == "upserts" else _FORGETS
        if source.remember is not None and shape.schema:
            self._remember = shape.clock.ticks(source.remember, f"the remember of source {source.name!r}")
        self._log = EventLog(self._schema, own_fields=_WIDTH - OWN_FIELDS)
        self._kept_by_key = 0
        self._once_whole: list[str] = []
        """Float columns that were integers when the fingerprints of some live events were taken."""
        self._unnamed: list[str] = []
        """Columns that are no part of a name, since the source gained them when it had live events."""

    def __len__(self) -> int:
        return len(self._log)

    @property
    def nbytes(self) -> int:
        return self._log.nbytes

    def screen(
        self, arrivals: Arrivals, state: WatermarkState, late: str, push: int
    ) -> tuple[Screened, Callable[[], None]]:
        """Judges the rows and changes nothing. The callable makes the outcome the state."""
        rows, kinds, log = arrivals.rows, arrivals.kinds, self._log
        assert kinds is not None
        ids = [rows.payload[name] for name in self._ids] if rows.payload else []
        names = (
            identities(ids, len(rows))
            if self._ids
            else (rows.start, rows.was, row_hashes(self._as_named(rows) if self._once_whole or self._unnamed else rows))
        )
        given = kinds, rows.start, rows.was, rows.end, has_ids(rows, self._source), *three_words(names)
        own, named = self._row_ctis(state, rows, names) if state.own else (NO_OWN_CTIS, NO_INTS)
        times = state.cti, state.greatest_start, state.lateness, state.ctis
        policy = late == "adjust", late == "error", bool(self._ids), self._remember
        verdicts, changes, count, withdrawn, records, kept, kept_rows, used, progress = _replay(
            *given,
            log.records,
            log.index(),
            log.first,
            log.cti,
            *times,
            own.value,
            own.before,
            own.after,
            named,
            *policy,
            push,
        )
        start, end, was, born, payload_rows = changes[:, :count]
        if not (moves := end != was).all():
            start, end, was, born, payload_rows = (field[moves] for field in changes[:, :count])
        known = columns.concatenate([rows.payload, log.payloads(used)]) if self._ids and len(used) else rows.payload
        payload = rows.payload if _is_identity(payload_rows, len(rows)) else columns.take(known, payload_rows)
        batch = Batch(start, end, None if (was == start).all() else was, payload)

        def commit() -> None:
            log.remove(used)
            self._advance(progress[0])
            log.make_room(len(kept))
            log.append_records(records, kept, columns.take(known, kept_rows) if self._ids else {})

        return Screened(
            batch,
            verdicts if verdicts.any() else None,
            *progress,
            born,
            Batch(withdrawn[:, 0].copy(), withdrawn[:, 1].copy(), None, {}),
        ), commit

    def _row_ctis(self, state: WatermarkState, rows: Batch, names: tuple[Ints, ...]) -> tuple[RowCtis, Ints]:
        """With ids, the rows' values are followed by those of the events that they name, whose positions come too."""
        assert state.own is not None
        log, values = self._log, rows.payload[column := str(self._source.progress_by)]
        if not self._ids:
            return state.own(values), NO_INTS
        named = _positions(log.records, log.index(), log.first, log.cti, *three_words(names))
        is_known = named != ABSENT
        stored = log.payloads(named[is_known])[column].take(pa.array(np.cumsum(is_known) - 1, mask=~is_known))
        return state.own(pa.concat_arrays([values, stored])), named

    def recast(self, was: pa.Schema, schema: pa.Schema) -> "LiveEvents":
        """The same events under wider types. Without an id only their fingerprints are known, which must stay valid."""
        twin = LiveEvents(self._source, Shape(schema, self._clock))
        twin.load(self.save())
        twin.forget_before(self._cti)
        for old, new in zip(was, schema, strict=True) if len(self) and not self._ids else ():
            if pa.types.is_integer(old.type) and old.type != new.type:
                twin._once_whole.append(old.name)
            elif old.type not in (new.type, pa.null()):
                raise DataError("retractions would no longer match their events. An id= would name those")
        return twin

    def _as_named(self, rows: Batch) -> Batch:
        """The rows, with the whole numbers in `_once_whole` as integers again, and other floats as their codes."""
        payload = {name: column for name, column in rows.payload.items() if name not in self._unnamed}
        for name in self._once_whole if payload else ():
            floats, codes = columns.raw_values(payload[name], np.float64), columns.order_codes(payload[name]).copy()
            with np.errstate(invalid="ignore"):
                np.copyto(codes, floats, "unsafe", where=(floats == np.floor(floats)) & (abs(floats) < 2.0**63))
            payload[name] = columns.from_numpy(codes, pa.int64(), columns.validity(payload[name]))
        return rows.with_payload(payload)

    def forget_before(self, cti: int) -> None:
        self._advance(cti)
        self._log.compact_if_sparse()

    def _advance(self, cti: int) -> None:
        self._cti = cti
        self._log.advance(moved(cti, -max(self._remember, 0)))

    def forget_by_key(self, ctis: Frontier) -> None:
        """Frees the events that their values' own CTIs have passed, whenever it has doubled. Only ids keep values."""
        log = self._log
        if self._ids and self._remember != INFINITY and len(log) > 2 * self._kept_by_key + SWEEP_FROM:
            live = log.live()
            least_ends = ctis.of_rows(log.payloads(live), BEGINNING, max(self._remember, 0))
            log.remove(live[log.field(EXPIRY, live) < least_ends])
            self.forget_before(self._cti)
            self._kept_by_key = len(log)

    def events(self, since: int) -> Batch:
        """Those that came with this push or a later one. Without an id they have no payload."""
        log, live = self._log, self._log.live()
        start, end = log.field(_START, live), log.field(EXPIRY, live)
        live = live[(log.field(_BORN, live) >= since) & (start < end) & (end >= self._cti)]
        return Batch(log.field(_START, live), log.field(EXPIRY, live), None, log.payloads(live))

    def save(self) -> Saved:
        """The events, oldest first. With an id, "payload" has a row for each, and the end as named is not kept."""
        live, fields = self._log.live(), _SAVED_FIELDS | ({} if self._ids else _SAVED_NAME)
        events = pa.table({name: self._log.field(field, live) for name, field in fields.items()})
        naming = {"once_whole": self._once_whole, "unnamed": self._unnamed}
        return {"events": events, "payload": pa.table(self._log.chunked_payloads(live))} | naming

    def load(self, saved: Saved) -> None:
        self._once_whole, self._unnamed = list(saved.get("once_whole", ())), list(saved.get("unnamed", ()))
        self._log.make_room(count := len(saved["events"]))
        for rows, payload in payload_chunks(saved["payload"], self._schema, count):
            events = saved["events"][rows]
            names = (
                identities([payload[name] for name in self._ids], len(events))
                if self._ids
                else [saved_ints(events, n) for n in _SAVED_NAME]
            )
            end, *own_fields = (saved_ints(events, name) for name in _SAVED_FIELDS)
            self._log.records[self._log.append(tuple(names), end, payload), OWN_FIELDS:] = np.transpose(own_fields)


def has_ids(rows: Batch, source: Source) -> Bools:
    """Which rows have no null in their id. All do if the source has none."""
    valid = np.ones(len(rows), np.bool_)
    for name in source.ids if rows.payload else ():
        valid &= columns.validity(rows.payload[name])
    return valid


@helper
def _least_end(cti: int, remember: int) -> int:
    """The end below which an event is forgotten."""
    return cti if remember == _FORGETS or cti == INFINITY else max(cti, BEGINNING + remember) - remember


@kernel
def _positions(
    log: MutableIntTable, index: MutableInts, first: int, cti: int, first_words: Ints, second: Ints, third: Ints
) -> Ints:
    """Where the log has the newest event of each name, or `ABSENT`."""
    positions = np.empty_like(first_words)
    for row in range(len(positions)):
        a, b, c = words_at(first_words, second, third, row)
        stored = locate(log, index, first, cti, spread(a, b, c), a, b, c)[0]
        positions[row] = ABSENT if stored == ABSENT else stored & (len(log) - 1)
    return positions


@kernel
def _is_identity(rows: Ints, count: int) -> bool:
    differences = len(rows) ^ count
    for place in range(len(rows)):
        differences |= rows[place] ^ place
    return bool(differences == 0)


@helper
def _event(records: IntTable, position: int) -> tuple[int, int, int, int]:
    at = np.uint64(position)
    return records[at, _START], records[at, EXPIRY], records[at, _NAMED_START], records[at, _BORN]


@helper
def _write(records: MutableIntTable, position: int, start: int, end: int, named_start: int, born: int) -> None:
    at = np.uint64(position)
    records[at, _START], records[at, EXPIRY] = start, end
    records[at, _NAMED_START], records[at, _BORN] = named_start, born


@helper
def _emit(changes: MutableIntTable, count: int, start: int, end: int, was: int, born: int, payload_row: int) -> int:
    """Writes a change, and returns the new count."""
    at = np.uint64(count)
    changes[0, at], changes[1, at], changes[2, at], changes[3, at], changes[4, at] = start, end, was, born, payload_row
    return count + 1


@kernel
def _replay(
    kinds: Ints,
    starts: Ints,
    ends: Ints,
    new_ends: Ints,
    has_id: Bools,
    first_words: Ints,
    second_words: Ints,
    third_words: Ints,
    log: MutableIntTable,
    log_index: MutableInts,
    log_first: int,
    log_cti: int,
    cti: int,
    greatest: int,
    lateness: int,
    ctis: Ints,
    value: Ints,
    before: Ints,
    after: Ints,
    named: Ints,
    adjust: bool,
    strict: bool,
    by_id: bool,
    remember: int,
    push: int,
) -> tuple[Bytes, IntTable, int, IntTable, IntTable, Ints, Ints, Ints, tuple[int, int, int]]:
    """Returns the verdicts; the changes and their count; the finite lifetimes that the push gave and withdrew; its
    records, those that are live, and their payload rows; the positions of the log's rows that it used; and the CTI, the
    greatest start and the greatest finite CTI.

    Payload rows count through the push's rows, and then through the log's rows that it used. Such a row is out of its
    hash chain until the kernel ends, so that a second look-up finds the next of its name at once.
    """
    size, capacity = len(kinds), 1
    while capacity < size:
        capacity *= 2
    verdicts, changes = np.zeros(size, np.uint8), np.empty((5, 2 * size + 1), np.int64)
    records, index = np.empty((capacity, _WIDTH), np.int64), np.full(capacity, ABSENT)
    change_of, used, links = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(size, np.int64)
    withdrawn, spreads = np.empty((size, 2), np.int64), np.zeros(size + AHEAD, np.int64)
    reached, value_of = before.copy(), np.empty(2 * size + 1, np.int64)  # each value's CTI, and each change's value
    fill_spreads(spreads, first_words, second_words, third_words)
    count, withdrawals, written, uses, lookups, finite_cti = 0, 0, 0, 0, 0, BEGINNING

    for row in range(size):
        if 8 * lookups > row:  # where they are rare, fetching ahead costs more than it saves
            prefetch(records, index, spreads, row)
            prefetch(log, log_index, spreads, row)
        kind, start, end, new_end = kinds[row], starts[row], ends[row], new_ends[row]
        row_cti = max(cti, reached[value[row]]) if len(value) else cti
        is_late = kind == INSERT and start < row_cti and not (adjust and end > row_cti)
        if kind == CTI:
            cti = max(cti, start)
        elif not has_id[row]:
            verdicts[row] = NO_ID
        elif not BEGINNING < start < INFINITY - 1 and (kind == INSERT or not by_id):
            verdicts[row] = NO_TIME
        elif kind == INSERT and end <= start:
            verdicts[row] = EMPTY
        elif is_late and remember == _FORGETS:
            verdicts[row] = LATE
        else:
            least_end = _least_end(cti, remember)
            a, b, c = words_at(first_words, second_words, third_words, row)
            hashed, own, stored, link = spreads[row], ABSENT, ABSENT, 0
            if by_id or kind != INSERT:
                own, lookups = locate(records, index, 0, least_end, hashed, a, b, c)[0], lookups + (kind != INSERT)
                if own == ABSENT:
                    # Of the events with one name the newest ends last, so if that has expired they all have.
                    stored, link = locate(log, log_index, log_first, log_cti, hashed, a, b, c)
            position = stored & (len(log) - 1)
            is_found = own != ABSENT or (stored != ABSENT and is_live(log, position, least_end))
            old_cti, old_value = cti, ABSENT
            if is_found and len(value):  # the event goes by its own value, which a row with its id need not repeat
                old_value = value_of[change_of[own]] if own != ABSENT else value[size + row if by_id else row]
                old_cti = max(cti, reached[old_value])
                is_found = own != ABSENT or not by_id or position == named[row]  # else it was over before that came
                least_end = _least_end(old_cti, remember)
                is_found &= is_live(log, position, least_end) if own == ABSENT else is_live(records, own, least_end)
            if is_found:
                old_start, old_end, named_start, born = _event(log, position) if own == ABSENT else _event(records, own)
                is_amended = kind == INSERT and old_start < old_cti and remember != _FORGETS
                # An amendment that comes too late still ends an open event, which would otherwise last for ever.
                ends_open = start == named_start and end < old_end == INFINITY
                closes = ends_open if kind == CLOSE else is_amended and (is_late if adjust else ends_open)
                if kind >= CANCEL or closes:
                    new_end = max(end, named_start + 1) if closes else named_start
                is_over = old_end < old_cti or (old_start < old_cti == old_end and (is_amended or kind >= CANCEL))
                needs_start = (is_amended and not adjust) or (kind >= WITHDRAW and old_start < old_cti)
                if is_over or (needs_start and not closes):
                    verdicts[row] = SETTLED
                elif (is_late or kind == CLOSE) and not closes:
                    verdicts[row] = LATE
                elif kind != INSERT and new_end < named_start:
                    verdicts[row] = BACKWARDS
                elif kind == RETRACT and start == end == new_end == INFINITY and old_end == named_start + 1:
                    verdicts[row] = ENDLESS
                else:
                    # An insert with a live id deletes that event.
                    asked_end = named_start if kind == INSERT and not closes else new_end
                    moved_end = max(asked_end, old_start, old_cti)
                    is_kept = by_id and own != ABSENT and asked_end > named_start  # its record has the same name
                    if own == ABSENT:
                        relink(log, log_index, link, log[position, OLDER])
                        change, used[uses], links[uses] = count, stored, link
                        count = _emit(
                            changes, count, old_start, moved_end, old_end, born, size + uses if by_id else row
                        )
                        value_of[change], uses = old_value, uses + 1
                    else:
                        change, records[own, EXPIRY] = change_of[own], moved_end if is_kept else TOMBSTONE
                        changes[1, change], withdrawn[withdrawals, 0], withdrawn[withdrawals, 1] = (
                            moved_end,
                            old_start,
                            old_end,
                        )
                        withdrawals += old_end != INFINITY
                    if asked_end > named_start and not is_kept:
                        name = a, b if by_id else new_end, c
                        insert(records, index, written, hashed if by_id else spread(*name), *name)
                        _write(records, written, old_start, moved_end, named_start, born)
                        change_of[written], written = change, written + 1
                    if closes:
                        kind, verdicts[row] = RETRACT, LATE if strict else ADJUSTED if adjust else CLOSED
                    elif kind != INSERT and (new_end < old_cti or (not by_id and end < old_cti)):
                        is_cut = new_end < old_cti < old_end
                        verdicts[row] = LATE if strict else CUT_SHORT if is_cut and not adjust else ADJUSTED
            elif kind >= CANCEL:
                verdicts[row] = UNKNOWN_ID
            elif kind == RETRACT or is_late:
                verdicts[row] = LATE if is_late or new_end < row_cti or (not by_id and end < row_cti) else UNMATCHED
            if kind == INSERT and not verdicts[row]:
                if start < row_cti:
                    verdicts[row] = ADJUSTED
                moved_start = max(start, row_cti)
                insert(records, index, written, hashed, a, b, c)
                _write(records, written, moved_start, end, start, push)
                change_of[written], value_of[count], written = count, value[row] if len(value) else ABSENT, written + 1
                count = _emit(changes, count, moved_start, end, moved_start, push, row)
            # An amendment that is refused still says how far time has come, as it does to `progress_by`.
            if kind == INSERT and not is_late:
                greatest = max(greatest, start, row_cti)
                if lateness != NO_LATENESS and greatest > BEGINNING + lateness:
                    cti = max(cti, greatest - lateness)
        if kind >= WITHDRAW:
            verdicts[row] = 0
        if len(ctis):
            cti = max(cti, ctis[row])
        if len(value):
            reached[value[row]] = max(reached[value[row]], after[row])
        if cti != INFINITY:
            finite_cti = cti

    for use in range(uses - 1, -1, -1):
        relink(log, log_index, links[use], used[use])
        used[use] &= len(log) - 1
    kept, payload_rows, live = np.empty(written, np.int64), np.empty(written, np.int64), 0
    for record in range(written):
        kept[live], payload_rows[live] = record, changes[4, change_of[record]]
        live += is_live(records, record, _least_end(cti, remember))
    progress = cti, greatest, finite_cti
    return (
        verdicts,
        changes,
        count,
        withdrawn[:withdrawals],
        records,
        kept[:live],
        payload_rows[:live],
        used[:uses],
        progress,
    )
