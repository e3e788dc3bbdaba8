"""One named source of an engine. A push is first prepared, which changes nothing, and then committed."""

import functools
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
from temporal.model.changes import Cti
from temporal.model.compiled import Bytes, Ints, kernel
from temporal.model.errors import DataError, TemporalWarning
from temporal.model.time import BEGINNING, INFINITY, Clock, moved
from temporal.operators.base import Saved, load_batch, save_batch
from temporal.query.nodes import Source
from temporal.runtime.ingress.data import Chunk, chunks
from temporal.runtime.ingress.decoder import CTI, INSERT, RETRACT, Arrivals, Decoder
from temporal.runtime.ingress.jumps import sort_out_jumps
from temporal.runtime.ingress.live_events import LiveEvents
from temporal.runtime.ingress.partitions import Partitions
from temporal.runtime.ingress.rejections import Rejected, rejections
from temporal.runtime.ingress.screening import ADJUSTED, JUMP, NO_LATENESS, Pace, Screened, screen_rows
from temporal.runtime.ingress.signed import screen_signed
from temporal.runtime.ingress.tables import TableDecoder
from temporal.runtime.late_start import Missed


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
    partitions: Partitions | None = None
    held: Arrivals | None = None
    """The rows that `max_jump` holds back."""

    def batches_since(self, push: int) -> list[Batch]:
        """Without the retractions of events that came before this push, which a late starter never saw."""
        if not push:
            return self.batches
        batches = [
            b if born is None else b.where(born >= push) for b, born in zip(self.batches, self.born, strict=True)
        ]
        return [batch for batch in batches if len(batch)]


