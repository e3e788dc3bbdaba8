"""Scotty's experiment: sums over many concurrent tumbling windows and one session, sliced beside indexed.

python -m tests.benchmarks.concurrent_windows
"""

import math
import time

import numpy as np
import pyarrow.compute as pc

import temporal as tp
from temporal import agg
from tests.benchmarks.timing import BATCH, LATENESS, readings

# The indexed strategy gets fewer events, in proportion to its speed.
TRIALS = {1: (20_000_000, 2_000_000), 20: (20_000_000, 1_000_000), 1000: (4_000_000, 20_000)}


def events_per_second(windows, count, *, optimize):
    feed, source = readings(count), tp.points("a", time="ms", lateness=LATENESS, schema={"ms": int, "value": float})
    specs = [*map(tp.Tumbling, np.linspace(1000, 20_000, windows, dtype=int)), tp.Session(1000)]
    engine = tp.Engine(optimize=optimize)
    queries = [engine.start(source.window(spec).aggregate(total=agg.sum("value"))) for spec in specs]
    batches, began = feed.to_batches(BATCH), time.perf_counter()
    for batch in batches:
        engine.push("a", batch)
    engine.finish()
    outputs = [query.read() for query in queries]
    seconds, total = time.perf_counter() - began, pc.sum(feed["value"]).as_py()
    assert all(math.isclose(pc.sum(output.table["total"]).as_py(), total) for output in outputs)
    return count / seconds


if __name__ == "__main__":
    for optimize in (True, False):
        events_per_second(3, 3 * BATCH, optimize=optimize)  # loads the kernels
    print("windows       sliced      indexed   (million events a second)")
    for windows, (many, few) in TRIALS.items():
        sliced = np.median([events_per_second(windows, many, optimize=True) for _ in range(3)])
        print(f"{windows:7} {sliced / 1e6:12.2f} {events_per_second(windows, few, optimize=False) / 1e6:12.3f}")
