"""Feeds a replay every row, in portions that a person can step through.

A source judges each row alike however the rows are batched, so the portions change no result and no rejection:

    keys      a   b b   a   b b a b   a   b a        the excerpt is key a, and two rows may be stepped through
    pushes    a  [b b]  a  [b b a b]  a  [b a]       the excerpt's late rows go in alone even after those
"""

from collections.abc import Iterator
from typing import Any

import attrs
import numpy as np

from temporal.hosting.tracing import verdicts
from temporal.hosting.tracing.excerpts import RowChooser
from temporal.hosting.tracing.replaying import Replay
from temporal.model.compiled import Bools, grown
from temporal.model.errors import DataError, TemporalError
from temporal.model.time import BEGINNING, INFINITY, Clock
from temporal.query.nodes import Source
from temporal.runtime.ingress.arrivals import Arrivals
from temporal.runtime.ingress.data import chunks
from temporal.runtime.ingress.push import Push
from temporal.runtime.ingress.refills import with_owned_items
from temporal.runtime.ingress.rejections import as_they_came
from temporal.runtime.running import bind_inputs, bounded

MOST_VERDICTS = 1000
"""Further ones are counted, but not listed."""


def feed(replay: Replay, inputs: Any, most_steps: int) -> None:
    """Tables come first, and then always the source that is furthest behind. `most_steps` limits the lone rows."""
    bound = bind_inputs(replay.stream, inputs)
    feeders = [Feeder(replay, source, most_steps) for source in bound]
    pushes = {feeder: feeder.pushes(data) for feeder, data in zip(feeders, bound.values(), strict=True)}
    try:
        while pushes:
            feeder = min(pushes, key=Feeder.progress)
            if not next(pushes[feeder], False):
                del pushes[feeder]
                if pushes and replay.is_live:
                    feeder.end()
        replay.begin_step()
        try:
            replay.dispatcher.settle_types()
            replay.note_failures()
            for feeder in feeders:
                feeder.commit(feeder.ingress.prepare_advance(None))
        finally:
            replay.end_step("The input ends.")
    except TemporalError as error:
        replay.stop(error)
    for track in replay.log.tracks:
        replay.log.fit(track)


