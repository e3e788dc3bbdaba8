"""Notices new code in a function that must still retract what its old code gave.

A retraction goes through the function again, and would miss its event if the result differed. Only a digest of the
function's own bytecode is stored, so a change in what it calls, or under another version of Python, goes unnoticed.
"""

import hashlib
import inspect
import sys
from collections.abc import Iterator
from types import CodeType

from temporal.model.errors import SnapshotError
from temporal.operators.base import Saved
from temporal.query.modules import ModuleRef, stable_text
from temporal.query.nodes import Revisions, Transform
from temporal.query.uses import parts
from temporal.runtime.graph import Vertex, upstream_of
from temporal.runtime.jobs import Job
from temporal.runtime.standing import StandingEvents
from udm.annotations import main_method


def save_code(job: Job) -> Saved:
    functions = sorted({(name, digest) for _, name, digest in _functions(job)})
    return {"python": sys.implementation.cache_tag, "functions": functions}


def require_same_code(job: Job, query: Saved, standing: StandingEvents) -> None:
    """The last steps may change where their results are known, since those are then taken back as they were shown."""
    if job.output is None or (code := query.get("code", {})).get("python") != sys.implementation.cache_tag:
        return
    now, reissued = list(_functions(job)), [] if query.get("shown") is None else list(_last_steps(job.output))
    present = {(name, digest) for _, name, digest in now}
    changed = {name for name, digest in code["functions"] if (name, digest) not in present}
    for vertex, name, _ in now:
        if name in changed and vertex not in reissued and standing.lifetimes(vertex.inputs[0]) != []:
            raise SnapshotError(
                f"Query {job.query.name!r} has other code in the function {name!r}, which cannot retract what the old "
                "code gave. Keep the old function, give the new one another name, and restore with evolve=True."
            )


def _functions(job: Job) -> Iterator[tuple[Vertex, str, str]]:
    """Each function whose input can be retracted, with its name and its digest."""
    for vertex in upstream_of(job.output) if job.output else ():
        if isinstance(node := vertex.node, Transform) and node.input.traits(job.query.emit).revisions != Revisions.NONE:
            for reference in (part for part in parts(node) if isinstance(part, ModuleRef)):
                if code := getattr(inspect.unwrap(main_method(reference.module)), "__code__", None):
                    yield vertex, reference.name, hashlib.sha256(_text(code).encode()).hexdigest()[:16]


def _last_steps(vertex: Vertex) -> Iterator[Vertex]:
    for upstream in vertex.inputs:
        if upstream.operator and (upstream.operator.is_pure or upstream.operator.relays):
            yield upstream
            yield from _last_steps(upstream)


def _text(code: CodeType) -> str:
    constants = [_text(each) if isinstance(each, CodeType) else stable_text(each) for each in code.co_consts]
    return repr((code.co_code, code.co_names, constants))