class Ingress:
    def __init__(self, source: Source, *, whole_history: bool = False) -> None:
        self.source, self.decoder = source, (TableDecoder if source.is_static else Decoder)(source)
        self.progress, self._greatest_start = Progress(), BEGINNING
        self._greatest_end = BEGINNING
        self.counts: Counter[str] = Counter()
        self._whole_history = whole_history
        self._live: LiveEvents | None = None
        self._warned: set[str] = set()
        self._partitions: Partitions | None = None
        self._held: Arrivals | None = None
        for option in ("lateness", "idle", "max_jump"):
            self._ticks(option, self.decoder.clock)

    @property
    def so_far(self) -> Missed:
        """What a query would have missed that started now."""
        starts = moved(self._greatest_start, 1)
        return Missed(starts, max(starts, self._greatest_end))

    @property
    def pace(self) -> Pace:
        return Pace(self.progress.cti, self._greatest_start, self._ticks("lateness", self.decoder.clock))

    def prepare(self, data: Any, number: int, *, backfill: bool = False) -> Push:
        push = self._begin()
        for is_ctis, run in itertools.groupby(self._split_at_ctis(data), lambda chunk: isinstance(chunk, Cti)):
            if is_ctis:
                for cti in run:
                    assert isinstance(cti, Cti)
                    time = self._reading(push.decoder.time, cti.time)
                    # In a whole history a CTI closes nothing, but it still says how far time went.
                    self._advance(
                        push, BEGINNING if self._whole_history else time, time if time != INFINITY else BEGINNING
                    )
            else:
                arrivals = Arrivals.concatenate([self._reading(push.decoder.decode, chunk) for chunk in run])
                self._screen(push, arrivals, number, backfill=backfill)
        return push

    def prepare_horizon(self, horizon: int) -> Push:
        push = self._begin()
        self._advance(push, BEGINNING, horizon)
        return push

    def prepare_advance(self, time: Any) -> Push:
        push = self._begin()
        self._advance(push, INFINITY if time is None else self._reading(push.decoder.time, time))
        return push

    def report(self, push: Push, on_reject: Callable[[Rejected], object] | None) -> None:
        """Comes before the commit, so that a callback that raises refuses the push and loses nothing."""
        for rejected in push.rejected:
            if rejected.reason not in self._warned:
                advice = "" if on_reject else " stats() counts all such rows, and on_reject= receives them."
                message = (
                    f"Source {self.source.name!r} rejected {rejected.rows.num_rows:,} {rejected.reason} "
                    f"row(s); each {rejected.detail}. This is said once.{advice}"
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
        self._partitions, self._held = push.partitions, push.held
        self.counts.update(push.counts)
        for batch in push.batches:
            if batch.new_ends is not None and not self.source.is_static:
                self._greatest_end = _greatest_finite(batch.new_ends, self._greatest_end)
        for commit in push.commits:
            commit()
        if self._live is not None:
            self._live.forget_before(self.progress.cti)

    def stats(self) -> dict[str, Any]:
        names = ("events_in", "events_out", "retractions", "rejected", "late", "invalid", "adjusted")
        rows, size = (0, 0) if self._live is None else (len(self._live), self._live.nbytes)
        rows += len(self._held.rows) if self._held else 0
        cti = shown_cti(self.progress.cti, self.decoder.clock)
        return {name: self.counts[name] for name in names} | {"cti": cti, "state_rows": rows, "state_bytes": size}

    def save(self) -> Saved:
        decoder = self.decoder
        return {
            "schema": None if decoder.schema is None else decoder.schema.empty_table(),
            "clock": decoder.clock and [decoder.clock.unit, decoder.clock.timezone],
            "progress": [self.progress.cti, self.progress.horizon, self.progress.watermark],
            "greatest_start": self._greatest_start,
            "greatest_end": self._greatest_end,
            "counts": dict(self.counts),
            "partitions": self._partitions and self._partitions.save(),
            "held": self._held and save_batch(self._held.rows),
            "live": None if self._live is None else self._live.save(),
        }

    def load(self, saved: Saved) -> None:
        self.decoder.schema = None if saved["schema"] is None else saved["schema"].schema
        self.decoder.clock = saved["clock"] and Clock(*saved["clock"])
        self.progress, self._greatest_start = Progress(*saved["progress"]), saved["greatest_start"]
        self._greatest_end, self.counts = saved["greatest_end"], Counter(saved["counts"])
        self._partitions = saved["partitions"] and Partitions.load(saved["partitions"])
        if saved["held"]:
            rows = load_batch(saved["held"])
            self._held = Arrivals(rows, np.full(len(rows), INSERT) if self.source.kind == "changes" else None)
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
            if self.source.kind == "changes" or not isinstance(chunk, list) or Cti not in set(map(type, chunk)):
                yield chunk
                continue
            for is_cti, run in itertools.groupby(chunk, lambda item: isinstance(item, Cti)):
                items = list(run)
                yield from items if is_cti else [items]

    def _ticks(self, option: str, clock: Clock | None) -> int:
        """A duration option that paces the source, or -1 where it does not apply."""
        duration = getattr(self.source, option)
        if duration is None or clock is None:
            return NO_LATENESS
        ticks = clock.ticks(duration, f"the {option} of source {self.source.name!r}")
        return NO_LATENESS if self._whole_history else ticks

    def _begin(self) -> Push:
        return Push(
            self.decoder.copy(), self.progress, self._greatest_start, partitions=self._partitions, held=self._held
        )

    def _advance(self, push: Push, cti: int, horizon: int = BEGINNING) -> None:
        cti = max(cti, push.progress.cti)
        horizon = max(
            horizon, push.progress.horizon, moved(push.greatest_start, 1), BEGINNING if cti == INFINITY else cti
        )
        push.progress = Progress(cti, horizon, max(cti, push.greatest_start))
        if cti == INFINITY and push.held:
            self._reject(push, push.held, np.full(len(push.held.rows), JUMP, np.uint8))
            push.held = None

    def _screen(self, push: Push, arrivals: Arrivals, number: int, *, backfill: bool) -> None:
        source, kinds = self.source, arrivals.kinds
        push.counts["events_in"] += len(arrivals.rows) if kinds is None else int(np.count_nonzero(kinds != CTI))
        push.counts["retractions"] += 0 if kinds is None else int(np.count_nonzero(kinds == RETRACT))
        if self._whole_history and kinds is not None:
            ctis = arrivals.rows.start[kinds == CTI]
            self._advance(push, BEGINNING, int(ctis[ctis != INFINITY].max(initial=BEGINNING)))
        if source.is_static:
            screened = Screened(arrivals.rows, None, push.progress.cti, BEGINNING, BEGINNING)
        elif self._whole_history and kinds is not None and source.id is None:
            screened = screen_signed(arrivals, push.greatest_start)
        else:
            if self._whole_history and kinds is not None:
                arrivals = arrivals.take(np.flatnonzero(kinds != CTI))
            if source.max_jump is not None and not (self._whole_history or backfill):
                arrivals = self._without_jumps(push, arrivals)
            screened = self._judge(push, arrivals, number, backfill=backfill)
        push.greatest_start = screened.greatest_start
        self._advance(push, screened.cti, screened.greatest_finite_cti)
        if screened.verdicts is not None:
            self._reject(push, arrivals, screened.verdicts)
        if len(screened.batch):
            push.counts["events_out"] += len(screened.batch)
            push.batches.append(screened.batch)
            push.born.append(screened.born)

    def _judge(self, push: Push, arrivals: Arrivals, number: int, *, backfill: bool) -> Screened:
        lateness = self._ticks("lateness", push.decoder.clock)
        pace = Pace(push.progress.cti, push.greatest_start, lateness)
        if self.source.progress_by and lateness != NO_LATENESS and arrivals.rows.payload:
            ctis = self._reading(functools.partial(self._follow_partitions, push, lateness), arrivals)
            pace = pace._replace(lateness=NO_LATENESS, ctis=ctis)
        screened = self._by_kind(push, arrivals, Pace(*pace[:2]) if backfill else pace, number)
        if backfill:
            lagging = BEGINNING if pace.lateness == NO_LATENESS else moved(screened.greatest_start, -lateness)
            screened = screened._replace(cti=max(screened.cti, lagging, int(pace.ctis.max(initial=BEGINNING))))
        return screened

    def _by_kind(self, push: Push, arrivals: Arrivals, pace: Pace, number: int) -> Screened:
        if arrivals.kinds is None:
            return screen_rows(arrivals.rows, pace, adjust=self.source.late == "adjust")
        shape, live = push.decoder.shape, self._live
        if live is None:
            live = LiveEvents(shape.schema if shape else pa.schema([]), self.source.id)
        screened, commit = live.screen(arrivals, pace, self.source.late, number)
        if shape:
            push.commits += [commit, lambda: setattr(self, "_live", live)]
        return screened

    def _follow_partitions(self, push: Push, lateness: int, arrivals: Arrivals) -> Ints:
        column = str(self.source.progress_by)
        columns.require_columns([column], arrivals.rows.payload)
        values, idle = arrivals.rows.payload[column], self._ticks("idle", push.decoder.clock)
        known = push.partitions or Partitions.declared(column, self.source.partitions, values.type)
        push.partitions, ctis = known.after(values, arrivals.rows.start, arrivals.is_event, lateness, idle)
        return ctis

    def _without_jumps(self, push: Push, arrivals: Arrivals) -> Arrivals:
        arrivals = Arrivals.concatenate([push.held, arrivals]) if push.held else arrivals
        reference = max(push.greatest_start, push.progress.cti)
        admitted, rejected, held = sort_out_jumps(arrivals, reference, self._ticks("max_jump", push.decoder.clock))
        self._reject(push, rejected, np.full(len(rejected.rows), JUMP, np.uint8))
        push.held = held if len(held.rows) else None
        return admitted

    def _reject(self, push: Push, arrivals: Arrivals, verdicts: Bytes) -> None:
        push.counts["adjusted"] += int(np.count_nonzero(verdicts == ADJUSTED))
        for rejected in rejections(self.source, arrivals, verdicts, push.decoder.clock or Clock()):
            push.counts.update({rejected.reason: rejected.rows.num_rows, "rejected": rejected.rows.num_rows})
            push.rejected.append(rejected)


@kernel
def _greatest_finite(times: Ints, greatest: int) -> int:
    for row in range(len(times)):
        greatest = max(greatest, times[row] if times[row] != INFINITY else BEGINNING)
    return greatest


def shown_cti(cti: int, clock: Clock | None) -> Any:
    """For statistics: None before any promise, infinity at the end of time, and else a time."""
    if cti in (BEGINNING, INFINITY) or clock is None:
        return float("inf") if cti == INFINITY else None
    try:
        return pa.scalar(cti, clock.type).as_py()
    except (OverflowError, ValueError):
        return cti
