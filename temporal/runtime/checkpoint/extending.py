"""Finds what a new query can share with a saved one, so that it need not start late.

saved   source -- window -- where
new     source -- window -- select              the same but for the last steps: it goes on from the same state
new     source -- window -- window -- ...       builds on a window: only what follows that starts late
"""

from collections.abc import Iterator

from temporal.model.time import Clock
from temporal.operators.base import Saved
from temporal.query import windows
from temporal.query.description import written_operators
from temporal.query.edits import Comparison
from temporal.query.nodes import Node, Source, ToEdges, Transform
from temporal.query.window_node import Window
from temporal.runtime.gaps import Missed
from temporal.runtime.jobs import Job
from temporal.runtime.late_start import last_partial_end


def extensions(
    job: Job, query: Saved, states: list[Saved], clock: Clock
) -> Iterator[tuple[Comparison, dict[int, Missed]]]:
    """The ways to share, best first. Where the job builds on a window, that one's place has what it has given."""
    if "columns" not in query or query["backlog"] or query["settings"]["emit"] != job.query.emit:
        return
    if query["shown"] is not None and (whole := Comparison(query["operators"], job.description)).can_share:
        yield whole, {}
    if job.query.emit != "final" or query["missed"]:  # new operators would get retractions of what they never saw
        return
    for node, place in reversed(written_operators(job.resolved).items()):
        if isinstance(node, Window) and _gives_whole_spans(node) and _can_start_late_beside(job.resolved, node):
            for old, operator in enumerate(query["operators"]):
                if (part := Comparison(query["operators"][: old + 1], job.description[: place + 1])).can_share:
                    given = [states[each["state"]] for each in operator["parts"] if each["role"] == "own"]
                    if operator["operator"] == "window" and len(given) == 1:
                        yield part, {place: _given_so_far(node, given[0], clock)}


def _gives_whole_spans(window: Window) -> bool:
    """Whether each result is final once the input's CTI reaches its window's end, and not before."""
    is_timed = isinstance(window.spec, windows.Hopping | windows.Calendar | windows.Session)
    return is_timed and window.stamping in ("window", "end") and window.expire is None and not window.time_sensitive


def _can_start_late_beside(plan: Node, window: Window) -> bool:
    """Whether the rest of the plan can run with older queries: it needs no retained edges, and sees no retractions."""
    inside, waiting = set(window.walk()), [plan]
    while waiting:
        if (node := waiting.pop()) == window:
            continue
        if node.retracts if isinstance(node, Source) else node in inside and not isinstance(node, Transform):
            return False
        if isinstance(node, ToEdges) and window not in set(node.walk()):
            return False
        waiting += node.inputs
    return True


def _given_so_far(window: Window, saved: Saved, clock: Clock) -> Missed:
    promised, cti = saved["state"]["promised"], saved["state"]["progress"][0]
    if not saved["counts"][1]:
        return Missed()
    is_fixed = window.stamping == "window" and not isinstance(window.spec, windows.Session)
    end = last_partial_end(window, promised, clock) if is_fixed else None
    return Missed(cti, cti) if end is None else Missed(promised, max(end, promised))
