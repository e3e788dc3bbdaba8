"""Runs every part of a query, one arrival at a time, and keeps what each said as plain JSON for the page."""

import math
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

import temporal as tp
import udm
from adapters.batches import shown
from temporal import hosting
from temporal.hosting import tracing
from temporal.typing import Emit

MOST_CHANGES = 50_000
"""Beyond this the slider would be sluggish."""

Json = dict[str, Any]


class Track:
    """A query's output as bars. Each has a `start`, its `values`, and `ends`: pairs of a step and its new end."""

    def __init__(self, query: tp.Query) -> None:
        self.query, self.schema = query, pa.schema([])
        self.bars: list[Json] = []
        self.ctis: list[list[Any]] = []
        self._alive: dict[tuple[Any, ...], list[Json]] = {}

    @property
    def columns(self) -> list[str]:
        return list(self.schema.names[4:])

    def take(self, step: int) -> int:
        """Returns the number of changes."""
        table = self.query.read().table
        self.schema = table.schema
        times = (table[name].cast(pa.int64()).to_pylist() for name in ("_start", "_end", "_new_end"))
        payload = (column.to_pylist() for column in table.columns[4:])
        for kind, start, end, new_end, *row in zip(table["_kind"].to_pylist(), *times, *payload, strict=True):
            if kind == "cti":
                self.ctis.append([step, start])
                continue
            values, identity = [shown(value)[:200] for value in row], repr(row)
            if kind == "insert":
                bar, new_end = {"start": start, "values": values, "ends": []}, end
                self.bars.append(bar)
            else:
                bar = self._alive[start, end, identity].pop()
            bar["ends"].append([step, new_end])
            self._alive.setdefault((start, new_end, identity), []).append(bar)
        return len(table)

    def as_json(self, origin: int) -> Json:
        """Times count from `origin`, because JavaScript's numbers have only 53 bits."""

        def moved(pairs: list[list[Any]]) -> list[list[Any]]:
            return [[step, None if time is None else time - origin] for step, time in pairs]

        bars = [bar | {"start": bar["start"] - origin, "ends": moved(bar["ends"])} for bar in self.bars]
        return {"columns": self.columns, "bars": bars, "ctis": moved(self.ctis)}


class Recorder:
    def __init__(self, stream: tp.Stream, emit: Emit, repository: udm.Repository | None) -> None:
        self._stream, self._emit, self._probes = stream, emit, tracing.probes(stream, repository)
        self._engine = engine = tp.Engine(repository=repository, on_reject=self._note_rejected)
        self._plan = stream.explain(emit=emit, repository=repository)
        # A source's events are shown as they arrive, and not as a barrier would let them out.
        self._modes = ["eager" if probe.source else emit for probe in self._probes]
        self._tracks = [Track(engine.start(p.stream, mode)) for p, mode in zip(self._probes, self._modes, strict=True)]
        self._windows = {probe: Track(engine.start(probe.windows, "eager")) for probe in self._probes if probe.windows}
        self._steps: list[Json] = [{"text": "Nothing has arrived yet."}]
        self._rejections: list[str] = []
        self._changes = 0

    def record(self, inputs: Any, key: Mapping[str, Any], since: Any, until: Any, max_events: int) -> Json:
        declared, feeds = hosting.declarations(self._stream), {}
        for name, data in hosting.named_inputs(self._stream, inputs).items():
            if declared[name].kind == "table":
                self._engine.push(name, data)
            else:
                feeds[name] = tracing.excerpt(self._stream, name, data, key, since, until)
        sources, notes = list(feeds), _notes_on(key, since, until)
        while feeds:
            name = hosting.in_order_of_progress(self._engine, list(feeds))[0]
            if (row := next(feeds[name], None)) is None:
                del feeds[name]
            elif len(self._steps) > max_events or self._changes > MOST_CHANGES:
                notes.append(
                    f"It stops after {len(self._steps) - 1:,} arrivals. Choose a key or a time range for others."
                )
                break
            else:
                self._engine.push(name, row)
                if len(row):
                    self._step(f"{name}: {_described(row)}")
        else:
            self._end(sources, until)
        self._require_columns(key)
        return self._as_json(notes)

    def _end(self, sources: list[str], until: Any) -> None:
        """A range that cuts a window off must not show it as final."""
        if until is None:
            self._engine.finish()
            self._step("The input ends.")
        elif len(self._steps) > 1:
            for name in sources:
                self._engine.advance(name, until)
            self._step(f"A CTI at {until} ends the range.")

    def _step(self, text: str) -> None:
        self._changes += sum(track.take(len(self._steps)) for track in [*self._tracks, *self._windows.values()])
        self._steps.append({"text": text, "rejected": " ".join(self._rejections)})
        self._rejections.clear()

    def _note_rejected(self, rejected: tp.Rejected) -> None:
        self._rejections.append(f"Rejected as {rejected.reason}: it {rejected.detail}.")

    def _require_columns(self, key: Mapping[str, Any]) -> None:
        tracks = (track for probe, track in zip(self._probes, self._tracks, strict=True) if probe.source)
        known = list(dict.fromkeys(name for track in tracks for name in track.columns))
        for name in key if known else ():
            if name not in known:
                raise hosting.unknown_name("column", name, known)

    def _as_json(self, notes: list[str]) -> Json:
        origin = min((bar["start"] for track in self._tracks for bar in track.bars), default=0)
        time = next((track.schema.field("_start").type for track in self._tracks if track.bars), pa.int64())
        per_ms = {"us": 10**3, "ns": 10**6}.get(getattr(time, "unit", ""))
        origin -= origin % (per_ms or 1)
        all_columns, operators = [track.columns for track in self._tracks], []

        def ticks(duration: Any) -> int:
            return 0 if duration is None else math.trunc(duration.amount / (10**6 // per_ms if per_ms else 1))

        for probe, track, mode in zip(self._probes, self._tracks, self._modes, strict=True):
            links = [
                {"input": k.input, "time": k.time, "columns": k.columns, "reach": [ticks(k.earlier), ticks(k.later)]}
                for k in probe.links(track.columns, all_columns)
            ]
            windows = self._windows[probe].as_json(origin) if probe in self._windows else None
            about = {"label": probe.label, "keys": probe.keys, "revisions": probe.revisions(mode), "links": links}
            operators.append(about | track.as_json(origin) | {"isWindow": probe.is_window, "windows": windows})
        clock = {"origin": str(origin // (per_ms or 1)), "perMs": per_ms, "zone": getattr(time, "tz", None)}
        notes += [] if any(track.bars for track in self._tracks) else ["No event was chosen."]
        page = {"emit": self._emit, "plan": self._plan, "notes": notes, "clock": clock}
        return page | {"steps": self._steps, "operators": operators}


def _notes_on(key: Mapping[str, Any], since: Any, until: Any) -> list[str]:
    chosen = [f"{name} = {value}" for name, value in key.items()]
    chosen += [f"{word} {time}" for word, time in (("since", since), ("until", until)) if time is not None]
    return (
        [f"Only the rows with {', '.join(chosen)} are fed, so progress and results are theirs alone."] if chosen else []
    )


def _described(row: Any) -> str:
    item = row[0] if isinstance(row, list) else row.to_pylist()[0]
    text = (
        ", ".join(f"{name}={shown(value)}" for name, value in item.items()) if isinstance(item, Mapping) else str(item)
    )
    return text[:300]
