"""Judges a push's rows, and moves the source's time on by them. All that it changes is in the `Push`."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import NO_INTS, Bools, Bytes, Ints
from temporal.model.errors import DataError
from temporal.model.time import BEGINNING, INFINITY, Clock, moved
from temporal.operators.state.searches import saturating_add
from temporal.query.nodes import Source
from temporal.runtime.ingress.arrivals import CANCEL, CTI, RETRACT, WITHDRAW, Arrivals
from temporal.runtime.ingress.jumps import sort_out_jumps
from temporal.runtime.ingress.live_events import LiveEvents, has_ids
from temporal.runtime.ingress.own_ctis import OwnCtis
from temporal.runtime.ingress.partitions import Partitions
from temporal.runtime.ingress.push import ProgressOptions, Push
from temporal.runtime.ingress.rejections import rejections
from temporal.runtime.ingress.screening import (
    ADJUSTED,
    JUMP,
    NO_LATENESS,
    Screened,
    StartSummary,
    WatermarkState,
    screen_rows,
)
from temporal.runtime.ingress.signed import screen_signed
from temporal.runtime.ingress.strays import Front


def read_for(source: Source, read: Callable[[Any], Any], value: Any) -> Any:
    """`read(value)`, with the source's name in any `DataError`."""
    try:
        return read(value)
    except DataError as error:
        raise DataError(f"Source {source.name!r}: {error}.") from None


