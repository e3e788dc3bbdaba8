"""Opens a snapshot of any format in an engine."""

from collections.abc import Mapping
from typing import Any

from temporal.model.errors import QueryError, SnapshotError, TemporalError
from temporal.operators.base import Saved
from temporal.query.nodes import Node
from temporal.runtime.checkpoint import container, format_1
from temporal.runtime.checkpoint.edited_sources import RestoredSources
from temporal.runtime.checkpoint.filing import file_nodes
from temporal.runtime.checkpoint.format_1_edits import as_stored, before_upgrades
from temporal.runtime.checkpoint.format_2 import hopping_windows, require_same_days, save, settings
from temporal.runtime.checkpoint.function_code import require_settled
from temporal.runtime.checkpoint.operator_states import planned_differently
from temporal.runtime.checkpoint.restoring import Restoration, detached
from temporal.runtime.dispatch import Dispatcher
from temporal.runtime.graph import upstream_of
from temporal.runtime.jobs import Job
from temporal.runtime.late_start import last_partial_end
from temporal.runtime.standing import StandingEvents


def restore(dispatcher: Dispatcher, saved: Saved, version: int, tables: Mapping[str, Any], *, evolve: bool) -> None:
    if saved["optimize"] != dispatcher.planner.optimize:
        raise SnapshotError(f"The snapshot was taken with optimize={saved['optimize']}. Restore it with the same.")
    Restoration(
        dispatcher, _upgraded(dispatcher, saved, tables) if version == 1 else saved, tables, evolve=evolve
    ).commit()


def _upgraded(dispatcher: Dispatcher, saved: Saved, tables: Mapping[str, Any]) -> Saved:
    """A snapshot of format 1 in format 2. What an edit needs is learnt from the stored queries, once they run again."""
    stored: dict[Job, Node] = {}
    unserved: dict[str, str] = {}
    for job in dispatcher.jobs:
        name = job.query.name if job.is_named else None
        if queries := [each for each in saved["queries"] if each["name"] == name]:
            stored[job] = as_stored(job.resolved, [each["fingerprint"] for each in queries])
            stored[job], gone = before_upgrades(stored[job], queries)
            unserved |= gone
    if not (tables or unserved) and all(plan == job.resolved for job, plan in stored.items()):
        return _from_format_1(dispatcher, saved)
    earlier = Dispatcher(dispatcher.planner, None, whole_history=False, retains=True)
    for job, plan in stored.items():
        prepared = dispatcher.planner.prepare(plan, job.query.emit)
        try:
            earlier.start(Job(detached(job).query, plan, prepared, None, job.is_named))
        except QueryError as error:
            raise SnapshotError(
                f"Query {job.query.name!r} is not the one in the snapshot. {format_1.RUN_FIRST}"
            ) from error
    Restoration(earlier, _from_format_1(earlier, saved), {}, evolve=False).commit()
    for failure in filter(None, (job.query.error for job in earlier.jobs)):
        raise failure
    for job in earlier.jobs:
        standing = StandingEvents(job, earlier.sources, earlier.planner)
        require_settled(job, upstream_of(job.output) if job.output else [], unserved, standing)
    upgraded = save(earlier)
    upgraded["sources"] = (
        format_1.sources(saved, [each.source for each in dispatcher.sources.values()]) | upgraded["sources"]
    )
    return container.decode(container.encode(upgraded))[1]


def _from_format_1(dispatcher: Dispatcher, saved: Saved) -> Saved:
    """Hands the translation what only operators can tell: the types within each plan, and where windows end."""
    saved = saved | {"sources": format_1.sources(saved, [each.source for each in dispatcher.sources.values()])}
    sources = RestoredSources(dispatcher, saved | {"retained": {}}, (), {}, evolve=False).by_name
    translation = format_1.Translation(saved, last_partial_end)
    for job in dispatcher.jobs:
        name, emit, current = job.query.name, job.query.emit, job.mailbox.present is not None
        if query := translation.claim(name, job.resolved, emit, is_named=job.is_named, current=current):
            query |= {"settings": settings(job), "local_units": [None] * len(hopping_windows(job))}
            if query["graph"] is not None:
                shapes = {name: shape for name in job.sources if (shape := sources[name].decoder.shape)}
                places = {place: place for place in range(len(job.description))}
                require_same_days(job, query, places, dispatcher.planner.check(job.resolved, shapes, emit).clock)
                nodes = file_nodes(job.resolved, job.prepared, None)[1]
                try:
                    translation.file(query, job.prepared, nodes, dispatcher.planner.shapes(job.prepared, shapes, emit))
                except TemporalError:
                    raise
                except (KeyError, ValueError) as error:
                    raise planned_differently(job, "it was stored with other operators") from error
    return translation.result()
