"""How time and memory grow, and how soon a script has its first result."""

import os
import resource
import subprocess
import sys
import tempfile
import time

import numpy as np
import pyarrow as pa

import temporal as tp
from tests.benchmarks.timing import BATCH, EVENTS_PER_TICK, digest, raced, readings, streamed
from tests.benchmarks.workloads import POINTS, QUERIES, SIZE, SPANS, hopping, windowed

FIRST_RESULT = """
import temporal as tp
windows = tp.points("s", time="t").group_by("k").window(tp.Tumbling(10))
assert len(tp.evaluate(windows.aggregate(n=tp.agg.count(), s=tp.agg.sum("v")), [{"t": 1, "k": "a", "v": 1.5}])) == 1
"""


def endless(batches):
    """One batch again and again, later each time, so that the feed itself takes no memory."""
    (first,) = readings(BATCH).to_batches()
    for number in range(batches):
        yield first.set_column(0, "ms", pa.array(first["ms"].to_numpy() + number * (BATCH // EVENTS_PER_TICK + 1)))


def many_keys(count):
    """Each key about three times, in scattered order."""
    for number, batch in enumerate(endless(3 * count // BATCH + 1)):
        rows = number * BATCH + np.arange(BATCH)
        yield batch.set_column(2, "key", pa.array(rows * 999_983 % count))


def measure(case, size):
    """Runs in a process of its own, and prints its seconds and its peak memory."""
    if case == "events":
        query, feed = hopping(), endless(size)
    else:
        query, feed = windowed(POINTS, tp.Tumbling(10**9)), many_keys(size)
    streamed(query, {"a": endless(3)})
    engine, began, results = tp.Engine(), time.perf_counter(), 0
    running = engine.start(query)
    for batch in feed:
        engine.push("a", batch)
        results += len(running.read())
    engine.finish()
    assert results + len(running.read()) >= size
    print(time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)


def apart(case, size):
    seconds, megabytes = subprocess.check_output([sys.executable, "-m", __spec__.name, case, str(size)]).split()
    return f"{float(seconds):.2f} s, {int(megabytes)} MB"


def tenfold(title, usual, greater):
    runs = raced(*(lambda q=query, f=feed: streamed(q, {"a": f.to_batches(BATCH)}) for query, feed in (usual, greater)))
    print(f"| {title} |", *(f"{seconds:.2f} s, {digest(output)[0]:,} results |" for seconds, output in runs))


def first_result(cache):
    began = time.perf_counter()
    subprocess.run([sys.executable, "-c", FIRST_RESULT], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)
    return time.perf_counter() - began


def main():
    print("| ten times the | before | after |\n|---|---|---|")
    print(f"| events, from 20 million, hopping | {apart('events', 305)} | {apart('events', 3050)} |")
    print(f"| live keys, from 100,000, tumbling | {apart('keys', 100_000)} | {apart('keys', 1_000_000)} |")
    feed, long = readings(10_000_000), readings(10_000_000, longest=50_000)
    tenfold("window overlap, from 60", (hopping(), feed), (hopping(size=10 * SIZE), feed))
    tenfold("interval length, hopping", (hopping(SPANS), feed), (hopping(SPANS), long))
    tenfold("interval length, snapshots", *((QUERIES["snapshots"], each[:3_000_000]) for each in (feed, long)))
    with tempfile.TemporaryDirectory() as cache:
        print(
            f"\nFirst result: {first_result(cache):.1f} s with an empty kernel cache, then {first_result(cache):.1f} s."
        )


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
