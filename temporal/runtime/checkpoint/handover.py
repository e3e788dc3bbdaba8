"""Hands a query's output over from its old plan to the edited one, so that it stays a valid stream.

    shown, not final    [2 ............ open)  a=1         the output's CTI is 6
    taken back          [2 ... 6)              a=1
    issued anew                [6 ..... open)  a=1, b=2

Final output has shown no such results. There the barrier's rows are replaced.
"""

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.columns import columns_of
from temporal.model.difference import consolidated, difference
from temporal.model.errors import QueryError, SnapshotError
from temporal.model.time import BEGINNING
from temporal.operators.base import Saved, load_batch, save_batch, saved_ints
from temporal.operators.spans.transform import TransformOperator
from temporal.query.edits import beneath
from temporal.query.nodes import Transform
from temporal.query.steps import Step
from temporal.runtime.barrier import Barrier, Outlet
from temporal.runtime.checkpoint.operator_states import steps_above
from temporal.runtime.jobs import Job
from temporal.runtime.standing import StandingEvents


def save_shown(job: Job, standing: StandingEvents) -> list[Saved] | None:
    """The results that can still change, as they were shown. The code that made them may be gone by the restore."""
    try:
        results = _unsettled_results(job, standing)
    except Exception:  # a function that fails now stops its query at the next change, and must not stop a snapshot
        return None
    return None if results is None else list(map(save_batch, results))


class Handover:
    """`query` is the saved one. The job has its operators, loaded but for the output's, and the saved mailbox."""

    def __init__(self, job: Job, query: Saved, output: Saved, standing: StandingEvents) -> None:
        assert job.output is not None
        assert isinstance(job.output.operator, Outlet)
        self._job, self._query, self._standing, self._output = job, query, standing, output
        self._outlet, self._shape = job.output.operator, job.output.shape
        self._before = Shape(query["columns"].schema, self._shape.clock)
        self._outlet.cut = output.get("cut", BEGINNING)

    def reissue(self, *, must_cut: bool) -> None:
        """Takes back what was shown or withheld, and issues the edited query's results in its place."""
        if self._query["shown"] is not None:
            self._outlet.load_key_ctis(self._output)
        mailbox, has_same_columns = self._job.mailbox, self._before.schema == self._shape.schema
        mailbox.shape, now = self._before, _unsettled_results(self._job, self._standing)
        if self._query["shown"] is None:
            return self._carry_on()
        if now is None:
            raise SnapshotError("its unsettled results cannot be worked out again")
        shown, anew = _joined(list(map(load_batch, self._query["shown"])), self._before), _joined(now, self._shape)
        if has_same_columns and not must_cut and not len(difference(shown, anew)) and self._is_alike(shown):
            return self._carry_on()
        self._outlet.cut = cut = mailbox.cti
        anew = self._outlet.shown(anew)
        if self._job.query.emit == "final":
            rest = self._withheld_beside(shown)
            later = self._through_added_steps(rest)
            self._put([rest] if later is None else [], [anew] if later is None else [later, anew])
            return None
        end = np.maximum(shown.start, cut)
        taken_back = Batch(shown.start, end, shown.end, shown.payload).where(end < shown.end)
        if has_same_columns:
            return self._put([], [consolidated(Batch.concatenate([taken_back, anew]))])
        return self._put([taken_back], [anew])

    def begin(self) -> None:
        """For a new query that extends the saved one: it has shown nothing, and promised nothing."""
        self._outlet.cut, self._job.mailbox.shape = BEGINNING, self._shape
        if (now := _unsettled_results(self._job, self._standing)) is None:
            raise SnapshotError("its unsettled results cannot be worked out again")
        rest = self._withheld_beside(_joined(list(map(load_batch, self._query["shown"])), self._before))
        self._put([], [*filter(None, [self._through_added_steps(rest)]), *now])

    def begin_empty(self) -> None:
        """For a new query whose last operators are new too."""
        self._outlet.cut = BEGINNING

    def _carry_on(self) -> None:
        mailbox = self._job.mailbox
        if self._before.schema != self._shape.schema:
            if self._job.query.emit != "final" and self._before.schema.names != self._shape.schema.names:
                raise SnapshotError(
                    "its columns change, and the results that it has shown cannot be taken back, since a source "
                    "without id= keeps no payloads. Make the edit when the CTI has passed those events"
                )
            mailbox.change_columns(self._shape)
        mailbox.shape = self._shape
        self._outlet.load(self._output)

    def _is_alike(self, shown: Batch) -> bool:
        """Whether the barrier's other rows can stay as they are."""
        return self._job.query.emit != "final" or not (self._added_steps() and len(self._withheld_beside(shown)))

    def _put(self, in_old_columns: list[Batch], in_new_columns: list[Batch]) -> None:
        mailbox = self._job.mailbox
        mailbox.put(list(filter(len, in_old_columns)), Progress())
        if mailbox.shape.schema != self._shape.schema:
            mailbox.change_columns(self._shape)
        mailbox.shape = self._shape
        if isinstance(self._outlet, Barrier):
            self._outlet.withhold(in_new_columns)
        else:
            mailbox.put(list(filter(len, in_new_columns)), Progress())

    def _withheld_beside(self, shown: Batch) -> Batch:
        """The barrier's rows that no operator will change. It could not tell those from the others."""
        if "times" not in self._output or not len(times := self._output["times"]):
            return Batch.empty(self._before.schema)
        payload = columns_of(self._output["payload"])
        withheld = Batch(saved_ints(times, "start"), saved_ints(times, "end"), None, payload)
        return difference(shown, withheld).added()

    def _added_steps(self) -> tuple[Step, ...] | None:
        """The steps that follow the saved query, or None if the edit did more than add some at its end."""
        was, now = self._query["operators"], self._job.description
        old, new = (
            [(each[n]["options"], each[n]["modules"]) for n in beneath(each, len(each) - 1)[1]] for each in (was, now)
        )
        return steps_above(self._job.resolved)[1][len(old) :] if new[: len(old)] == old else None

    def _through_added_steps(self, rows: Batch) -> Batch | None:
        """Rows of the saved query as the edited one gives them, if they follow from those."""
        if (steps := self._added_steps()) is None or not len(rows):
            return None
        try:
            operator = TransformOperator(Transform(self._job.resolved, steps), self._before)
            return (operator.receive(0, rows) or Batch.empty(self._shape.schema)).recast(self._shape.schema)
        except (QueryError, pa.ArrowException):  # they read a column that is new
            return None


def _unsettled_results(job: Job, standing: StandingEvents) -> list[Batch] | None:
    assert job.output is not None
    assert isinstance(job.output.operator, Outlet)
    events, outlet = standing.of(job.output.inputs[0]).events, job.output.operator
    return None if events is None else list(filter(len, map(outlet.unsettled, map(outlet.shown, events))))


def _joined(batches: list[Batch], shape: Shape) -> Batch:
    return Batch.concatenate(batches or [Batch.empty(shape.schema)])
