"""A shortcut that stands before a general window operator, which is idle until it is handed the state."""

from temporal.model.batch import Batch, Progress
from temporal.model.difference import consolidated
from temporal.operators.base import Operator, Saved, load_batch, save_batch
from temporal.operators.windows.operator import WindowOperator


class Front(Operator):
    def __init__(self, general: WindowOperator) -> None:
        self.shape, self._general = general.shape, general
        self._is_open = self.gives_net_changes = True
        self._unsaid: list[Batch] = []

    def check(self, batches: list[Batch], progress: Progress) -> None:
        self._general.check(batches, progress)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        if not (self._is_open and self._take(batch)):
            self._close()
            self._general.receive(port, batch)
        return None

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        if self._is_open and (outcome := self._step(inputs[0])) is not None:
            return outcome
        self._close()
        output, progress = self._general.advance(*inputs)
        if self._unsaid:
            output, self._unsaid = [consolidated(Batch.concatenate([*self._unsaid, *output]))], []
        self.busy = self._general.busy
        return output, progress

    def state_size(self) -> tuple[int, int]:
        return self._own_size() if self._is_open else self._general.state_size()

    def save(self) -> Saved:
        self._close()
        return self._general.save() | {"unsaid": list(map(save_batch, self._unsaid))}

    def load(self, saved: Saved) -> None:
        self._is_open, self._unsaid = False, list(map(load_batch, saved["unsaid"]))
        self._general.load(saved)

    def _close(self) -> None:
        if self._is_open:
            self._is_open, self._unsaid = False, self._hand_over()

    def _take(self, events: Batch) -> bool:
        """False if it has not taken them, and must hand over."""
        raise NotImplementedError

    def _step(self, progress: Progress) -> tuple[list[Batch], Progress] | None:
        """None if it has changed nothing, and must hand over."""
        raise NotImplementedError

    def _hand_over(self) -> list[Batch]:
        """Returns the changes that take back what the general operator will say again."""
        raise NotImplementedError

    def _own_size(self) -> tuple[int, int]:
        raise NotImplementedError
