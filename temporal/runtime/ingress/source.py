"""One named source of an engine. A push is first prepared, which changes nothing, and then committed."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Progress
from temporal.model.changes import Cti
from temporal.model.compiled import Bools
from temporal.model.errors import TemporalWarning
from temporal.model.time import BEGINNING, INFINITY, Clock, moved
from temporal.operators.base import Saved, load_batch, save_batch
from temporal.query.nodes import Source
from temporal.runtime.gaps import Missed
from temporal.runtime.ingress.arrivals import INSERT, Arrivals
from temporal.runtime.ingress.data import Chunk, chunks
from temporal.runtime.ingress.decoders import decoder_of
from temporal.runtime.ingress.demand import Demand
from temporal.runtime.ingress.live_events import LiveEvents
from temporal.runtime.ingress.own_ctis import OwnCtis
from temporal.runtime.ingress.partitions import Partitions
from temporal.runtime.ingress.push import NO_COUNTS, Push
from temporal.runtime.ingress.rejections import Rejected
from temporal.runtime.ingress.screener import Screener, read_for
from temporal.runtime.ingress.screening import (
    NO_LATENESS,
)
from temporal.runtime.ingress.strays import Front


class Ingress:
    def __init__(self, source: Source, demand: Callable[[], Demand] = Demand, *, whole_history: bool = False) -> None:
        self.source, self.decoder = source, decoder_of(source, demand)
        self.progress, self._greatest_start = Progress(), BEGINNING
        self._greatest_end, self._front = BEGINNING, Front()
        self.counts = NO_COUNTS.copy()
        self._whole_history = whole_history
        self._live: LiveEvents | None = None
        self._warned: set[str] = set()
        self._partitions: Partitions | None = None
        self._own_ctis: OwnCtis | None = None
        self._held: Arrivals | None = None
        self._history_ends = BEGINNING
        self._screener = Screener(source, self.decoder.clock, whole_history=whole_history)

    @property
    def so_far(self) -> Missed:
        """What a query would have missed that started now. A stray time must not keep it silent until then."""
        plausible = max([self._front.time, *self._front.unconfirmed])
        starts = moved(self._greatest_start if self.source.progress_by else plausible, 1)
        return Missed(starts, max(starts, self._greatest_end))

    def whole_progress(self) -> Progress:
        """With the CTI of every value that has its own, for operators that have not followed the pushes."""
        own = self._own_ctis
        return self.progress.with_key_ctis({"": own.known.all(self.progress.cti)}) if own else self.progress.unmoved()

    def live_events(self, since: int) -> list[Batch] | None:
        """The events from this push on that a retraction can still name. Without an id they have no payload.

        None if they are not known.
        """
        return [events] if self._live is not None and len(events := self._live.events(since)) else []

    def prepare(self, data: Any, number: int, *, backfill: bool = False) -> Push:
        push = self._begin()
        return self._taking(push, self._decoded(push, data), number, backfill=backfill)

    def prepare_types(self, data: Any) -> tuple[Push, list[Arrivals | int]]:
        """Takes only the types of the data. Its rows and CTIs can then go to `prepare_decoded` in any portions."""
        push = self._begin()
        return push, self._decoded(push, data)

    def prepare_decoded(self, part: Arrivals | int, number: int) -> Push:
        return self._taking(self._begin(), [part], number, backfill=False)

    def prepare_history(self, data: Any, number: int, before: Any) -> Push:
        """Takes the changes before a time, in any order, and leaves the CTI where it is."""
        push = self._begin()
        parts: list[Arrivals | int] = [part for part in self._decoded(push, data) if isinstance(part, Arrivals)]
        push.history_ends, push.is_history = (
            max(push.history_ends, read_for(self.source, push.decoder.time, before)),
            True,
        )
        return self._taking(push, parts, number, backfill=True)

    def prepare_end_of_history(self, time: Any) -> Push:
        push = self.prepare_advance(time)
        push.history_ends = max(push.history_ends, read_for(self.source, push.decoder.time, time))
        return push

    def prepare_horizon(self, horizon: int) -> Push:
        push = self._begin()
        self._screener.advance(push, BEGINNING, horizon)
        return push

    def prepare_advance(self, time: Any) -> Push:
        push = self._begin()
        self._screener.advance(push, INFINITY if time is None else read_for(self.source, push.decoder.time, time))
        return push

    def prepare_partitions(self, values: pa.Array, is_backlogged: Bools) -> Push:
        """Takes a host's word on which partitions there are. One that is no longer backlogged may be idle at once."""
        push, options = self._begin(), self._screener.options(self.decoder.clock)
        push.partitions = Partitions.listed(push.partitions, values, is_backlogged, options.idle)
        if options.lateness != NO_LATENESS:
            push.partitions, cti = push.partitions.without_idle(options.lateness, options.idle)
            self._screener.advance(push, cti)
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
        if push.strays and "stray" not in self._warned:
            message = (
                f"Source {self.source.name!r} has a row that is implausibly far ahead: {push.strays[0]}. It counts, "
                "but time moves there only if the next ten rows follow it. max_jump= rejects such rows. "
                "This is said once."
            )
            warnings.warn(message, TemporalWarning, stacklevel=4)
            self._warned.add("stray")
        if new := push.decoder.left_out - self.decoder.left_out:
            message = (
                f"Source {self.source.name!r} leaves out the columns {sorted(new)}, "
                "which its first rows lacked. Declare them with schema=."
            )
            warnings.warn(message, TemporalWarning, stacklevel=4)

    def commit(self, push: Push) -> None:
        self.decoder, self.progress, self._greatest_start = push.decoder, push.progress, push.greatest_start
        self._held, self._front, self._live = push.held, push.front, push.live
        self._partitions = push.partitions and push.partitions.committed()
        self._own_ctis = push.own_ctis and push.own_ctis.committed(push.progress)
        self._history_ends = push.history_ends
        for name, count in push.counts.items():
            self.counts[name] += count
        for batch in (*push.batches, *push.withdrawn):
            if batch.new_ends is not None and not self.source.is_static:
                believed = batch.where(batch.start <= push.front.time) if push.strays else batch
                self._greatest_end = max(self._greatest_end, believed.reach.greatest_end)
        for commit in push.commits:
            commit()
        if self._live is not None:
            self._live.forget_before(self.progress.cti)
            if self._own_ctis:
                self._live.forget_by_key(self._own_ctis.known)

    def stats(self) -> dict[str, Any]:
        rows, size = (0, 0) if self._live is None else (len(self._live), self._live.nbytes)
        rows += len(self._held.rows) if self._held else 0
        cti = shown_cti(self.progress.cti, self.decoder.clock)
        return self.counts | {"cti": cti, "state_rows": rows, "state_bytes": size}

    def save(self) -> Saved:
        decoder = self.decoder
        return {
            "schema": None if decoder.schema is None else decoder.schema.empty_table(),
            "left_out": sorted(decoder.left_out),
            "bare_dates": decoder.bare_dates,
            "latest_times": [[name, time] for name, time in decoder.latest_times.items()],
            "clock": decoder.clock and [decoder.clock.unit, decoder.clock.timezone],
            "progress": [self.progress.cti, self.progress.horizon, self.progress.watermark],
            "greatest_start": self._greatest_start,
            "greatest_end": self._greatest_end,
            "front": self._front,
            "history_ends": self._history_ends,
            "counts": dict(self.counts),
            "partitions": self._partitions and self._partitions.save(),
            "held": self._held and save_batch(self._held.rows),
            "live": None if self._live is None else self._live.save(),
            **(self._own_ctis.known.save() if self._own_ctis else {}),
        }

    def load(self, saved: Saved) -> None:
        self.decoder.schema = None if saved["schema"] is None else saved["schema"].schema
        self.decoder.clock = saved["clock"] and Clock(*saved["clock"])
        self.decoder.left_out = frozenset(saved.get("left_out", ()))
        self.decoder.latest_times = dict(saved.get("latest_times", ()))
        self.decoder.bare_dates = saved.get("bare_dates", None if saved["schema"] is None else "")
        self.progress, self._greatest_start = Progress(*saved["progress"]), saved["greatest_start"]
        self._greatest_end, self.counts = saved["greatest_end"], NO_COUNTS | saved["counts"]
        time, longest_step, unconfirmed = saved["front"]
        self._front = Front(time, longest_step, tuple(unconfirmed))
        self._history_ends = saved.get("history_ends", BEGINNING)
        self._partitions = saved["partitions"] and Partitions.load(saved["partitions"])
        own = saved.get("key_ctis")
        self._own_ctis = own and OwnCtis.of(own["type"].schema[0], saved)
        if saved["held"]:
            rows = load_batch(saved["held"])
            self._held = Arrivals(rows, np.full(len(rows), INSERT) if self.source.retracts else None)
        if saved["live"] is not None and (shape := self.decoder.shape):
            self._live = LiveEvents(self.source, shape)
            self._live.load(saved["live"])
            self._live.forget_before(self.progress.cti)

    def _decoded(self, push: Push, data: Any) -> list[Arrivals | int]:
        """All chunks are decoded before any is screened, since a later one may widen the types."""
        parts: list[Arrivals | int] = []
        for chunk in self._split_at_ctis(data):
            if isinstance(chunk, Cti):
                parts.append(read_for(self.source, push.decoder.time, chunk.time))
                continue
            earlier, arrivals = push.decoder.schema, read_for(self.source, push.decoder.decode, chunk)
            if push.decoder.schema is not earlier:
                self._widen(push, earlier, parts)
            parts.append(arrivals)
        return parts

    def _taking(self, push: Push, parts: list[Arrivals | int], number: int, *, backfill: bool) -> Push:
        run: list[Arrivals] = []
        for part in parts:
            if isinstance(part, Arrivals):
                run.append(part)
                continue
            if run:
                self._screener.screen(push, Arrivals.concatenate(run), number, backfill=backfill)
            run = []
            # In a whole history a CTI closes nothing, but it still says how far time went.
            self._screener.advance(
                push, BEGINNING if self._whole_history else part, part if part != INFINITY else BEGINNING
            )
        if run:
            self._screener.screen(push, Arrivals.concatenate(run), number, backfill=backfill)
        return push

    def _split_at_ctis(self, data: Any) -> Iterator[Chunk | Cti]:
        """A `changes` source takes CTIs in its stride. Among plain rows, they divide the push."""
        for chunk in chunks(data):
            if self.source.kind == "changes" or not isinstance(chunk, list) or Cti not in set(map(type, chunk)):
                yield chunk
                continue
            for is_cti, run in itertools.groupby(chunk, lambda item: isinstance(item, Cti)):
                items = list(run)
                yield from items if is_cti else [items]

    def _begin(self) -> Push:
        return Push(
            self.decoder.copy(),
            self.progress,
            self._greatest_start,
            live=self._live,
            partitions=self._partitions,
            own_ctis=self._own_ctis,
            held=self._held,
            front=self._front,
            history_ends=self._history_ends,
        )

    def _widen(self, push: Push, earlier: pa.Schema | None, parts: list[Arrivals | int]) -> None:
        """Brings the push's rows so far, and all that the source holds, from the `earlier` types to the new ones."""
        decoder, column = push.decoder, self.source.progress_by
        with decoder.widening_from(earlier) as has_widened:
            if not (has_widened and earlier and decoder.schema):
                return
            schema = decoder.payload_schema(decoder.schema)
            parts[:] = [part if isinstance(part, int) else part.recast(schema) for part in parts]
            push.held = push.held and push.held.recast(schema)
            push.live = None if push.live is None else push.live.recast(decoder.payload_schema(earlier), schema)
            if push.partitions:
                push.partitions = push.partitions.recast(earlier.field(column).type, schema.field(column).type)
            push.own_ctis = push.own_ctis and push.own_ctis.recast(schema.field(column))


def shown_cti(cti: int, clock: Clock | None) -> Any:
    """For statistics: None before any promise, infinity at the end of time, and else a time."""
    if cti in (BEGINNING, INFINITY) or clock is None:
        return float("inf") if cti == INFINITY else None
    try:
        return pa.scalar(cti, clock.type).as_py()
    except (OverflowError, ValueError):
        return cti
