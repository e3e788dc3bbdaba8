"""Judges the rows of a source that retracts, one by one, against its live events.

A push is replayed against two tables of one layout: its own records, and behind them the event log. A change ends a
record and may write a new one. Each event gives at most one change, from how the push found it to how it leaves it.
The commit removes from the log what the push used, and appends what is still live:

    log        a  b
    push       insert c   retract a   insert d   delete c
    records    c          a'          d                       c never enters the log
    commit     b  a' d
"""

import numpy as np

from temporal.model.compiled import Bools, Bytes, Ints, IntTable, MutableInts, MutableIntTable, helper, kernel
from temporal.model.interner import ABSENT, words_at
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.state.event_log import (
    AHEAD,
    EXPIRY,
    OLDER,
    OWN_FIELDS,
    TOMBSTONE,
    fill_spreads,
    insert,
    is_live,
    locate,
    prefetch,
    relink,
    spread,
)
from temporal.runtime.ingress.arrivals import CANCEL, CLOSE, CTI, INSERT, RETRACT, WITHDRAW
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
    NO_TIME,
    SETTLED,
    UNKNOWN_ID,
    UNMATCHED,
)

START, NAMED_START, BORN, WIDTH = range(OWN_FIELDS, OWN_FIELDS + 4)
"""A record's expiry is the event's end, and `BORN` the number of the push that inserted it."""
FORGETS = -1
"""In place of how long ids are remembered: an id is free again once its event has ended."""


@helper
def _least_end(cti: int, remember: int) -> int:
    """The end below which an event is forgotten."""
    return cti if remember == FORGETS or cti == INFINITY else max(cti, BEGINNING + remember) - remember


@helper
def _event(records: IntTable, position: int) -> tuple[int, int, int, int]:
    at = np.uint64(position)
    return records[at, START], records[at, EXPIRY], records[at, NAMED_START], records[at, BORN]


@helper
def _write(records: MutableIntTable, position: int, start: int, end: int, named_start: int, born: int) -> None:
    at = np.uint64(position)
    records[at, START], records[at, EXPIRY] = start, end
    records[at, NAMED_START], records[at, BORN] = named_start, born


@helper
def _emit(changes: MutableIntTable, count: int, start: int, end: int, was: int, born: int, payload_row: int) -> int:
    """Writes a change, and returns the new count."""
    at = np.uint64(count)
    changes[0, at], changes[1, at], changes[2, at], changes[3, at], changes[4, at] = start, end, was, born, payload_row
    return count + 1


@kernel
def replay(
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
    records, index = np.empty((capacity, WIDTH), np.int64), np.full(capacity, ABSENT)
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
        elif is_late and remember == FORGETS:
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
                is_amended = kind == INSERT and old_start < old_cti and remember != FORGETS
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
