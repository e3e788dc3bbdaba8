"""Pairs the queries of an engine with those of a snapshot, and refuses the edits that their descriptions rule out."""

from temporal.model.errors import SnapshotError
from temporal.operators.base import Saved
from temporal.query.description import changes
from temporal.query.edits import Comparison
from temporal.runtime.checkpoint import format_1
from temporal.runtime.checkpoint.format_2 import settings
from temporal.runtime.jobs import Job


def described(operators: list[Saved]) -> list[Saved]:
    return [{name: value for name, value in each.items() if name != "parts"} for each in operators]


def matched(jobs: list[Job], queries: list[Saved], *, evolve: bool) -> dict[Job, Saved | None]:
    """Pairs queries with saved ones. Named queries may be new or left out; the others must all be there."""

    def refused(job: Job, query: Saved) -> list[str]:
        return [*changes(query["settings"], settings(job)), *Comparison(query["operators"], job.description).refused]

    def is_same(job: Job, query: Saved) -> bool:
        return query["settings"] == settings(job) and described(query["operators"]) == job.description

    named = {query["name"]: query for query in queries if query["name"] is not None}
    unnamed = [query for query in queries if query["name"] is None]
    matches = {job: named.get(job.query.name) for job in jobs if job.is_named}
    for fits in (is_same, lambda job, query: not refused(job, query)):
        for job in (each for each in jobs if each not in matches):
            if (place := next((n for n, each in enumerate(unnamed) if fits(job, each)), None)) is not None:
                matches[job] = unnamed.pop(place)
    for job in jobs:
        query = matches.get(job, unnamed[0] if unnamed else None)  # one that has no match is compared with the next
        found = refused(job, query) if query else []
        if found or job not in matches:
            why = "; ".join(found) or "it has no more unnamed queries"
            raise SnapshotError(f"Query {job.query.name!r} is not the one in the snapshot: {why}. {format_1.MEND}")
        if query and not evolve and (mixing := Comparison(query["operators"], job.description).mixing):
            raise needs_evolve(job, mixing)
    if unnamed:
        raise SnapshotError(f"The snapshot has {len(unnamed)} more unnamed queries than this engine. {format_1.MEND}")
    return {job: matches[job] for job in sorted(jobs, key=lambda job: matches[job] is None)}


def needs_evolve(job: Job, differences: list[str]) -> SnapshotError:
    return SnapshotError(
        f"Query {job.query.name!r} is not the one in the snapshot: {'; '.join(differences)}. That would mix old with "
        "new. Pass evolve=True to carry on from the stored state all the same, or give the query a new name."
    )
