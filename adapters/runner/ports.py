"""What the runner asks of a feed and of a sink."""

import abc
import enum
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa

from adapters.files.blocks import Unreadable
from temporal import hosting

Position: TypeAlias = dict[str, Any]
"""Plain JSON, stored in checkpoints."""

PARTITION = hosting.PARTITION


class Until(enum.Enum):
    STOPPED = "stopped"
    IDLE = "idle"
    END = "end"


class PartitionStates(NamedTuple):
    present: tuple[int, ...]
    backlogged: frozenset[int]
    """Those that may have rows yet to come in, and so are not idle however far behind they are."""


class Delivery(NamedTuple):
    """What one `poll` gives. One without records says that the feed's position or its partitions have changed."""

    rows: pa.Table | None
    unreadable: list[Unreadable]
    history_until: Any = None
    """Says that the rows are of a history before this time, in any order. Without rows, that the history is over."""
    partitions: PartitionStates | None = None
    """How they stand before these rows."""


class Feed(abc.ABC):
    """A source of rows that can go on from any position that it has reported."""

    partitions: list[int] | None = None
    idle: Any = None
    can_go_back = True
    """Whether it can be opened again at an earlier position."""

    @abc.abstractmethod
    def open(self, position: Position | None, source: hosting.Declaration) -> None: ...

    @abc.abstractmethod
    def poll(self, until: Until) -> Delivery | None:
        """The next rows, a bounded number, or None if there are none at the moment."""

    @abc.abstractmethod
    def position(self) -> Position:
        """The place in the feed just after all that `poll` has given."""

    @property
    def is_caught_up(self) -> bool:
        """Whether a `poll` that gave nothing means that there is nothing."""
        return True

    @property
    def is_silent(self) -> bool:
        """Whether nothing is known or feared to be unread, even beyond where a bounded run ends."""
        return self.is_caught_up

    def lag(self) -> dict[str, int]:
        """How much is not read yet, in the feed's own units, such as "bytes". It waits for no server."""
        return {}

    def acknowledge(self, position: Position) -> None:  # noqa: B027
        """Called once a checkpoint with this position is safe."""

    def close(self) -> None:  # noqa: B027 (most feeds hold nothing)
        pass


class Staged(NamedTuple):
    """Output that a checkpoint holds, so that it can be published again after a crash."""

    position: Position
    data: bytes = b""


class Sink(abc.ABC):
    """Where a runner writes results, such as a `FileSink`.

    It takes output in two phases: `stage` puts it into a checkpoint, and `publish` follows once that is safe.
    """

    @abc.abstractmethod
    def open(self, staged: Staged | None, emit: str) -> None:
        """Takes up after the last checkpoint, and publishes what a crash may have left unpublished of it."""

    @abc.abstractmethod
    def stage(self, changes: pa.Table | None) -> Staged:
        """`changes` is laid out like `Changes.table`. What the sink could never take must be refused here."""

    @abc.abstractmethod
    def publish(self, staged: Staged) -> None: ...

    def close(self) -> None:  # noqa: B027
        pass
