"""One named source of an engine. A push is first prepared, which changes nothing, and then committed."""

import copy
import itertools
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

import attrs
import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress
from temporal.model.changes import KINDS, Cti
from temporal.model.compiled import Ints
from temporal.model.errors import DataError, LateError, TemporalWarning
from temporal.model.time import BEGINNING, INFINITY, Clock, moved
from temporal.operators.base import Saved
from temporal.query.nodes import Source
from temporal.runtime.ingress.data import Chunk, chunks
from temporal.runtime.ingress.decoder import CTI, RETRACT, Arrivals, Decoder
from temporal.runtime.ingress.live_events import LiveEvents
from temporal.runtime.ingress.screening import ADJUSTED, NO_LATENESS, REJECTIONS, Screened, screen_rows
from temporal.runtime.ingress.signed import screen_signed


@attrs.frozen(eq=False)
class Rejected:
    """Rows that a source did not take as they were, all for one cause."""

    source: str
    reason: str
    """Either "late" or "invalid"."""
    detail: str
    rows: pa.Table
    """The rows as they came. For a `changes` source, laid out like `Changes.table`."""


@attrs.define(eq=False)
class Push:
    """A prepared push: its accepted changes, and the source as it would be afterwards."""

    decoder: Decoder
    progress: Progress
    greatest_start: int
    batches: list[Batch] = attrs.field(factory=list)
    born: list[Ints | None] = attrs.field(factory=list)
    rejected: list[Rejected] = attrs.field(factory=list)
    counts: Counter[str] = attrs.field(factory=Counter)
    commits: list[Callable[[], None]] = attrs.field(factory=list)

    def batches_since(self, push: int) -> list[Batch]:
        """Without the retractions of events that came before this push, which a late starter never saw."""
        if not push:
            return self.batches
        batches = [
            b if born is None else b.where(born >= push)
            for b, born in zip(self.batches, self.born, strict=True)
        ]
        return [batch for batch in batches if len(batch)]


