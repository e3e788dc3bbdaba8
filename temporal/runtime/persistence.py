"""What a snapshot holds of an engine, and how it is matched to the queries of another."""

import copy

from temporal.model.errors import QueryError, SnapshotError
from temporal.model.time import Clock
from temporal.operators.base import Saved, load_batch, save_batch
from temporal.operators.spans.numbering import RowNumbering
from temporal.query.explain import fingerprints
from temporal.query.window_node import Window
from temporal.query.windows import Hopping, altered, fixed_lengths
from temporal.runtime.dispatch import Dispatcher
from temporal.runtime.graph import Graph, Vertex, upstream_of
from temporal.runtime.ingress.source import Ingress
from temporal.runtime.jobs import Job
from temporal.runtime.late_start import Missed
from temporal.runtime.query import Mailbox


def save(dispatcher: Dispatcher) -> Saved:
    numbers = {vertex: n for n, vertex in enumerate(v for graph in dispatcher.graphs for v in graph.vertices)}
    return {
        "optimize": dispatcher.planner.optimize,
        "pushes": dispatcher.pushes,
        "graphs": [graph.since for graph in dispatcher.graphs],
        "sources": [{"source": _identity(each), **each.save()} for each in dispatcher.sources.values()],
        "retained": dispatcher.retained.save(),
        "operators": [_save_vertex(vertex) for vertex in numbers],
        "queries": [
            {
                "name": job.query.name if job.is_named else None,
                "fingerprint": job.fingerprint,
                "local_units": [spec.local_unit for spec in _hopping_windows(job)],
                "since": job.since,
                "missed": job.missed,
                "open_edges": job.open_edges,
                "graph": dispatcher.graphs.index(job.graph) if job.graph else None,
                "operators": [numbers[vertex] for vertex in upstream_of(job.output)] if job.output else [],
                "backlog": [[name, save_batch(batch)] for name, batch in job.backlog],
                "unread": job.mailbox.save(),
            }
            for job in dispatcher.jobs
        ],
    }


def restore(dispatcher: Dispatcher, saved: Saved) -> None:
    """Builds everything anew and swaps it in last, so that a refusal leaves the engine as it was."""
    if saved["optimize"] != dispatcher.planner.optimize:
        raise SnapshotError(f"The snapshot was taken with optimize={saved['optimize']}. Restore it with the same.")
    matches = _match(dispatcher.jobs, saved["queries"])
    sources = {name: dispatcher.new_ingress(each.source) for name, each in dispatcher.sources.items()}
    saved_sources = {each["source"]: each for each in saved["sources"]}
    for ingress in sources.values():
        if _identity(ingress) in saved_sources:
            ingress.load(saved_sources[_identity(ingress)])
    retained = dispatcher.retained.restored(saved.get("retained", {}), sources)

    graphs = [Graph(dispatcher.planner, since) for since in saved["graphs"]]
    loaded: set[Vertex] = set()
    jobs = []
    # New queries come last, so that they find the slices that they can share.
    for job, state in sorted(matches, key=lambda match: match[1] is None):
        job, mailbox = copy.copy(job), Mailbox(keeps_present=job.mailbox.present is not None)
        job.graph, job.output, job.stall_watches = None, None, []
        if state:
            job.since, job.missed = state["since"], {name: Missed(*each) for name, each in state["missed"].items()}
            job.open_edges = state.get("open_edges")
        else:
            try:
                job.begin_after(saved["pushes"], sources, retained)
            except QueryError as error:
                raise SnapshotError(str(error)) from None
        shapes = {name: shape for name in job.sources if (shape := sources[name].decoder.shape)}
        if len(shapes) == len(job.sources) and (state["graph"] is not None if state else not job.awaits_table(sources)):
            clock = dispatcher.planner.check(job.resolved, shapes, job.query.emit).clock
            if state:
                _require_same_days(job, state.get("local_units"), clock)
            graph = graphs[state["graph"]] if state else job.graph_among(graphs, shapes)
            if graph is None:
                graphs.append(graph := Graph(dispatcher.planner, job.since))
            job.join(graph, shapes)
        if state:
            job.backlog = [(name, load_batch(batch)) for name, batch in state["backlog"]]
            mailbox.load(state["unread"])
            _load_vertices(job, [saved["operators"][number] for number in state["operators"]], loaded)
        mailbox.shape = job.mailbox.shape
        jobs.append((job, mailbox))

    for job, mailbox in jobs:
        job.query._mailbox = mailbox
    dispatcher.sources, dispatcher.pushes, dispatcher.retained = sources, saved["pushes"], retained
    dispatcher.jobs, dispatcher.graphs = [job for job, _ in jobs], [graph for graph in graphs if graph.vertices]
    dispatcher.catch_up(dispatcher.jobs)


