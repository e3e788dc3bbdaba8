"""Translates partial results from format 1, which numbered them, and had order codes where format 2 has values."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Shape
from temporal.model.compiled import Ints
from temporal.query.aggregates import Aggregate
from temporal.query.description import aggregate_names
from temporal.query.pickling import pickled, unpickled
from temporal.query.slices import Slices
from temporal.query.window_node import Window
from temporal.runtime.checkpoint.format_1_tables import State, ints

_READ_FROM = {"stddev": "variance", "median": "quantile", "mean": "sum"}


def translated_partials(
    node: Window, aggregates: Iterable[Aggregate], shape: Shape, parts: list[tuple[State, int]], slots: Ints
) -> State:
    """`aggregates` are in the order that numbered them. Each part is saved partials and how many slots they have.

    The result has these `slots` of all the parts, counted through.
    """
    assert isinstance(node.input, Slices)
    if not len(slots):
        return {}
    names, owners = aggregate_names(node.input.aggregates), dict[object, tuple[Aggregate, pa.DataType]]()
    for each in aggregates:
        kind = shape.schema.field(node.argument_columns[each.arguments[0]]).type if each.arguments else pa.null()
        owners.setdefault(_sharing(each, kind), (each, kind))
    bounds = np.cumsum([0, *(count for _, count in parts)])
    return {
        names[each]: _translated(each, kind, [saved[str(number)] for saved, _ in parts], bounds, slots)
        for number, (each, kind) in enumerate(owners.values())
    }


def _sharing(aggregate: Aggregate, kind: pa.DataType) -> object:
    """Equal for the aggregates that were read from the same partials."""
    function = _READ_FROM.get(aggregate.function, aggregate.function)
    if aggregate.uda or (function == "sum" and pa.types.is_decimal(kind)):
        return aggregate
    return function, aggregate.arguments


def _translated(aggregate: Aggregate, kind: pa.DataType, parts: list[State], bounds: Ints, slots: Ints) -> State:
    def joined(name: str) -> pa.Table:
        return pa.concat_tables([part[name] for part in parts])

    if "pickled" in parts[0]:
        assert aggregate.uda is not None
        partials = [each for part in parts for each in unpickled(part["pickled"], aggregate.uda)]
        return {"pickled": pickled([partials[slot] for slot in slots.tolist()], aggregate.uda)}
    if "words" in parts[0]:
        return {"words": pa.table({"word": ints(joined("words"), "word").reshape(bounds[-1], -1)[slots].ravel()})}
    if "runs" in parts[0]:
        return _holistic(parts, bounds, slots)
    if "events" in parts[0]:
        return _picks(joined("fields"), joined("events"), slots)
    fields = joined("fields").take(slots)
    if aggregate.function in ("min", "max"):
        codes = ~ints(fields, "code") if aggregate.function == "min" else ints(fields, "code")
        fields = pa.table({"value": columns.from_order_codes(codes, kind, ints(fields, "count") > 0)})
    return {"fields": fields}


def _holistic(parts: list[State], bounds: Ints, slots: Ints) -> State:
    """A run is a value, its slot, and how often it occurs there."""
    places = np.full(bounds[-1], -1)
    places[slots] = np.arange(len(slots))
    place = np.concatenate(
        [places[first:][ints(part["runs"], "slot")] for part, first in zip(parts, bounds, strict=False)]
    )
    rows = np.argsort(place, kind="stable")[np.count_nonzero(place < 0) :]
    counts = np.concatenate([ints(part["runs"], "count") for part in parts])
    (name,) = parts[0]["values"]
    values = pa.concat_tables([part["values"][name] for part in parts]).take(rows)
    if name == "codes":
        numbers = columns.from_order_codes(ints(values, "code"), pa.float64(), np.ones(len(rows), np.bool_))
        name, values = "numbers", pa.table({"value": numbers})
    return {"runs": pa.table({"slot": place[rows], "count": counts[rows]}), "values": {name: values}}


def _picks(fields: pa.Table, events: pa.Table, slots: Ints) -> State:
    """`events` has one for each slot that has a row."""
    is_held = ints(fields, "row") >= 0
    held = np.flatnonzero(is_held[slots])
    events = events.take((np.cumsum(is_held) - 1)[slots[held]])
    names = [name[1:] if name in ("_start", "_end") else f"payload.{name}" for name in events.column_names]
    picks = dict(zip(names, events.columns, strict=True))
    return {"events": pa.table({"slot": held, "tied": ints(fields, "tied")[slots[held]]} | picks)}
