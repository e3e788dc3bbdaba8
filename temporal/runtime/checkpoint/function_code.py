"""DriverWarnings new code in a function that must still retract what its old code gave.

A retraction goes through the function again, and would miss its event if the result differed. A new version
says that it does. Otherwise only a digest of the function's own bytecode tells, so a change in what it calls, or under
another version of Python, goes unnoticed.
"""

import hashlib
import inspect
import sys
from collections.abc import Iterator, Mapping
from types import CodeType

from temporal.model.errors import SnapshotError
from temporal.operators.base import Saved
from temporal.query.binary import Join
from temporal.query.edits import upgraded
from temporal.query.modules import ModuleRef, stable_text
from temporal.query.nodes import Revisions, ToEdges, Transform
from temporal.query.patterns import Match, Previous
from temporal.query.sequences import Scan, Top
from temporal.query.slices import Slices
from temporal.query.terms import UserFunction
from temporal.query.uses import parts
from temporal.query.window_node import Window
from temporal.runtime.graph import Vertex, upstream_of
from temporal.runtime.jobs import Job
from temporal.runtime.standing import StandingEvents
from udm.annotations import result_method

_KEEP_RESULTS = (Window, Slices, Match, Previous, ToEdges, Top, Scan)
"""These retract what they have stored, and call no function for that."""


def save_code(job: Job) -> Saved:
    functions = sorted({(name, digest) for _, name, digest in _functions(job)})
    return {"python": sys.implementation.cache_tag, "functions": functions}


def require_same_code(job: Job, query: Saved, standing: StandingEvents) -> None:
    """The last steps may change where their results are known, since those are then taken back as they were shown."""
    if job.output is None or (code := query.get("code", {})).get("python") != sys.implementation.cache_tag:
        return
    now, reissued = list(_functions(job)), _reissued(job.output, query)
    present = {(name, digest) for _, name, digest in now}
    changed = {name for name, digest in code["functions"] if (name, digest) not in present}
    changed -= _upgraded(job, query).keys()
    for vertex, name, _ in now:
        if name in changed and vertex not in reissued and standing.lifetimes(vertex.inputs[0]) != []:
            raise SnapshotError(
                f"Query {job.query.name!r} has other code in the function {name!r}, which cannot retract what the old "
                "code gave. Register the new code as a new version, and keep the old one registered."
            )


def require_same_versions(job: Job, query: Saved, standing: StandingEvents) -> None:
    """Only filters and formulas keep a function's earlier version for the events that it has served."""
    if job.output is not None and (upgrades := _upgraded(job, query)):
        reissued = _reissued(job.output, query)
        vertices = [each for each in upstream_of(job.output) if not isinstance(each.node, Transform)]
        require_settled(job, [each for each in vertices if each not in reissued], upgrades, standing)


def require_settled(job: Job, vertices: list[Vertex], upgrades: Mapping[str, str], standing: StandingEvents) -> None:
    """Refuses new versions of the functions that these vertices would call again to retract an earlier event."""
    for vertex in (each for each in vertices if each.node and not isinstance(each.node, _KEEP_RESULTS)):
        for name in sorted(upgrades.keys() & {each.name for each in functions_in(vertex.node)}):
            if any(standing.lifetimes(each) != [] for each in vertex.inputs):
                mend = "Keep both registered" if isinstance(vertex.node, Transform) else "Run the old version"
                raise SnapshotError(
                    f"Query {job.query.name!r} has another version of the function {name!r}{upgrades[name]}, which "
                    f"cannot retract what the old one gave in: {vertex.label}. {mend} until the CTI has "
                    "passed the events that can still change, or give the query a new name."
                )


def functions_in(node: object) -> list[ModuleRef]:
    return [part.function for part in parts(node) if isinstance(part, UserFunction)]


def _upgraded(job: Job, query: Saved) -> dict[str, str]:
    was, now = (
        {"modules": [module for each in side for module in each["modules"]]}
        for side in (query.get("operators", ()), job.description)
    )
    return upgraded(was, now)


def _functions(job: Job) -> Iterator[tuple[Vertex, str, str]]:
    """Each function whose input can be retracted, with its name and its digest."""
    for vertex in upstream_of(job.output) if job.output else ():
        if isinstance(node := vertex.node, Transform) and node.input.traits(job.query.emit).revisions != Revisions.NONE:
            for reference in (part for part in parts(node) if isinstance(part, ModuleRef)):
                if code := getattr(inspect.unwrap(result_method(reference.module)), "__code__", None):
                    yield vertex, reference.name, hashlib.sha256(_text(code).encode()).hexdigest()[:16]


def _reissued(output: Vertex, query: Saved) -> set[Vertex]:
    """The vertices whose results no operator has stored, and that are known as they were shown."""
    vertices = [] if query.get("shown") is None else upstream_of(output)[1:]
    return {*vertices} - {each for vertex in vertices if _stores(vertex) for each in upstream_of(vertex)}


def _stores(vertex: Vertex) -> bool:
    if isinstance(vertex.node, Join):
        return not vertex.node.right.is_static
    return bool(vertex.operator and not (vertex.operator.is_pure or vertex.operator.relays))


def _text(code: CodeType) -> str:
    constants = [_text(each) if isinstance(each, CodeType) else stable_text(each) for each in code.co_consts]
    return repr((code.co_code, code.co_names, constants))
