"""A sender that turns random moves into a feed: disordered, corrected, and sometimes late or wrong.

A move is relative to what was sent before it, so any sublist of moves is a feed too, and Hypothesis can
shrink freely.
"""

from copy import copy
from dataclasses import replace
from typing import NamedTuple

from tests.oracle import OPEN, Cancel, Cti, Insert, RefusedError, Retract
from tests.oracle.per_key import ingress_of
from tests.properties.scenarios import Advance, Push

RETRACTIONS = ("close", "shorten", "extend", "reopen", "delete", "end_at_cti", "stray")


class Move(NamedTuple):
    action: str
    # How far the sender's clock goes on, and how far behind it this move is.
    step: int
    lag: int
    length: int | None
    # Which earlier event it refers to, counted back from the newest.
    pick: int
    payload: dict
    then: str


class Sender:
    def __init__(self, name, kind, source, origin):
        self.name, self.kind, self.source = name, kind, source
        self.now = origin
        self.has_ids = source.policy.id is not None
        self.takes_changes = kind in ("changes", "corrections", "remembered")
        self.batch = []
        # What the sender believes to be live. It never hears of lateness, so it may be wrong.
        self.sent = ()
        self.ingress = ingress_of(source.policy)
        self.checkpoint = (self.sent, copy(self.ingress))

    def play(self, move):
        """Returns the steps that this move completes."""
        self.now += move.step
        if move.action == "advance" or (move.action == "cti" and not self.takes_changes):
            steps = [*self.flush(), Advance(self.name, self.now - move.lag)]
            self.ingress.take(Cti(self.now - move.lag))
            return steps + self.flush()
        item = self._item(move)
        if item is None:
            return []
        self.batch.append(item)
        try:
            self.ingress.take(self.source.as_change(item))
        except RefusedError:
            self.sent, self.ingress = self.checkpoint
            return self.flush()
        return []

    def flush(self):
        batch, self.batch = self.batch, []
        self.checkpoint = (self.sent, copy(self.ingress))
        return [Push(self.name, batch)] if batch else []

    def _item(self, move):
        if move.action == "cti":
            return Cti(self.now - move.lag)
        if move.action in RETRACTIONS and self.takes_changes and self.sent:
            return self._retraction(move)
        if self.kind.endswith("upserts"):
            return self._upsert(move)
        insert = self._insert(move)
        if self.takes_changes:
            return insert
        times = {"t": insert.start, "u": insert.end} if self.kind == "intervals" else {"t": insert.start}
        return times | insert.payload

    def _upsert(self, move):
        if move.action in ("delete", "stray"):
            return {"id": move.pick, "site": "ab"[move.step % 2], "gone": True}
        insert = self._insert(move._replace(action="twin") if move.action in RETRACTIONS else move)
        times = {"t": insert.start} | ({"u": insert.end} if self.kind == "lasting upserts" else {})
        return times | insert.payload | {"site": "ab"[move.step % 2]}

    def _insert(self, move):
        start = self.now - move.lag
        payload = move.payload | ({"id": move.pick} if self.has_ids else {})
        if move.action == "invalid":
            return Insert(None, start, payload) if move.pick % 2 else Insert(start, start - move.pick, payload)
        insert = Insert(start, None if move.length is None else start + move.length, payload)
        if move.action == "duplicate" and self.sent:
            insert = self._picked(move)
        elif move.action == "twin" and self.sent:
            insert = self._picked(move)
            insert = replace(insert, end=None if move.length is None else insert.start + move.length)
        if self.has_ids:
            self.sent = tuple(event for event in self.sent if event.payload["id"] != insert.payload["id"])
        self.sent += (replace(insert),)
        return insert

    def _retraction(self, move):
        event = self._picked(move)
        new_end = self._new_end(event, move)
        retraction = Retract(event.start, event.end, new_end, event.payload)
        if move.action == "stray":
            retraction = replace(retraction, payload=event.payload | {"id" if self.has_ids else "v": 99})
        if new_end == event.end or self.ingress.is_ambiguous(retraction):
            return None
        if move.action != "stray":
            remains = () if new_end == event.start else (replace(event, end=new_end),)
            self.sent = tuple(other for other in self.sent if other is not event) + remains
        if self.has_ids and move.action in ("delete", "stray") and move.step % 2:
            return Cancel({"id": retraction.payload["id"]})
        if self.has_ids and move.lag % 2:
            return Retract(None, None, new_end, {"id": retraction.payload["id"]})
        return retraction

    def _picked(self, move):
        return self.sent[-1 - move.pick % len(self.sent)]

    def _new_end(self, event, move):
        end = self.now if event.end is None else event.end
        new_end = {
            "close": self.now - move.lag + 1,
            "shorten": end - 1 - move.lag,
            "extend": end + 1 + move.lag,
            "reopen": OPEN,
            "end_at_cti": self.ingress.cti,
        }.get(move.action, event.start)
        return None if new_end == OPEN else max(new_end, event.start)