class Screener:
    """`clock` is the source's if it is declared. A whole history has no late rows."""

    def __init__(self, source: Source, clock: Clock | None, *, whole_history: bool) -> None:
        self.source, self._whole_history = source, whole_history
        self._clock, self._options = clock, ProgressOptions.of(source, clock, whole_history=whole_history)

    def advance(self, push: Push, cti: int, horizon: int = BEGINNING) -> None:
        """Moves the CTI and the horizon on to these at least. The end of time rejects the rows that are held."""
        cti = max(cti, push.progress.cti)
        horizon = max(
            horizon, push.progress.horizon, moved(push.greatest_start, 1), BEGINNING if cti == INFINITY else cti
        )
        push.progress = Progress(cti, horizon, max(cti, push.front.time))
        if cti == INFINITY and push.held:
            self._reject(push, push.held, np.full(len(push.held.rows), JUMP, np.uint8))
            push.held = None

    def screen(self, push: Push, arrivals: Arrivals, number: int, *, backfill: bool) -> None:
        """Adds the rows to the push with this number, as accepted changes or as rejections."""
        if push.history_ends != BEGINNING:
            moves_events = self.source.kind == "upserts"
            arrivals = arrivals.on_one_side(push.history_ends, before=push.is_history, moves_events=moves_events)
        if push.is_history and push.progress.cti != BEGINNING:  # an earlier history ended there
            arrivals = arrivals.on_one_side(push.progress.cti, before=False)
        source, kinds = self.source, arrivals.kinds
        push.counts["events_in"] += len(arrivals.rows.start)
        if kinds is not None:
            push.counts["events_in"] -= int(np.count_nonzero((kinds == CTI) | (kinds >= WITHDRAW)))
            push.counts["retractions"] += int(np.count_nonzero((kinds == RETRACT) | (kinds == CANCEL)))
        if self._whole_history and kinds is not None:
            ctis = arrivals.rows.start[kinds == CTI]
            self.advance(push, BEGINNING, int(ctis[ctis != INFINITY].max(initial=BEGINNING)))
        if source.is_static:
            screened = Screened(arrivals.rows, None, push.progress.cti, BEGINNING, BEGINNING)
        elif self._whole_history and kinds is not None and source.id is None:
            screened = screen_signed(arrivals, push.greatest_start)
            push.front = Front(screened.greatest_start)
        else:
            if self._whole_history and kinds is not None:
                arrivals = arrivals.take(np.flatnonzero(kinds != CTI))
            if source.max_jump is not None and not (self._whole_history or backfill):
                arrivals = self._without_jumps(push, arrivals)
            elif source.max_jump is None and push.held:  # an edit has removed the option
                arrivals, push.held = Arrivals.concatenate([push.held, arrivals]), None
            screened = self._judge(push, arrivals, number, backfill=backfill)
        push.greatest_start = max(push.greatest_start, screened.greatest_start)
        self.advance(push, screened.cti, screened.greatest_finite_cti)
        if screened.verdicts is not None:
            self._reject(push, arrivals, screened.verdicts)
        push.withdrawn += [screened.withdrawn] if screened.withdrawn else []
        if count := len(screened.batch.start):
            push.counts["events_out"] += count
            push.batches.append(screened.batch)
            push.born.append(screened.born)

    def _judge(self, push: Push, arrivals: Arrivals, number: int, *, backfill: bool) -> Screened:
        options = self.options(push.decoder.clock)
        state = WatermarkState(push.progress.cti, push.front.time, options.lateness)
        if backfill:
            screened = self.judge_by_kind(push, arrivals, WatermarkState(*state[:2]), number)
            if push.is_history:
                push.front = Front(screened.greatest_start)
                return screened
            events = arrivals.rows.where(self._counts_as_event(arrivals))
            return screened._replace(cti=max(screened.cti, self.follow_unordered(push, events)))
        rule, times = options.plausibility, None
        lateness = state.lateness if arrivals.kinds is None else NO_LATENESS  # changes are judged row by row anyway
        step = push.front.harmless_step(rule) if rule else -1
        starts = StartSummary.of(arrivals.rows.start, push.front.time, lateness, step)
        if rule and (starts.has_long_step or push.front.unconfirmed):
            is_event = self._counts_as_event(arrivals)
            is_cti = np.zeros_like(is_event) if arrivals.kinds is None else arrivals.kinds == CTI
            push.front, times = push.front.after(arrivals.rows.start, is_event, is_cti, state.cti, rule)
            self._note_strays(push, arrivals.rows, is_event & (times == BEGINNING))
        if state.lateness != NO_LATENESS and (times is not None or self.source.progress_by):
            given = np.where(arrivals.is_event, arrivals.rows.start, BEGINNING) if times is None else times
            state = state._replace(lateness=NO_LATENESS, ctis=self._ctis(push, arrivals.rows, given))
        moves = None
        if self._keeps_own_ctis(arrivals.rows):
            counted = np.where(self._counts_as_event(arrivals), arrivals.rows.start, BEGINNING)
            # The row that confirms a jump moves the source to the latest of them all, and its value only to itself.
            moves = self._own_moves(push, counted if times is None else np.minimum(counted, times))
        screened = self.judge_by_kind(push, arrivals, state, number, starts, moves)
        if moves is not None:
            self._move_own_ctis(push, arrivals.rows, moves)
        if times is None:
            push.front = Front(screened.greatest_start, push.front.longest_step, push.front.unconfirmed)
        return screened

    def follow_unordered(self, push: Push, events: Batch, weights: Ints | None = None) -> int:
        """Moves time on by events that have no order, and returns the CTI that `lateness` then gives."""
        if not len(events):
            return BEGINNING
        if rule := self.options(push.decoder.clock).plausibility:
            weights = np.ones(len(events), np.int64) if weights is None else weights
            push.front = push.front.after_unordered(events.start, weights, push.progress.cti, rule)
            self._note_strays(push, events, events.start > push.front.time)
        else:
            push.front = Front(max(push.front.time, events.extent[1]))
        if self.options(push.decoder.clock).lateness == NO_LATENESS:
            return BEGINNING
        times = np.where(events.start > push.front.time, BEGINNING, events.start)
        ctis = self._ctis(push, events, times)
        if self._keeps_own_ctis(events):
            self._move_own_ctis(push, events, self._own_moves(push, times))
        return int(ctis.max())

    def _keeps_own_ctis(self, rows: Batch) -> bool:
        return self.source.per_key and not self._whole_history and self.source.progress_by in rows.payload

    def _own_moves(self, push: Push, times: Ints) -> Ints:
        return saturating_add(times, -self.options(push.decoder.clock).lateness)

    def _move_own_ctis(self, push: Push, rows: Batch, moves: Ints) -> None:
        push.own_ctis = self._own_ctis_for(push, rows).moved(rows.payload[str(self.source.progress_by)], moves)

    def _own_ctis_for(self, push: Push, rows: Batch) -> OwnCtis:
        column = str(self.source.progress_by)
        return push.own_ctis or OwnCtis.of(pa.field(column, rows.payload[column].type), {})

    def _counts_as_event(self, arrivals: Arrivals) -> Bools:
        return arrivals.is_event & has_ids(arrivals.rows, self.source)

    def _note_strays(self, push: Push, rows: Batch, is_stray: Bools) -> None:
        if is_stray.any() and (clock := push.decoder.clock):
            push.strays.append(f"it starts at {clock.show(int(rows.start[is_stray.argmax()]))}")

    def _ctis(self, push: Push, rows: Batch, times: Ints) -> Ints:
        """The CTI that `lateness` gives after each row. A row whose time is `BEGINNING` moves nothing."""
        lateness, column = self.options(push.decoder.clock).lateness, self.source.progress_by
        if column is None:
            return saturating_add(np.maximum.accumulate(times), -lateness)
        if not rows.payload:
            return NO_INTS
        columns.require_columns([column], rows.payload)
        values, idle = rows.payload[column], self.options(push.decoder.clock).idle
        declared = functools.partial(Partitions.declared, column, self.source.partitions)
        known = push.partitions or read_for(self.source, declared, values.type)
        push.partitions, ctis = known.after(values, times, times != BEGINNING, lateness, idle)
        return ctis

    def judge_by_kind(
        self,
        push: Push,
        arrivals: Arrivals,
        state: WatermarkState,
        number: int,
        starts: StartSummary | None = None,
        moves: Ints | None = None,
    ) -> Screened:
        """`moves` has the CTI that each row moves its value to. Without it, all are judged by the CTIs before them."""
        if self._keeps_own_ctis(rows := arrivals.rows):
            after = np.full(len(rows), BEGINNING) if moves is None else moves
            state = state._replace(own=functools.partial(self._own_ctis_for(push, rows).for_rows, after=after))
        if arrivals.kinds is None:
            return screen_rows(arrivals.rows, state, starts, self.source)
        shape, live = push.decoder.shape, push.live
        if live is None:
            live = LiveEvents(self.source, shape or Shape(pa.schema([]), Clock()))
        screened, commit = live.screen(arrivals, state, self.source.late, number)
        if shape:
            push.live = live
            push.commits.append(commit)
        return screened

    def _without_jumps(self, push: Push, arrivals: Arrivals) -> Arrivals:
        arrivals = Arrivals.concatenate([push.held, arrivals]) if push.held else arrivals
        reference = max(push.greatest_start, push.progress.cti)
        admitted, rejected, held = sort_out_jumps(arrivals, reference, self.options(push.decoder.clock).max_jump)
        self._reject(push, rejected, np.full(len(rejected.rows), JUMP, np.uint8))
        push.held = held if len(held.rows) else None
        return admitted

    def _reject(self, push: Push, arrivals: Arrivals, verdicts: Bytes) -> None:
        push.verdicts.append((arrivals, verdicts))
        push.counts["adjusted"] += int(np.count_nonzero(verdicts == ADJUSTED))
        for rejected in rejections(self.source, arrivals, verdicts, push.decoder.clock or Clock()):
            for name in (rejected.reason, "rejected"):
                push.counts[name] += rejected.rows.num_rows
            push.rejected.append(rejected)

    def options(self, clock: Clock | None) -> ProgressOptions:
        if clock is not self._clock:
            self._options, self._clock = (
                ProgressOptions.of(self.source, clock, whole_history=self._whole_history),
                clock,
            )
        return self._options
