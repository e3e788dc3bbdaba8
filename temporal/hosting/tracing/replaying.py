"""Runs the parts of a query side by side over all its input, as `evaluate` or `run` would, and numbers the steps."""

from collections import Counter
from typing import get_args

import attrs
import pyarrow as pa

import udm
from temporal.hosting.tracing.excerpts import Excerpt
from temporal.hosting.tracing.lineage import Lineage
from temporal.hosting.tracing.tracks import Track, TrackLog
from temporal.hosting.tracing.verdicts import Verdict
from temporal.model.errors import QueryError, require_choice
from temporal.query import optimizer
from temporal.query.per_key import first, key_columns
from temporal.query.stream import Stream, plan_of
from temporal.runtime.ingress.demand import Demand
from temporal.runtime.ingress.push import Push
from temporal.runtime.jobs import Job
from temporal.runtime.planner import Planner
from temporal.runtime.query import Query
from temporal.runtime.running import HistoryEngine, OneQueryEngine
from temporal.typing import Emit


@attrs.frozen
class Step:
    words: str
    row: pa.Table | None = None
    """The row that arrived, if one came alone."""


class Replay:
    """The engine and the record of one trace. `portions.feed` drives it."""

    def __init__(
        self, stream: Stream, emit: Emit, repository: udm.Repository | None, excerpt: Excerpt, *, is_live: bool
    ) -> None:
        require_choice("emit", emit, get_args(Emit))
        self.stream, self.is_live, self.log = stream, is_live, TrackLog(excerpt)
        self._engine = (OneQueryEngine if is_live else HistoryEngine)(repository=repository)
        self.dispatcher, self._repository = self._engine._dispatcher, repository
        plan = optimizer.resolve(plan_of(stream), repository)
        self._demands = Demand.of_plan(plan, Planner(optimize=False).prepare(plan, emit))
        self.lineage = Lineage(plan, emit, self.dispatcher)
        self._running: dict[Track, Query] = {}
        self._result: Track | None = None
        self.steps = [Step("Nothing has arrived yet.")]
        self._batched = Counter[str]()  # each source's rows that have gone in since the last step
        self.rows = Counter[str]()
        """How many were "read", how many of those were "chosen" by the excerpt, and how many of those "stepped"."""
        self.verdicts: list[Verdict] = []
        self.counts, self.chosen_counts = Counter[str](), Counter[str]()
        """Of each kind of verdict: in all the input, and in the excerpt."""
        self.error: Exception | None = None
        """What stopped the query, at the last step."""

    def watch(self, stream: Stream, emit: Emit, *, is_result: bool = False) -> Track:
        """Starts a part of the query, which may be a table. Only a failure of the result ends the replay."""
        plan = plan_of(stream)
        plan = plan if plan.is_static else optimizer.resolve(plan, self._repository)
        query = Query(str(plan), emit, self._engine._lock, self._engine._stop, current=False)
        query._mailbox = track = Track(self.log, first(key_columns(plan).output))
        # Rows that come one by one must cause no warning of a stall, and a panel must make no column matter.
        job = Job(query, plan, self.dispatcher.planner.prepare(plan, emit), None, False, silent_pushes=None)
        job.demands = self._demands
        self.dispatcher.start(job)
        self.log.tracks.append(track)
        self._running[track], self._result = query, track if is_result else self._result
        return track

    def commit(self, source: str, push: Push) -> None:
        """Raises what stops the result."""
        push.rejected = []  # the record has them, so they need no warning
        self.dispatcher.dispatch(source, push)
        for track, query in self._running.items():
            # Wider types come in a push without rows, and give each query a new mailbox.
            track.shape, query._mailbox = query._mailbox.shape, track
        self.lineage.note_push(self.log.step, source, push)
        self.log.excerpt.take_clock(push.decoder)
        self.note_failures()

    def note_failures(self) -> None:
        for track in [track for track, query in self._running.items() if query.error]:
            track.error, track.failed_at = self._running.pop(track).error, self.log.step
        if self._result is not None and self._result.error:
            raise self._result.error

    def note_batch(self, source: str, count: int) -> None:
        self._batched[source] += count

    def begin_step(self) -> None:
        """The batches since the last step get one of their own, if they changed anything that is shown."""
        if self._batched and self.log.last_changed == self.log.step:
            self.end_batches()

    def end_batches(self) -> None:
        sizes = " and ".join(f"{count_of_rows(count)} of {source}" for source, count in self._batched.items())
        self._batched.clear()
        self.end_step(f"{sizes} in one step." if sizes else "The input is read.")

    def end_step(self, words: str, row: pa.Table | None = None) -> None:
        if self._batched:
            words = f"({count_of_rows(self._batched.total())} passed over) {words}"
            self._batched.clear()
        self.steps.append(Step(words, row))
        self.log.step += 1

    def stop(self, error: Exception) -> None:
        """Keeps a failure of the data or a module. A mistake in the query, or input that gave no row, is raised."""
        if isinstance(error, QueryError) or not (self.rows["read"] or isinstance(error, udm.ModuleError)):
            raise error
        self.error = error
        if self._batched or len(self.steps) == 1:
            self.end_batches()


def count_of_rows(count: int) -> str:
    return f"{count:,} row{'s' * (count != 1)}"
