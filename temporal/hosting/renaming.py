"""Tells a query that was renamed from one that is new."""

from collections.abc import Collection, Mapping

import udm
from temporal.model.errors import SnapshotError
from temporal.query import optimizer
from temporal.query.description import describe, differences
from temporal.query.stream import Stream, plan_of
from temporal.runtime.checkpoint import container
from temporal.runtime.engine import Engine
from temporal.typing import Emit


def former_names(
    streams: Mapping[str, Stream],
    emit: Mapping[str, Emit],
    saved: Collection[str],
    snapshot: bytes,
    repository: udm.Repository | None,
) -> dict[str, str]:
    """For each query that has only been renamed, as the first is when a second joins it, its name in the snapshot."""
    found: dict[str, str] = {}
    for former in (name for name in saved if name not in streams):
        new = (name for name in streams if name not in saved and name not in found)
        if name := next((n for n in new if _is_saved_as(former, streams[n], emit[n], snapshot, repository)), None):
            found[name] = former
    return found


def _is_saved_as(name: str, stream: Stream, emit: Emit, snapshot: bytes, repository: udm.Repository | None) -> bool:
    version, saved = container.decode(snapshot)
    if version > 1:
        description = describe(optimizer.resolve(plan_of(stream), repository))
        entries = (each for each in saved["queries"] if (each["name"], each["settings"]["emit"]) == (name, emit))
        return any(not any(differences(each["operators"], description)) for each in entries)
    engine = Engine(repository=repository)  # format 1 has only a digest, which a restore compares
    engine.start(stream, emit, name=name)
    try:
        engine.restore(snapshot)
    except SnapshotError:
        return False
    return True
