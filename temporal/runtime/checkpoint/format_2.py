"""What a snapshot holds of an engine.

Each query lists its operators as they were written. Each of those has its description and its `parts`, which refer to
entries of `states` by number, so that what several queries share is there once.
"""

from collections.abc import Iterable, Mapping

from temporal.model.errors import SnapshotError
from temporal.model.time import Clock
from temporal.operators.base import Saved, save_batch
from temporal.query.description import describe, text_of, written_operators
from temporal.query.nodes import Keyed, Node, Transform
from temporal.query.steps import Where
from temporal.query.window_node import Window
from temporal.query.windows import Hopping, altered, fixed_lengths
from temporal.runtime.checkpoint.function_code import save_code
from temporal.runtime.checkpoint.handover import save_shown
from temporal.runtime.checkpoint.operator_states import save_operators, save_vertex
from temporal.runtime.dispatch import Dispatcher
from temporal.runtime.jobs import Job
from temporal.runtime.standing import StandingEvents


def save(dispatcher: Dispatcher) -> Saved:
    numbers = {vertex: n for n, vertex in enumerate(v for graph in dispatcher.graphs for v in graph.vertices)}
    return {
        "optimize": dispatcher.planner.optimize,
        "pushes": dispatcher.pushes,
        "graphs": [graph.since for graph in dispatcher.graphs],
        "sources": {
            name: {"source": describe(each.source), **each.save()} for name, each in dispatcher.sources.items()
        },
        "retained": dispatcher.retained.save(),
        "states": [save_vertex(vertex) for vertex in numbers],
        "queries": [
            {
                "name": job.query.name if job.is_named else None,
                "settings": settings(job),
                "operators": save_operators(job, numbers),
                "local_units": [spec.local_unit for spec in hopping_windows(job)],
                "since": job.since,
                "missed": job.missed,
                "open_edges": job.open_edges,
                "graph": dispatcher.graphs.index(job.graph) if job.graph else None,
                "backlog": [[name, save_batch(batch)] for name, batch in job.backlog],
                "unread": job.mailbox.save(),
                **_for_edits(job, dispatcher),
            }
            for job in dispatcher.jobs
        ],
    }


def settings(job: Job) -> dict[str, object]:
    return {"emit": job.query.emit, "current": job.mailbox.present is not None}


def _for_edits(job: Job, dispatcher: Dispatcher) -> Saved:
    if job.graph is None:
        return {}
    before_state = {each for node in job.prepared.walk() if isinstance(node, Keyed) for each in node.walk()}
    behind = filters_among(node for node in job.prepared.walk() if node not in before_state)
    return {
        "columns": job.mailbox.shape.schema.empty_table(),
        "shown": save_shown(job, StandingEvents(job, dispatcher.sources, dispatcher.planner)),
        "code": save_code(job),
        "ctis": {name: dispatcher.sources[name].progress.cti for name in job.sources},
        "shared": list(job.shared.items()),
        "tables": {name: dispatcher.retained.version(name) for name, each in job.sources.items() if each.is_static},
        "pinned": sorted(job.pinned),
        "ahead": sorted(filters_among(job.resolved.walk()) - behind - job.pinned),
    }


def filters_among(nodes: Iterable[Node]) -> set[str]:
    steps = (step for node in nodes if isinstance(node, Transform) for step in node.steps)
    return {text_of(step.condition) for step in steps if isinstance(step, Where)}


def hopping_windows(job: Job) -> list[Hopping]:
    return [node.spec for node in job.resolved.walk() if isinstance(node, Window) and isinstance(node.spec, Hopping)]


def require_same_days(job: Job, query: Saved, places: Mapping[int, int], clock: Clock) -> None:
    """A window has one description whether it is spelt "1d" or "24h", although the two can cut time differently.

    `places` has the place in the saved query of each operator that goes on from there.
    """
    hopping = (n for n, each in enumerate(query["operators"]) if _is_hopping(each))
    units = dict(zip(hopping, query["local_units"], strict=True))
    for node, place in written_operators(job.resolved).items():
        if place not in places or not (isinstance(node, Window) and isinstance(spec := node.spec, Hopping)):
            continue
        unit, fixed = units[places[place]], altered(spec, local_unit=None)
        if unit != spec.local_unit and (unit or fixed_lengths(spec, clock) != fixed_lengths(fixed, clock)):
            stored = "local days or weeks" if unit else f"fixed lengths from the epoch. Spell it {fixed} to carry on"
            raise SnapshotError(f"Query {job.query.name!r} has the window {spec}, but its stored state has {stored}.")


def _is_hopping(operator: Saved) -> bool:
    return bool(operator["operator"] == "window" and operator["options"]["spec"].startswith("hopping("))
