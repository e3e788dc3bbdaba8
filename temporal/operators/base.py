"""The one interface that every operator has."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.columns import columns_of
from temporal.model.compiled import Ints
from temporal.operators.failures import piecewise

Saved: TypeAlias = dict[str, Any]
"""State as plain data: nested dicts of Arrow tables, bytes, and what JSON holds."""


class Standing(NamedTuple):
    """The events of a stream that can still be retracted, or None if they are unknown, and its progress."""

    events: list[Batch] | None
    progress: Progress


class Operator:
    """In each step an operator receives its inputs' batches, and then their progress."""

    shape: Shape
    """The types of its output."""

    is_pure = False
    """Whether `receive` and `advance` keep no state, so that the engine may try a push out on it."""

    keeps_input = True
    """Whether its state or its output may refer to the memory of a batch that it has received, once the step is over.

    If so, the engine hands it a copy of each batch that may still be the caller's memory.
    """

    gives_net_changes = False
    """Whether no change of one step undoes another of that step."""

    busy = False
    """Whether the last `advance` left work for the next, to keep its output small."""

    serves_late_starters = False
    """Whether a query that starts late may share it although it keeps state."""

    relays = False
    """Whether it keeps state, and yet `standing` needs the standing events of its inputs."""

    def connect(self, inputs: Sequence["Operator | None"]) -> None:
        """Called as it joins a running plan, with the operators that feed it."""

    def disconnect(self) -> None:
        """Called when no query needs it any more."""

    def check(self, batches: list[Batch], progress: Progress) -> None:
        """Raises `LimitError`, without changing anything, if this step would be too large to take."""

    def receive(self, port: int, batch: Batch) -> Batch | None:
        raise NotImplementedError

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        """A CTI of `INFINITY` is the end of time."""
        return [], inputs[0]

    def standing(self, *inputs: Standing) -> list[Batch] | None:
        """The events that it has given and may still retract, perhaps with settled ones. None if it cannot tell.

        It is asked between steps, and changes nothing.
        """
        if not self.is_pure or any(each.events is None for each in inputs):
            return None
        return [
            out for port, each in enumerate(inputs) for batch in each.events or () for out in self.given(port, batch)
        ]

    def given(self, port: int, batch: Batch) -> list[Batch]:
        """What `receive` returns. A pure operator leaves out the rows that it fails on, if those are set aside."""
        receive = functools.partial(self.receive, port)
        return list(filter(None, piecewise(receive, batch) if self.is_pure else [receive(batch)]))

    def kept_columns(self, port: int) -> Sequence[str] | None:
        """The columns of an input that its state and its output depend on, if not all."""
        return None

    def state_size(self) -> tuple[int, int]:
        """The rows held, and the bytes allocated for them."""
        return 0, 0

    def stats(self) -> dict[str, object]:
        """Figures of its own, for `Engine.stats`."""
        return {}

    def save(self) -> Saved:
        return {}

    def load(self, saved: Saved) -> None:
        """Before its first step it may take several states with different keys, also those of final output."""


def saved_ints(table: pa.Table | pa.RecordBatch, name: str) -> Ints:
    return np.array(table[name], np.int64)


def save_batch(batch: Batch) -> Saved:
    times = pa.table({"start": batch.start, "end": batch.end, "was": batch.was})
    return {"times": times, "payload": pa.table(batch.payload)}


def load_batch(saved: Saved) -> Batch:
    start, end, was = (saved_ints(saved["times"], name) for name in ("start", "end", "was"))
    return Batch(start, end, None if (was == start).all() else was, columns_of(saved["payload"]))
