"""The library's sketches on the hopping workload, each checked against the exact aggregate."""

import sys

import numpy as np
import pyarrow as pa

import temporal as tp
from temporal import agg
from tests.benchmarks.timing import BATCH, raced, readings, streamed
from tests.benchmarks.workloads import HOP, POINTS, SIZE, windowed

ROWS, TARGET = 4_000_000, 3.0
SKETCHES = {
    "distinct integers": (agg.call("approx_count_distinct", "user"), agg.count_distinct("user")),
    "distinct strings": (agg.call("approx_count_distinct", "name"), agg.count_distinct("name")),
    "quantile": (agg.call("approx_quantile", "value", q=0.9), agg.quantile("value", 0.9)),
}


def hopping(total):
    return windowed(POINTS, tp.Hopping(SIZE, HOP), total=total)


def totals(output):
    results = pa.concat_tables(each for each in output if "total" in each.schema.names)
    return results.sort_by([("key", "ascending"), ("_start", "ascending")])["total"].drop_null().to_numpy()


def main():
    feed = readings(ROWS)
    feed = feed.append_column("name", pa.array([f"user-{number}" for number in range(5000)]).take(feed["user"]))
    batches, speeds = {"a": feed.to_batches(BATCH)}, []
    print("| | million events a second | median error |\n|---|---|---|")
    for name, (sketch, exact) in SKETCHES.items():
        ((seconds, output),) = raced(lambda sketch=sketch: streamed(hopping(sketch), batches))
        error = np.median(np.abs(totals(output) / totals(streamed(hopping(exact), batches)) - 1))
        assert error < 0.02, error
        speeds.append(ROWS / seconds / 1e6)
        print(f"| {name} | {speeds[-1]:.1f} | {error:.2%} |", flush=True)
    if min(speeds) < TARGET:
        sys.exit(f"A sketch is short of {TARGET} million events a second.")


if __name__ == "__main__":
    main()
