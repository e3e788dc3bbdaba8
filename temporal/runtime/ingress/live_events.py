"""The events of a source that retracts, for as long as a change can still name them.

An event's name is its id, or else its start, end and payload as its sender knows them. Lateness can leave
the real lifetime different from the named one, and later retractions still match. A source that remembers ids
keeps its settled events too, as if the CTI lagged by that long, so that an amendment of one is known to be late.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.compiled import NO_INTS, Bools, Ints, MutableInts, MutableIntTable, kernel
from temporal.model.difference import row_hashes
from temporal.model.errors import DataError
from temporal.model.interner import ABSENT, three_words, words_at
from temporal.model.time import BEGINNING, INFINITY, moved
from temporal.operators.base import Saved, saved_ints
from temporal.operators.state.event_log import (
    EXPIRY,
    OWN_FIELDS,
    EventLog,
    locate,
    spread,
)
from temporal.operators.state.frontier import SWEEP_FROM, Frontier
from temporal.operators.state.keys import identities
from temporal.operators.state.saving import payload_chunks
from temporal.query.nodes import Source
from temporal.runtime.ingress.arrivals import Arrivals
from temporal.runtime.ingress.replay import BORN, FORGETS, NAMED_START, START, WIDTH, replay
from temporal.runtime.ingress.screening import (
    NO_OWN_CTIS,
    RowCtis,
    Screened,
    WatermarkState,
)

_SAVED_FIELDS = {"end": EXPIRY, "start": START, "named_start": NAMED_START, "born": BORN}
_SAVED_NAME = {"named_start": 0, "named_end": 1, "fingerprint": 2}


class LiveEvents:
    def __init__(self, source: Source, shape: Shape) -> None:
        # Without an id, each retraction brings its event's payload along.
        self._source, self._clock, self._cti = source, shape.clock, BEGINNING
        self._ids, self._schema = source.ids, shape.schema if source.ids else pa.schema([])
        self._remember = INFINITY if source.kind == "upserts" else FORGETS
        if source.remember is not None and shape.schema:
            self._remember = shape.clock.ticks(source.remember, f"the remember of source {source.name!r}")
        self._log = EventLog(self._schema, own_fields=WIDTH - OWN_FIELDS)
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
        verdicts, changes, count, withdrawn, records, kept, kept_rows, used, progress = replay(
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
        start, end = log.field(START, live), log.field(EXPIRY, live)
        live = live[(log.field(BORN, live) >= since) & (start < end) & (end >= self._cti)]
        return Batch(log.field(START, live), log.field(EXPIRY, live), None, log.payloads(live))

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
