"""Keeps the earlier versions of some steps, or of a join's table, for the events that they served.

What follows has stored an event as that version made it, or not at all, and its retraction must match:

    version 1   where(v > 0)    insert a (v=1)                       delete a, which goes through version 1
    version 2   where(v > 5)                     edit   insert b

Each version lists the events that it has served and that can still change, except the first, which ran before anything
was listed. That one gets the retractions that no other knows. A version is dropped once its events are settled.
"""

from collections.abc import Callable, Sequence

import attrs
import numpy as np

from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import Ints
from temporal.model.difference import consolidated, row_hashes
from temporal.model.interner import ABSENT, pair_up
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.base import Operator, Saved, Standing
from temporal.operators.state.unsettled import UnsettledEvents


@attrs.define(eq=False)
class Version:
    operator: Operator
    events: UnsettledEvents | None
    recipe: Saved = attrs.field(factory=dict)
    """What an earlier version is built from."""
    until: int = BEGINNING
    open_events: int = 0
    """Without a list: its events are settled once none is open and the CTI has passed `until`."""


class Versions(Operator):
    relays = True

    def __init__(self, current: Operator, upstream: Shape, *, ends_move: bool) -> None:
        self.shape, self._schema, self._ends_move = current.shape, upstream.schema, ends_move
        self.current, self._current_events = current, self._listed(None)
        self._versions = [Version(current, self._current_events)]  # newest first

    def receive(self, port: int, batch: Batch) -> Batch | None:
        given = self.current.given(port, batch) if port or len(self._versions) == 1 else self._routed(batch)
        return Batch.concatenate(given) if given else None

    def _routed(self, batch: Batch) -> list[Batch]:
        # Inserts go first, since a batch may retract an event that it inserts.
        inserts, rest = batch.where(batch.was == batch.start), consolidated(batch.where(batch.was != batch.start))
        self._current_events.apply(inserts)
        given = self.current.given(0, inserts) if len(inserts) else []
        for version in self._versions:
            if version.events is None:
                own = rest
                self._follow(version, own)
            else:
                is_own = version.events.remove(rest.removed())
                own, rest = rest.where(is_own), rest.where(~is_own)
                version.events.apply(own.added())
            given += version.operator.given(0, own) if len(own) else []
        return given

    def advance(self, *inputs: Progress) -> tuple[list[Batch], Progress]:
        steps, cti = [version.operator.advance(*inputs) for version in self._versions], inputs[0].cti
        for version in self._versions:
            if version.events is not None:
                version.events.pop_settled(cti)
        self._versions[1:] = [each for each in self._versions[1:] if _may_change(each, cti)]
        return [batch for batches, _ in steps for batch in batches], steps[0][1]

    def standing(self, *inputs: Standing) -> list[Batch] | None:
        (events, progress), *others = inputs
        if len(self._versions) == 1:
            return self.current.standing(*inputs)
        rest, found = Batch.concatenate(events or [Batch.empty(self._schema)]), []
        for version in self._versions:
            own = rest
            if version.events is not None:
                is_own = pair_up(_names(rest), _names(version.events.all())) != ABSENT
                own, rest = rest.where(is_own), rest.where(~is_own)
            served = None if events is None else [own] if len(own) else []
            if (given := version.operator.standing(Standing(served, progress), *others)) is None:
                return None
            found += given
        return found

    def kept_columns(self, port: int) -> Sequence[str] | None:
        return self.current.kept_columns(port)

    def state_size(self) -> tuple[int, int]:
        sizes = [each.operator.state_size() for each in self._versions]
        sizes += [(len(each.events), each.events.nbytes) for each in self._versions if each.events is not None]
        return sum(rows for rows, _ in sizes), sum(size for _, size in sizes)

    def save(self) -> Saved:
        """Without earlier versions, this is the state of a plain operator."""
        versions = [
            {
                "state": each.operator.save(),
                "events": None if each.events is None else each.events.save(),
                "recipe": each.recipe,
                "unlisted": [each.until, each.open_events],
            }
            for each in self._versions
        ]
        return {"versions": versions} if len(versions) > 1 else self.current.save()

    def revive(
        self, saved: Saved, build: Callable[[Saved], Operator], unsettled: Callable[[], list[Batch] | None]
    ) -> None:
        """Loads it. `unsettled` gives the input's events, which bound the life of a first version that is new."""
        current, *earlier = saved["versions"]
        if current["events"]:
            self._current_events.load(current["events"])
        if current["state"]:
            self.current.load(current["state"])
        for state in earlier:
            version = Version(self.current, state["events"] and self._listed(state["events"]), state["recipe"])
            if state["unlisted"]:
                version.until, version.open_events = state["unlisted"]
            elif (events := unsettled()) is None:
                version.until = INFINITY
            else:
                for batch in events:
                    self._follow(version, batch)
            if _may_change(version, BEGINNING + 1):  # else what it is built from need not exist any more
                version.operator = build(version.recipe)
                if state["state"]:
                    version.operator.load(state["state"])
                self._versions.append(version)

    def _listed(self, saved: Saved | None) -> UnsettledEvents:
        events = UnsettledEvents(self._schema, ends_move=self._ends_move)
        if saved:
            events.load(saved)
        return events

    def _follow(self, version: Version, changes: Batch) -> None:
        last = changes.end if self._ends_move else changes.start
        version.until = int(last.max(where=last != INFINITY, initial=version.until))
        if self._ends_move:
            version.open_events += int(np.count_nonzero(last == INFINITY) - np.count_nonzero(changes.was == INFINITY))


def _may_change(version: Version, cti: int) -> bool:
    if version.events is not None:
        return len(version.events) > 0
    return cti != INFINITY and (version.open_events > 0 or cti <= version.until)


def _names(events: Batch) -> tuple[Ints, ...]:
    return events.start, events.end, row_hashes(events)