class Ingress:
    def __init__(self, source: Source, *, whole_history: bool = False) -> None:
        self.source, self.decoder = source, Decoder(source)
        self.progress, self._greatest_start = Progress(), BEGINNING
        self.counts: Counter[str] = Counter()
        self._whole_history = whole_history
        self._live: LiveEvents | None = None
        self._warned: set[str] = set()
        if self.decoder.clock:
            self._lateness(self.decoder.clock)

    def prepare(self, data: Any, number: int, *, backfill: bool = False) -> Push:
        push = Push(copy.copy(self.decoder), self.progress, self._greatest_start)
        for is_ctis, run in itertools.groupby(
            self._split_at_ctis(data), lambda chunk: isinstance(chunk, Cti)
        ):
            if is_ctis:
                for cti in run:
                    if isinstance(cti, Cti) and not self._whole_history:
                        self._advance(push, self._reading(push.decoder.time, cti.time))
            else:
                arrivals = Arrivals.concatenate([self._reading(push.decoder.decode, chunk) for chunk in run])
                self._screen(
                    push, arrivals, number, NO_LATENESS if backfill else self._lateness(push.decoder.clock)
                )
        if backfill and (lateness := self._lateness(push.decoder.clock)) != NO_LATENESS:
            self._advance(push, moved(push.greatest_start, -lateness))
        return push

    def prepare_horizon(self, horizon: int) -> Push:
        push = Push(copy.copy(self.decoder), self.progress, self._greatest_start)
        self._advance(push, BEGINNING, horizon)
        return push

    def prepare_advance(self, time: Any) -> Push:
        push = Push(copy.copy(self.decoder), self.progress, self._greatest_start)
        self._advance(push, INFINITY if time is None else self._reading(push.decoder.time, time))
        return push

    def report(self, push: Push, on_reject: Callable[[Rejected], object] | None) -> None:
        """Comes before the commit, so that a callback that raises refuses the push and loses nothing."""
        for rejected in push.rejected:
            if rejected.reason not in self._warned:
                message = (
                    f"Source {self.source.name!r} rejected {rejected.rows.num_rows:,} {rejected.reason} "
                    f"row(s); each {rejected.detail}. This is said once: stats() counts all such rows, "
                    "and on_reject= receives them."
                )
                warnings.warn(message, TemporalWarning, stacklevel=4)
                self._warned.add(rejected.reason)
            if on_reject:
                on_reject(rejected)
        if unread := push.decoder.unread - self.decoder.unread:
            message = (
                f"Source {self.source.name!r} leaves out the columns {sorted(unread)}, "
                "which its first rows lacked. Declare them with schema=."
            )
            warnings.warn(message, TemporalWarning, stacklevel=4)

    def commit(self, push: Push) -> None:
        self.decoder, self.progress, self._greatest_start = push.decoder, push.progress, push.greatest_start
        self.counts.update(push.counts)
        for commit in push.commits:
            commit()
        if self._live is not None:
            self._live.forget_before(self.progress.cti)

    def stats(self) -> dict[str, Any]:
        names = ("events_in", "events_out", "retractions", "rejected", "late", "invalid", "adjusted")
        rows, size = (0, 0) if self._live is None else (len(self._live), self._live.nbytes)
        cti = shown_cti(self.progress.cti, self.decoder.clock)
        return {name: self.counts[name] for name in names} | {
            "cti": cti,
            "state_rows": rows,
            "state_bytes": size,
        }

    def save(self) -> Saved:
        decoder = self.decoder
        return {
            "schema": None if decoder.schema is None else decoder.schema.empty_table(),
            "clock": decoder.clock and [decoder.clock.unit, decoder.clock.timezone],
            "progress": [self.progress.cti, self.progress.horizon, self.progress.watermark],
            "greatest_start": self._greatest_start,
            "counts": dict(self.counts),
            "live": None if self._live is None else self._live.save(),
        }

    def load(self, saved: Saved) -> None:
        self.decoder.schema = None if saved["schema"] is None else saved["schema"].schema
        self.decoder.clock = saved["clock"] and Clock(*saved["clock"])
        self.progress, self._greatest_start = Progress(*saved["progress"]), saved["greatest_start"]
        self.counts = Counter(saved["counts"])
        if saved["live"] is not None and (shape := self.decoder.shape):
            self._live = LiveEvents(shape.schema, self.source.id)
            self._live.load(saved["live"])

    def _reading(self, read: Callable[[Any], Any], value: Any) -> Any:
        try:
            return read(value)
        except DataError as error:
            raise DataError(f"Source {self.source.name!r}: {error}.") from None

    def _split_at_ctis(self, data: Any) -> Iterator[Chunk | Cti]:
        """A `changes` source takes CTIs in its stride. Among plain rows, they divide the push."""
        for chunk in chunks(data):
            if (
                self.source.kind == "changes"
                or not isinstance(chunk, list)
                or Cti not in set(map(type, chunk))
            ):
                yield chunk
                continue
            for is_cti, run in itertools.groupby(chunk, lambda item: isinstance(item, Cti)):
                items = list(run)
                yield from items if is_cti else [items]

    def _lateness(self, clock: Clock | None) -> int:
        if self.source.lateness is None or clock is None:
            return NO_LATENESS
        ticks = clock.ticks(self.source.lateness, f"the lateness of source {self.source.name!r}")
        return NO_LATENESS if self._whole_history else ticks

    def _advance(self, push: Push, cti: int, horizon: int = BEGINNING) -> None:
        cti = max(cti, push.progress.cti)
        horizon = max(
            horizon,
            push.progress.horizon,
            moved(push.greatest_start, 1),
            BEGINNING if cti == INFINITY else cti,
        )
        push.progress = Progress(cti, horizon, max(cti, push.greatest_start))

    def _screen(self, push: Push, arrivals: Arrivals, number: int, lateness: int) -> None:
        source, cti, kinds = self.source, push.progress.cti, arrivals.kinds
        if kinds is None:
            screened = screen_rows(
                arrivals.rows, cti, push.greatest_start, lateness, adjust=source.late == "adjust"
            )
        elif self._whole_history and source.id is None:
            screened = screen_signed(arrivals, push.greatest_start)
        else:
            if self._whole_history:
                arrivals = Arrivals(arrivals.rows.where(kinds != CTI), kinds[kinds != CTI])
            screened = self._replay(push, arrivals, number, lateness)
        push.greatest_start = screened.greatest_start
        self._advance(push, screened.cti, screened.greatest_finite_cti)
        if screened.verdicts is not None:
            self._reject(push, arrivals, screened)
        push.counts["events_in"] += (
            len(arrivals.rows) if kinds is None else int(np.count_nonzero(kinds != CTI))
        )
        push.counts["retractions"] += 0 if kinds is None else int(np.count_nonzero(kinds == RETRACT))
        if len(screened.batch):
            push.counts["events_out"] += len(screened.batch)
            push.batches.append(screened.batch)
            push.born.append(screened.born)

    def _replay(self, push: Push, arrivals: Arrivals, number: int, lateness: int) -> Screened:
        shape, live = push.decoder.shape, self._live
        if live is None:
            live = LiveEvents(shape.schema if shape else pa.schema([]), self.source.id)
        screened, commit = live.screen(
            arrivals, push.progress.cti, push.greatest_start, lateness, self.source.late, number
        )
        if shape:
            push.commits += [commit, lambda: setattr(self, "_live", live)]
        return screened

    def _reject(self, push: Push, arrivals: Arrivals, screened: Screened) -> None:
        verdicts, name = screened.verdicts, self.source.name
        assert verdicts is not None
        push.counts["adjusted"] += int(np.count_nonzero(verdicts == ADJUSTED))
        found, first_rows = np.unique(verdicts, return_index=True)
        for verdict in (v for v in found[np.argsort(first_rows)].tolist() if v in REJECTIONS):
            (reason, detail), rows = REJECTIONS[verdict], (verdicts == verdict).nonzero()[0]
            table = _as_they_came(arrivals, rows, push.decoder.clock or Clock())
            if getattr(self.source, reason) == "error":
                mend = (
                    "Raise lateness=, or set late='drop' or 'adjust'"
                    if reason == "late"
                    else "Mend it, or set invalid='drop'"
                )
                raise (LateError if reason == "late" else DataError)(
                    f"Source {name!r}: row {rows[0]} of this push is {reason}. It {detail}: "
                    f"{str(table.slice(0, 1).to_pylist()[0])[:300]}. {mend}."
                )
            push.counts.update({reason: len(rows), "rejected": len(rows)})
            push.rejected.append(Rejected(name, reason, detail, table))


def _as_they_came(arrivals: Arrivals, numbers: Ints, clock: Clock) -> pa.Table:
    rows = arrivals.rows.take(numbers)
    payload = {name: rows.payload[name] for name in columns.visible(rows.payload)}
    if arrivals.kinds is None:
        return pa.table(payload or {"_start": clock.column(rows.start)})
    times = (clock.column(ticks) for ticks in (rows.start, rows.was, rows.end))
    heads = zip(columns.RESERVED, (pa.array(KINDS).take(arrivals.kinds[numbers]), *times), strict=True)
    return pa.table(dict(heads) | payload)


def shown_cti(cti: int, clock: Clock | None) -> Any:
    """For statistics: None before any promise, infinity at the end of time, and else a time."""
    if cti in (BEGINNING, INFINITY) or clock is None:
        return float("inf") if cti == INFINITY else None
    try:
        return pa.scalar(cti, clock.type).as_py()
    except (OverflowError, ValueError):
        return cti
