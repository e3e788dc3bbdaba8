"""A running total keeps a few rows for each key, however many events it has summed."""

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg
from tests.temporal.support import started, state

KEYS, PUSHES, ROWS = 5, 100, 200
SOURCE = tp.points("s", time="t", lateness=10)
WINDOWS = {
    "open events": SOURCE.with_duration(None).group_by("k").window(tp.Snapshot()),
    "time_bound": SOURCE.group_by("k").window(tp.Tumbling(10**6), timestamps="time_bound"),
}


@pytest.mark.parametrize("emit", ["final", "speculative", "eager"])
@pytest.mark.parametrize("form", WINDOWS)
def test_a_running_total_keeps_a_few_rows_for_each_key(form, emit):
    engine, query = started(WINDOWS[form].aggregate(total=agg.sum("v")), emit)
    draw, times = np.random.default_rng(13), np.arange(PUSHES * ROWS)
    keys, values, sizes = draw.integers(0, KEYS, len(times)), draw.integers(1, 100, len(times)), []
    for batch in pa.table({"t": times, "k": keys, "v": values}).to_batches(ROWS):
        engine.push("s", batch)
        sizes.append(state(engine))
    engine.finish()

    assert 0 < max(sizes) <= 20 * KEYS
    totals = tp.history(query.read()).sort_by("_start")
    for key in range(KEYS):
        assert totals["total"].filter(keys == key).to_pylist() == np.cumsum(values[keys == key]).tolist()
