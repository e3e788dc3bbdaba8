"""Right and full joins: an inner or a left join, and the pieces of right events that no pair covers.

left       [1 ..... 6)
right           [4 ...... 9)
full       [1 . 4)[4 6)[6 9)        the left alone, the pair, the right alone
"""

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.operators.base import Saved, Standing
from temporal.operators.joins.join import JoinOperator
from temporal.operators.sequences.coverage import Coverage, with_origin
from temporal.query.binary import Join
from temporal.query.per_key import first, key_columns


class OuterJoinOperator(JoinOperator):
    def __init__(self, node: Join, left: Shape, right: Shape, emit: str) -> None:
        super().__init__(node, left, right, emit)
        nothing = Batch.empty(self._layout.stored[1])
        self._no_rights = with_origin(nothing, nothing.start)
        key_column = self._layout.stand_ins.get(first(key_columns(node).output) or "")
        self._unmatched = Coverage(columns.schema_of(self._no_rights.payload), "outside", key_column)
        self._right_covers: list[Batch] = []

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        rights = [with_origin(b.with_payload(self._layout.side(1, b.payload)), b.start) for b in self._received[1]]
        output, progress = super().advance(*inputs)
        covers, self._right_covers = self._right_covers, []
        if rights or covers:
            changes = (Batch.concatenate([self._no_rights, *each]) for each in (covers, rights))
            output.append(self._padded(self._unmatched.update(*changes)))
        self._unmatched.forget_before(self._progress(inputs[0], inputs[1], self._pairing.right_cti))
        return output, progress

    def standing(self, *inputs: Standing) -> list[Batch] | None:
        found = super().standing(*inputs)
        return None if found is None else [*found, self._padded(self._unmatched.standing())]

    def state_size(self) -> tuple[int, int]:
        (rows, size), (more_rows, more_size) = super().state_size(), self._unmatched.state_size()
        return rows + more_rows, size + more_size

    def save(self) -> Saved:
        return super().save() | {"right coverage": self._unmatched.save()}

    def load(self, saved: Saved) -> None:
        super().load(saved)
        self._unmatched.load(saved["right coverage"])

    def _output_cti(self, left: int, right: int) -> int:
        return min(super()._output_cti(left, right), self._pairing.right_cti(left, right))

    def _give_pairs(self, port: int, own: Batch, partners: Batch) -> None:
        super()._give_pairs(port, own, partners)
        self._right_covers.append(self._cover(1, port, own, partners))
