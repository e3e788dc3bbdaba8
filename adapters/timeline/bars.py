"""A track's changes as the bars that the page draws, and values as the text that it shows."""

import itertools
from typing import Any

import pyarrow as pa

from temporal.hosting import tracing

LONGEST_VALUE = 1000
"""In a bar. A row that arrives alone is shown whole."""
_OPEN = 2**63 - 1

Json = dict[str, Any]


def texts(column: pa.Array | pa.ChunkedArray) -> list[str]:
    """Numbers have all their digits, and a whole one reads the same as an integer and as a float."""
    if column.type in (pa.float16(), pa.float32()):
        column = column.cast(pa.float32()).cast(pa.string()).cast(pa.float64())  # its own shortest digits
    try:
        values = column.to_pylist()
    except (OverflowError, ValueError):  # a time that Python cannot hold
        values = column.cast(pa.string()).to_pylist()
    return [
        "null" if value is None else repr(value + 0.0).removesuffix(".0") if isinstance(value, float) else str(value)
        for value in values
    ]


def row_text(row: pa.Table) -> str:
    """Only a retraction has a `_new_end` to show."""
    pairs = ((name, texts(row[name])[0]) for name in row.column_names if name != "_new_end" or _is_retraction(row))
    return ", ".join(f"{name}={value}" for name, value in pairs)


def _is_retraction(row: pa.Table) -> bool:
    return "_kind" not in row.column_names or row["_kind"][0].as_py() == "retract"


def bars_of(track: tracing.Track) -> list[Json]:
    """Each has a `start`, its `values`, and `ends`: pairs of a step and the end after it. An open end is None.

    Its `row` is the place of its first change among all the track's.
    """
    bars, alive = list[Json](), dict[tuple[Any, ...], list[Json]]()
    rows = itertools.count()
    for step, changes in track.changes:
        values = (texts(column) for column in changes.payload.values())
        for start, was, end, *row in zip(*(t.tolist() for t in (changes.start, changes.was, changes.end)), *values):  # noqa: B905
            number = next(rows)
            if same := alive.get((start, was, *row)) if was != start else None:
                bar = same.pop()
            else:  # an insert, or a change that brings an event into the excerpt
                bars.append(bar := {"start": start, "values": list(map(_shortened, row)), "ends": {}, "row": number})
            bar["ends"][step] = end
            alive.setdefault((start, end, *row), []).append(bar)
    return [
        bar | {"ends": [[step, None if end == _OPEN else end] for step, end in bar["ends"].items()]}
        for bar in bars
        if max(bar["ends"].values()) > max(bar["start"], track.since)
    ]


def as_json(track: tracing.Track, bars: list[Json], origin: int) -> Json:
    """Times count from `origin`, because JavaScript's numbers have only 53 bits."""

    def moved(pairs: Any) -> list[list[Any]]:
        return [[step, None if time in (None, _OPEN) else time - origin] for step, time in pairs]

    own = [[_shortened(texts(value)[0]), moved(ctis.items())] for value, ctis in track.own_ctis()]
    return {
        "columns": track.columns,
        "bars": [{"start": b["start"] - origin, "values": b["values"], "ends": moved(b["ends"])} for b in bars],
        "ctis": moved(track.ctis.items()),
        "keyColumn": track.key_column,
        "ownCtis": own,
    }


def _shortened(text: str) -> str:
    return text if len(text) <= LONGEST_VALUE else f"{text[:LONGEST_VALUE]}…"
