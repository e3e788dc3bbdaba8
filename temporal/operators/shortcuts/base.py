"""What a shortcut past a table of slices offers."""

from typing import NamedTuple

from temporal.model.batch import Batch
from temporal.operators.base import Saved


class Remains(NamedTuple):
    """Its state, as the general operator takes it."""

    slices: Saved | None = None
    """As `SliceTable.save` gives them."""
    events: Batch | None = None


class Shortcut:
    """It serves a table's only reader, and uses the table's slots while that is empty."""

    def take(self, events: Batch) -> bool:
        """False if it has not taken them, and must hand over."""
        raise NotImplementedError

    def advance(self, cti: int) -> bool:
        """Gives the reader the windows that are now final. False if it has given none, and must hand over."""
        raise NotImplementedError

    def remains(self) -> Remains:
        raise NotImplementedError

    def state_size(self) -> tuple[int, int]:
        raise NotImplementedError
