"""Tells a query that was renamed from one that is new."""

from collections.abc import Collection, Mapping
from typing import Any

import temporal as tp


def former_names(
    streams: Mapping[str, tp.Stream], emit: Mapping[str, str], saved: Collection[str], snapshot: bytes, **options: Any
) -> dict[str, str]:
    """For each query that has only been renamed, as the first is when a second joins it, its name in the snapshot."""
    found: dict[str, str] = {}
    for former in (name for name in saved if name not in streams):
        for name in (name for name in streams if name not in saved and name not in found):
            engine = tp.Engine(**options)
            engine.start(streams[name], emit[name], name=former)
            try:
                engine.restore(snapshot)
            except tp.SnapshotError:
                continue
            found[name] = former
            break
    return found
