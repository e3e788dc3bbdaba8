"""Built-in aggregates that need every value of a window. Each takes all windows' values, list by list."""

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.compiled import Ints
from temporal.model.interner import Interner
from temporal.model.ordering import run_starts, sort_order
from temporal.operators.aggregates.partials import as_floats
from temporal.operators.state.keys import identities
from temporal.query.aggregates import Aggregate


def holistic(aggregate: Aggregate, values: pa.Array, bounds: Ints) -> pa.Array:
    """Window w has the values from `bounds[w]` up to `bounds[w + 1]`, none of them null."""
    sizes = np.diff(bounds)
    if aggregate.function == "collect":
        return pa.ListArray.from_arrays(pa.array(bounds, pa.int32()), values, mask=pa.array(sizes == 0))
    window = np.repeat(np.arange(len(sizes)), sizes)
    if aggregate.function == "count_distinct":
        ids, _ = Interner().intern(*identities([values], len(values)))
        order = sort_order(window, ids)
        return pa.array(np.bincount(window[run_starts(window, ids[order])], minlength=len(sizes)))
    if not len(values):
        return pa.nulls(len(sizes), pa.float64())
    floats = as_floats(values)
    ordered = floats[sort_order(window, np.argsort(np.argsort(floats)))]
    place = np.maximum(sizes - 1, 0) * (0.5 if aggregate.quantile is None else aggregate.quantile)
    below, weight = np.floor(place).astype(np.int64), place % 1
    low, high = (ordered.take(bounds[:-1] + below + step, mode="clip") for step in (0, weight > 0))
    with np.errstate(all="ignore"):
        between = np.where(low == high, low, low * (1 - weight) + high * weight)
    return columns.from_numpy(between, pa.float64(), sizes > 0)
