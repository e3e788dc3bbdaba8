"""The last operator of every query. It hides the planner's columns, and enforces the output mode."""

import numpy as np

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.difference import consolidated
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Operator, Saved
from temporal.operators.state.frontier import Frontier
from temporal.operators.state.unsettled import UnsettledEvents

EVENTS_AT_ONCE = 1 << 16


class Outlet(Operator):
    """Passes on each step's net changes, so that nothing is retracted only to be inserted again.

    An edit issues the unsettled results anew from the output's CTI on. Their later changes start at that `cut` too.
    """

    def __init__(self, upstream: Shape, *, is_net: bool) -> None:
        self.shape = upstream.visible
        self._names = self.shape.schema.names
        self._is_net = is_net and len(self._names) == len(upstream.schema)
        self._received: list[Batch] = []
        self.cut, self._has_cut_some = BEGINNING, False

    def receive(self, port: int, batch: Batch) -> Batch | None:
        self._has_cut_some |= self.cut != BEGINNING and batch.extent[0] < self.cut
        self._received.append(self.shown(batch))
        return None

    def shown(self, batch: Batch) -> Batch:
        """The changes as the query's reader sees them."""
        if list(batch.payload) != self._names:
            batch = batch.with_payload({name: batch.payload[name] for name in self._names})
        if self.cut == BEGINNING or batch.extent[0] >= self.cut:
            return batch
        start, end, was = (np.maximum(times, self.cut) for times in (batch.start, batch.end, batch.was))
        return Batch(start, end, None if batch.old_ends is None else was, batch.payload).where(end != was)

    def unsettled(self, results: Batch) -> Batch:
        """Of results that the least CTI has not settled, those that it would not have given as final."""
        return results

    def load_key_ctis(self, saved: Saved) -> None:
        """Before an edit's results are issued anew: takes over how far final results were given for each value."""
        Frontier().load(saved)

    def save(self) -> Saved:
        return {} if self.cut == BEGINNING else {"cut": self.cut}

    def load(self, saved: Saved) -> None:
        self.cut = saved.get("cut", BEGINNING)

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        received, is_net = self._take_received()
        return received if is_net else [consolidated(Batch.concatenate(received))], inputs[0]

    def _take_received(self) -> tuple[list[Batch], bool]:
        """This step's batches, and whether it is certain that none of their changes undoes another."""
        received, self._received = self._received, []
        is_net, self._has_cut_some = self._is_net and not self._has_cut_some, False
        return received, is_net or all(batch.old_ends is None for batch in received)


class Barrier(Outlet):
    """For final output over a plan that may retract: withholds each event until the CTI settles it."""

    def __init__(self, upstream: Shape, *, is_net: bool, ends_move: bool, column: str | None) -> None:
        super().__init__(upstream, is_net=is_net)
        self._withheld = UnsettledEvents(self.shape.schema, ends_move=ends_move, column=column)

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        (received, is_net), (progress,) = self._take_received(), inputs
        cti, final, frontier = progress.cti, [], self._withheld.frontier
        frontier.advance(progress)
        for changes in received:
            # An insert that is settled already need not be stored, unless a later change of this step may undo it.
            is_settled = self._withheld.last_change(changes) < frontier.of_rows(changes.payload, cti)
            is_final = (is_settled | (cti == INFINITY)) & is_net
            if changes.old_ends is not None:
                is_final &= changes.was == changes.start
            self._withheld.apply(changes.where(~is_final))
            final.append(Batch(changes.start, changes.new_ends, None, changes.payload).where(is_final))
        released = self._withheld.pop_settled(cti, EVENTS_AT_ONCE)
        self.busy = released is not None and len(released) >= EVENTS_AT_ONCE
        frontier.settle()
        if released is not None:
            final.insert(0, released)
        return final, progress.with_cti(min(cti, self._withheld.earliest_start))

    def unsettled(self, results: Batch) -> Batch:
        withheld = self._withheld
        return results.where(withheld.last_change(results) >= withheld.frontier.of_rows(results.payload, BEGINNING))

    def load_key_ctis(self, saved: Saved) -> None:
        self._withheld.frontier.load(saved)

    def withhold(self, results: list[Batch]) -> None:
        for batch in results:
            self._withheld.apply(batch)

    def state_size(self) -> tuple[int, int]:
        return len(self._withheld), self._withheld.nbytes

    def save(self) -> Saved:
        return super().save() | self._withheld.save()

    def load(self, saved: Saved) -> None:
        super().load(saved)
        if "times" in saved:
            self._withheld.load(saved)
