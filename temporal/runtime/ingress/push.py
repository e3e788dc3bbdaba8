"""What a source prepares before it commits, and the options by which that moves its time."""

from collections.abc import Callable
from typing import NamedTuple

import attrs

from temporal.model.batch import Batch, Progress
from temporal.model.compiled import Bytes, Ints
from temporal.model.time import BEGINNING, Clock
from temporal.query.nodes import Source
from temporal.runtime.ingress.arrivals import Arrivals
from temporal.runtime.ingress.decoder import Decoder
from temporal.runtime.ingress.live_events import LiveEvents
from temporal.runtime.ingress.own_ctis import OwnCtis
from temporal.runtime.ingress.partitions import Partitions
from temporal.runtime.ingress.rejections import Rejected
from temporal.runtime.ingress.screening import (
    NO_LATENESS,
)
from temporal.runtime.ingress.strays import Front, Plausibility

NO_COUNTS = dict.fromkeys(("events_in", "events_out", "retractions", "rejected", "late", "invalid", "adjusted"), 0)


class ProgressOptions(NamedTuple):
    """The options that move a source's time on, in ticks. One that does not apply is `NO_LATENESS`."""

    lateness: int = NO_LATENESS
    idle: int = NO_LATENESS
    max_jump: int = NO_LATENESS
    plausibility: Plausibility | None = None

    @classmethod
    def of(cls, source: Source, clock: Clock | None, *, whole_history: bool) -> "ProgressOptions":
        if clock is None:
            return cls()
        options = {"lateness": source.lateness, "idle": source.idle, "max_jump": source.max_jump}
        lateness, idle, max_jump = (
            NO_LATENESS if duration is None else clock.ticks(duration, f"the {option} of source {source.name!r}")
            for option, duration in options.items()
        )
        if whole_history:
            return cls()
        return cls(lateness, idle, max_jump, Plausibility.of(clock, lateness) if source.max_jump is None else None)


@attrs.define(eq=False)
class Push:
    """A prepared push: its accepted changes, and the source as it would be afterwards."""

    decoder: Decoder
    progress: Progress
    greatest_start: int
    batches: list[Batch] = attrs.field(factory=list)
    born: list[Ints | None] = attrs.field(factory=list)
    withdrawn: list[Batch] = attrs.field(factory=list)
    rejected: list[Rejected] = attrs.field(factory=list)
    verdicts: list[tuple[Arrivals, Bytes]] = attrs.field(factory=list)
    """Rows with a verdict for each, where not all were plain."""
    counts: dict[str, int] = attrs.field(factory=NO_COUNTS.copy)
    commits: list[Callable[[], None]] = attrs.field(factory=list)
    live: LiveEvents | None = None
    partitions: Partitions | None = None
    own_ctis: OwnCtis | None = None
    held: Arrivals | None = None
    """The rows that `max_jump` holds back."""
    front: Front = attrs.field(factory=Front)
    strays: list[str] = attrs.field(factory=list)
    """For each run of rows that were implausibly far ahead, the first."""
    history_ends: int = BEGINNING
    """The time at which a history gives way to a live feed."""
    is_history: bool = False

    @property
    def announced(self) -> Progress:
        """What the queries are told of its progress."""
        return self.own_ctis.announced(self.progress) if self.own_ctis else self.progress

    def batches_since(self, push: int) -> list[Batch]:
        """Without the retractions of events that came before this push, which a late starter never saw."""
        if not push:
            return self.batches
        batches = [
            b if born is None else b.where(born >= push) for b, born in zip(self.batches, self.born, strict=True)
        ]
        return [batch for batch in batches if len(batch)]
