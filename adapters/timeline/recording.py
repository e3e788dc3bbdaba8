"""Runs every part of a query, and keeps what each said at each step as plain JSON for the page."""

from typing import Any

import temporal as tp
import udm
from adapters.timeline import bars, lineage, notes
from adapters.timeline.bars import Json
from temporal import hosting
from temporal.hosting import tracing
from temporal.typing import Emit


class Recorder:
    def __init__(
        self, stream: tp.Stream, emit: Emit, repository: udm.Repository | None, excerpt: tracing.Excerpt, *, live: bool
    ) -> None:
        self.replay = replay = tracing.Replay(stream, emit, repository, excerpt, is_live=live or emit != "final")
        self._emit, self._probes = emit, tracing.probes(stream, repository)
        self._plan = stream.explain(emit=emit, repository=repository)
        # A source's events are shown as they arrive, and not as a barrier would let them out.
        self._modes: list[Emit] = ["eager" if probe.source else emit for probe in self._probes]
        self._tracks = [
            replay.watch(probe.stream, mode, is_result=probe is self._probes[-1])
            for probe, mode in zip(self._probes, self._modes, strict=True)
        ]
        self._windows = {probe: replay.watch(probe.windows, "eager") for probe in self._probes if probe.windows}

    def record(self, inputs: Any, max_events: int) -> Json:
        tracing.feed(self.replay, inputs, max_events)
        known = list(dict.fromkeys(name for track in self._tracks for name in track.columns))
        for name in self.replay.log.excerpt.key if known and not self.replay.error else ():
            if name not in known:
                raise hosting.unknown_name("column", name, known)
        return self._as_json()

    def _as_json(self) -> Json:
        replay, clock = self.replay, self.replay.log.excerpt.clock
        bars_of = {track: bars.bars_of(track) for track in [*self._tracks, *self._windows.values()]}
        timed = [track for probe, track in zip(self._probes, self._tracks, strict=True) if not probe.is_table]
        starts = [bar["start"] for track in timed for bar in bars_of[track]]
        per_ms = {"us": 10**3, "ns": 10**6}.get(clock.unit or "") if clock else None
        # The median, so that a stray time costs no other its precision.
        origin = sorted(starts)[len(starts) // 2] // (per_ms or 1) * (per_ms or 1) if starts else 0
        lineages, operators = lineage.as_json(replay, {track: bars_of[track] for track in self._tracks}), []

        def moved(time: int | None) -> int | None:
            return None if time is None else time - origin

        def drawn(track: tracing.Track) -> Json:
            return bars.as_json(track, bars_of[track], origin)

        for probe, track, mode, behind in zip(self._probes, self._tracks, self._modes, lineages, strict=True):
            about = {
                "label": probe.label,
                "source": probe.source,
                "keys": probe.keys,
                "revisions": probe.revisions(mode),
                "inputs": probe.inputs,
                "lineage": behind,
                "isWindow": probe.is_window,
                "isTable": probe.is_table,
                "isSampled": track.is_sampled,
                "windows": drawn(self._windows[probe]) if probe in self._windows else None,
                "failure": track.error and {"step": track.failed_at, "text": str(track.error)},
            }
            operators.append(about | drawn(track))
        steps = [f"{s.words}: {bars.row_text(s.row)}" if s.row is not None else s.words for s in replay.steps]
        verdicts = [
            {"step": each.step, "kind": each.kind, "reason": each.reason, "time": moved(each.time)}
            | {"source": each.source, "number": each.number + 1, "row": bars.row_text(each.row)}
            for each in sorted(replay.verdicts, key=lambda each: each.step)
        ]
        declared = hosting.declarations(replay.stream).values()
        return {
            "mode": notes.mode_of(replay, self._emit),
            "notes": notes.notes_on(replay, has_results=bool(bars_of[self._tracks[-1]])),
            "failure": replay.error and str(replay.error),
            "plan": self._plan,
            "silentSources": replay.lineage.silent_sources,
            "named": sorted({name for each in declared for name in each.named if name not in each.times}),
            "clock": {"origin": str(origin // (per_ms or 1)), "perMs": per_ms, "zone": clock and clock.timezone},
            "range": list(map(moved, replay.log.range)),
            "steps": steps,
            "counts": {kind: replay.chosen_counts[kind] for kind in ("late", "invalid", "adjusted")},
            "verdicts": verdicts,
            "operators": operators,
        }