class Feeder:
    def __init__(self, replay: Replay, source: Source, most_steps: int) -> None:
        self._replay, self._source, self._most_steps = replay, source, most_steps
        self.ingress = replay.dispatcher.sources[source.name]
        self._chooser, self._count = RowChooser(replay.log.excerpt, source), 0
        self._may_be_chosen: Bools = np.zeros(0, np.bool_)  # by each row's number
        self._step_of: dict[int, int] = {}  # of each row that went in alone
        # A history's changes without ids cancel in any order, so they must come all at once.
        self._is_signed = source.kind == "changes" and source.id is None and not replay.is_live

    def progress(self) -> tuple[bool, int]:
        return not self._source.is_static, self.ingress.progress.watermark

    def pushes(self, data: Any) -> Iterator[bool]:
        """Makes one push each time that it is resumed."""
        replay = self._replay
        for chunk in [data] if self._is_signed else bounded(chunks(with_owned_items(data))):
            push, parts = self.ingress.prepare_types(chunk)
            self.commit(push)
            if self._is_signed and parts:
                parts = [Arrivals.concatenate([part for part in parts if isinstance(part, Arrivals)])]
            for part in parts:
                if isinstance(part, Arrivals):
                    yield from self._rows(part)
                else:
                    self._cti(part)
                    yield True
        if self._source.is_static:
            replay.begin_step()

    def end(self) -> None:
        push = self.ingress.prepare_advance(None)
        if self._source.is_static:
            self.commit(push)
            return
        self._replay.begin_step()
        try:
            self.commit(push)
        finally:
            self._replay.end_step(f"{self._source.name} ends.")

    def commit(self, push: Push) -> None:
        for arrivals, codes in push.verdicts:
            for code in np.unique(codes[codes > 0]).tolist():
                self._note_verdicts(push, arrivals.take(np.flatnonzero(codes == code)), code)
        self._replay.commit(self._source.name, push)

    def _cti(self, time: int) -> None:
        replay, excerpt = self._replay, self._replay.log.excerpt
        is_shown = excerpt.first < time <= excerpt.stop and len(replay.steps) <= self._most_steps
        if is_shown:
            replay.begin_step()
        try:
            self.commit(self._prepared(time))
        finally:
            if is_shown:
                shown = "the end of time" if time == INFINITY else self._clock.show(time)
                replay.end_step(f"{self._source.name}: a CTI at {shown}.")

    def _rows(self, arrivals: Arrivals) -> Iterator[bool]:
        replay, first, count = self._replay, 0, len(arrivals.rows)
        arrivals = attrs.evolve(arrivals, numbers=np.arange(self._count, self._count + count))
        chosen, may_be_chosen = self._chooser.choose(arrivals)
        self._may_be_chosen = grown(self._may_be_chosen, self._count + count, False)
        self._may_be_chosen[self._count : self._count + count] = may_be_chosen
        self._count += count
        replay.rows["read"] += count
        chosen_count = 0 if self._source.is_static else int(np.count_nonzero(chosen))
        replay.rows["chosen"] += chosen_count
        if self._source.is_static or self._is_signed:
            replay.rows["stepped"] += chosen_count  # no limit has kept them from steps of their own
            replay.note_batch(self._source.name, count)
            self.commit(self._prepared(arrivals))
            return
        for row in np.flatnonzero(chosen)[: self._most_steps].tolist():
            yield from self._batch(_part(arrivals, first, row))
            if replay.rows["stepped"] >= self._most_steps:
                first = row
                break
            replay.rows["stepped"] += 1
            self._alone(_part(arrivals, row, first := row + 1))
            yield True
        yield from self._batch(_part(arrivals, first, count))

    def _batch(self, arrivals: Arrivals) -> Iterator[bool]:
        """Goes in whole, except for the rows that are to be listed, and one that the source refuses."""
        if not (count := len(arrivals.rows)):
            return
        try:
            push = self._prepared(arrivals)
        except DataError:
            if count == 1:
                self._alone(arrivals)
            else:
                yield from self._batch(_part(arrivals, 0, count // 2))
                yield from self._batch(_part(arrivals, count // 2, count))
            return
        first, suspects = 0, self._suspects(push, arrivals)
        for row in suspects:
            self._together(_part(arrivals, first, row))
            self._alone(_part(arrivals, row, first := row + 1))
            yield True
        self._together(_part(arrivals, first, count), None if suspects else push)
        yield True

    def _suspects(self, push: Push, arrivals: Arrivals) -> list[int]:
        """Which of these rows are to be listed. One that `max_jump` holds back may be, later."""
        assert arrivals.numbers is not None
        judged = [each.numbers[codes > 0] for each, codes in push.verdicts if each.numbers is not None]
        judged += [push.held.numbers] if push.held and push.held.numbers is not None else []
        if not judged:
            return []
        numbers = np.unique(np.concatenate(judged))
        rows = numbers[self._may_be_chosen[numbers]] - arrivals.numbers[0]
        return list(rows[rows >= 0][: MOST_VERDICTS - len(self._replay.verdicts)].tolist())

    def _together(self, arrivals: Arrivals, push: Push | None = None) -> None:
        if count := len(arrivals.rows):
            self._replay.note_batch(self._source.name, count)
            self.commit(push or self._prepared(arrivals))

    def _alone(self, row: Arrivals) -> None:
        assert row.numbers is not None
        replay, number, note = self._replay, int(row.numbers[0]), ""
        replay.begin_step()
        self._step_of[number] = replay.log.step
        try:
            self.commit(push := self._prepared(row))
            is_held = push.held and push.held.numbers is not None and number in push.held.numbers
            note = ", held back by max_jump" if is_held else ""
        finally:
            table = as_they_came(self._source, row, np.zeros(1, np.int64), self._clock)
            replay.end_step(f"{self._source.name}, row {number + 1:,}{note}", table)

    def _note_verdicts(self, push: Push, arrivals: Arrivals, code: int) -> None:
        """Comes before the commit, while the source's CTI is the one that a lone row met."""
        assert arrivals.numbers is not None
        replay, source, progress, kind = self._replay, self._source, self.ingress.progress, verdicts.kind_of(code)
        chosen = np.flatnonzero(self._may_be_chosen[arrivals.numbers])
        replay.counts[kind] += len(arrivals.rows)
        replay.chosen_counts[kind] += len(chosen)
        for place in chosen[: MOST_VERDICTS - len(replay.verdicts)].tolist():
            row, number, cti = _part(arrivals, place, place + 1), int(arrivals.numbers[place]), progress.cti
            if push.own_ctis and source.progress_by in row.rows.payload:
                cti = int(np.max(push.own_ctis.known.of_rows(row.rows.payload, cti)))
            step = self._step_of.get(number, replay.log.step)
            is_cti_known = step == replay.log.step and cti != BEGINNING
            reason = verdicts.reason_for(code, row, source, self._clock, cti if is_cti_known else None, progress)
            table = as_they_came(source, row, np.zeros(1, np.int64), self._clock)
            replay.verdicts.append(
                verdicts.Verdict(source.name, number, step, kind, reason, table, verdicts.time_of(row))
            )
            replay.log.last_changed = max(replay.log.last_changed, step)

    def _prepared(self, part: Arrivals | int) -> Push:
        return self.ingress.prepare_decoded(part, self._replay.dispatcher.pushes)

    @property
    def _clock(self) -> Clock:
        return self.ingress.decoder.clock or Clock()


def _part(arrivals: Arrivals, first: int, stop: int) -> Arrivals:
    return arrivals if stop - first == len(arrivals.rows) else arrivals.take(np.arange(first, stop))