def _identity(ingress: Ingress) -> str:
    return fingerprints(ingress.source)[ingress.source]


def _match(jobs: list[Job], states: list[Saved]) -> list[tuple[Job, Saved | None]]:
    """Named queries are found by name, and may be new or left out. The others must all be there."""
    named = {state["name"]: state for state in states if state["name"] is not None}
    unnamed = [state for state in states if state["name"] is None]
    mend = "Start the same queries as before, or give a new one a new name."
    matches = []
    for job in jobs:
        if job.is_named:
            state = named.get(job.query.name)
            is_changed = state is not None and state["fingerprint"] != job.fingerprint
        else:
            place = next((n for n, each in enumerate(unnamed) if each["fingerprint"] == job.fingerprint), None)
            state, is_changed = None if place is None else unnamed.pop(place), place is None
        if is_changed:
            raise SnapshotError(
                f"Query {job.query.name!r} is not the one in the snapshot: its plan, a module's "
                f"parameters, its output mode or current= has changed. {mend}"
            )
        matches.append((job, state))
    if unnamed:
        raise SnapshotError(f"The snapshot has {len(unnamed)} more unnamed queries than this engine. {mend}")
    return matches


def _hopping_windows(job: Job) -> list[Hopping]:
    return [node.spec for node in job.resolved.walk() if isinstance(node, Window) and isinstance(node.spec, Hopping)]


def _require_same_days(job: Job, saved_units: list[str | None] | None, clock: Clock) -> None:
    """A window has one digest whether it is spelt "1d" or "24h", although the two can cut time differently."""
    for number, spec in enumerate(_hopping_windows(job)):
        unit, fixed = saved_units and saved_units[number], altered(spec, local_unit=None)
        if unit != spec.local_unit and (unit or fixed_lengths(spec, clock) != fixed_lengths(fixed, clock)):
            stored = "local days or weeks" if unit else f"fixed lengths from the epoch. Spell it {fixed} to carry on"
            raise SnapshotError(f"Query {job.query.name!r} has the window {spec}, but its stored state has {stored}.")


def _save_vertex(vertex: Vertex) -> Saved:
    return {
        "identity": vertex.identity,
        "counts": [vertex.events_in, vertex.events_out, vertex.retractions, vertex.deletions],
        "state": vertex.operator.save() if vertex.operator else None,
    }


def _load_vertices(job: Job, states: list[Saved], loaded: set[Vertex]) -> None:
    vertices = upstream_of(job.output) if job.output else []
    by_identity = {(state["identity"], "next_number" in (state["state"] or ())): state for state in states}
    for vertex in reversed(vertices):  # slices before their readers
        state = by_identity.get((vertex.identity, isinstance(vertex.operator, RowNumbering)))
        if state is None and vertex.operator and not vertex.operator.is_pure:
            raise SnapshotError(
                f"Query {job.query.name!r} is planned differently: a module declares something else now."
            )
        if state and vertex not in loaded:
            loaded.add(vertex)
            vertex.events_in, vertex.events_out, vertex.retractions, vertex.deletions = state["counts"]
            if vertex.operator:
                vertex.operator.load(state["state"])
