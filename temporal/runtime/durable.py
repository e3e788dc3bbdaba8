"""The engine of a service, which must get past bad rows, and past one query's bad code.

A query whose step has failed has lost its state, so the host goes back to its last snapshot and pauses that query
there. While the others go on, each snapshot carries the paused one's state over, with the input that it has missed.

    snapshot 1: a, b        b fails; restore 1 with b paused        snapshot 2: a, and b as in 1 with its backlog
"""

import copy
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from temporal.model.time import BEGINNING
from temporal.operators.base import Saved, load_batch
from temporal.query.declarations import declared_by
from temporal.query.uses import Use
from temporal.runtime.checkpoint.operator_states import state_references
from temporal.runtime.engine import Engine
from temporal.runtime.jobs import Job
from temporal.runtime.query import Query


class DurableEngine(Engine):
    """A row that an expression fails on goes to `on_reject`. Every query has a name."""

    _sets_failures_aside = True

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._carried: dict[str, tuple[Saved, dict[int, Saved], int | None] | None] = {}
        """For each query that was paused at a restore: its entry, the states that it refers to, and its graph."""

    def pause(self, query: Query) -> None:
        """Call this before any input and before `restore`."""
        (job,) = (job for job in self._dispatcher.jobs if job.query is query)
        self._dispatcher.pause(job)

    def push_history(self, source: str, data: Any, before: Any) -> None:
        """Takes the changes before a time, in any order and over any number of calls. Time does not move."""
        with self._lock:
            self._dispatcher.dispatch(
                source, self._source(source).prepare_history(data, self._dispatcher.pushes, before)
            )

    def end_history(self, source: str, time: Any) -> None:
        """A CTI, before which later pushes' changes are passed over: the history has had them, so they are not late."""
        with self._lock:
            self._dispatcher.dispatch(source, self._source(source).prepare_end_of_history(time))

    @property
    def backlog_bytes(self) -> int:
        """Of the input that the paused queries have missed."""
        return sum(job.missed_bytes for job in self._paused())

    def _saved(self) -> Saved:
        saved = super()._saved()
        for name, source in saved["sources"].items():
            source["untyped"] = self._unread_text(name, source)
        entries, saved["queries"] = saved["queries"], []
        for entry in entries:
            if entry["name"] not in self._carried:
                saved["queries"].append(entry)
            elif carried := self._carried[entry["name"]]:
                saved["queries"].append(_filed(saved, *carried) | {"backlog": entry["backlog"]})
        return saved

    def _load(self, saved: Saved, version: int, evolve: bool, tables: Mapping[str, Any] | None) -> None:
        dispatcher, paused = self._dispatcher, self._paused()
        for name, source in saved["sources"].items() if version > 1 else ():
            source["retyped"] = sorted({*source.get("untyped", ())} - {*self._unread_text(name, source)})
        entries = {entry["name"]: entry for entry in saved["queries"]}
        for job in paused:
            self._carried[job.query.name] = None  # one that is new to the snapshot stays so
            if entry := entries.pop(job.query.name, None):
                since = None if entry["graph"] is None else saved["graphs"][entry["graph"]]
                states = {each["state"] for each in state_references(entry["operators"])}
                self._carried[job.query.name] = entry, {number: saved["states"][number] for number in states}, since
                job.since = entry["since"]
                for name, batch in entry["backlog"]:
                    job.put_off(name, [load_batch(batch)])
        dispatcher.jobs = [job for job in dispatcher.jobs if not job.is_paused]
        super()._load(saved | {"queries": list(entries.values())}, version, evolve, tables)
        dispatcher.jobs += paused
        for job in [job for job in dispatcher.jobs if job.graph is None and job.backlog]:
            name = job.backlog[0][0]  # it was paused before it had operators, and no push may follow to make them
            dispatcher.dispatch(name, dispatcher.sources[name].prepare_horizon(BEGINNING))

    def _unread_text(self, name: str, saved: Saved) -> list[str]:
        """A feed leaves a column as text while no query reads it. Once one does, it takes the type of its values."""
        readers = [job.resolved for job in self._dispatcher.jobs if name in job.sources]
        if not readers or saved["schema"] is None:
            return []
        declared, texts = declared_by(*readers)[name], (f.name for f in saved["schema"].schema if f.type == pa.string())
        return [column for column in texts if declared.use_of(column) is Use.UNREAD]

    def _paused(self) -> list[Job]:
        return [job for job in self._dispatcher.jobs if job.is_paused]


def _filed(saved: Saved, entry: Saved, states: Mapping[int, Saved], since: int | None) -> Saved:
    """Adds a query's states to another snapshot, in a graph of their own, and returns its entry there."""
    if since is None:
        return entry
    numbers = {old: new for new, old in enumerate(states, len(saved["states"]))}
    saved["states"] += states.values()
    saved["graphs"].append(since)
    for each in state_references(operators := copy.deepcopy(entry["operators"])):
        each["state"] = numbers[each["state"]]
    return entry | {"operators": operators, "graph": len(saved["graphs"]) - 1}
