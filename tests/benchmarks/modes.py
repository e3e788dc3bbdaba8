"""What early output, retractions and small pushes cost, beside final output over large batches."""

import time

import numpy as np
import pyarrow as pa

import temporal as tp
from temporal import col
from tests.benchmarks.timing import BATCH, LATENESS, digest, raced, readings, require_equal, streamed
from tests.benchmarks.workloads import POINTS, QUERIES, TUMBLE, hopping, windowed

ROWS = 5_000_000


def with_retractions(feed):
    """As changes, where a tenth of the events are deleted up to 500 places later. Also the events that remain."""
    rng = np.random.default_rng(1)
    is_recent = feed["ms"].to_numpy() > np.maximum.accumulate(feed["ms"]) - LATENESS + 100
    gone = rng.choice(np.flatnonzero(is_recent), len(feed) // 10, replace=False)
    order = np.argsort(np.append(np.arange(len(feed)), gone + rng.integers(1, 500, len(gone))), kind="stable")
    rows, is_retraction = feed.take(np.append(np.arange(len(feed)), gone)[order]), order >= len(feed)
    start = rows["ms"].to_numpy()
    heads = {"_kind": pa.array(["insert", "retract"]).take(is_retraction.view(np.int8)), "_start": start}
    heads |= {"_end": start + 1, "_new_end": pa.array(start, mask=~is_retraction)}
    changes = pa.table(heads | {name: rows[name] for name in ("key", "value")})
    return changes.combine_chunks(), feed.filter(~np.isin(np.arange(len(feed)), gone))


def compare(title, usual, other, expected=None):
    (fast, result), (slow, other_result) = raced(usual, other)
    require_equal(digest(other_result), digest(expected or result))
    print(f"| {title} | {ROWS / slow / 1e6:.1f} | {ROWS / fast / 1e6:.1f} | {fast / slow:.2f} |")


def single_events():
    query = windowed(POINTS.where(col("value") > 10), tp.Tumbling(TUMBLE))
    feed = readings(20_000)
    batches, mask = feed.to_batches(1), pa.array([True])
    print("\n| one event, in µs | p50 | p99 | mean |\n|---|---|---|---|")

    def report(title, act, items):
        took = []
        for item in items:
            began = time.perf_counter_ns()
            act(item)
            took.append(time.perf_counter_ns() - began)
        p50, p99 = np.percentile(took[1000:], [50, 99]) / 1000
        print(f"| {title} | {p50:.1f} | {p99:.1f} | {np.mean(took[1000:]) / 1000:.1f} |")

    report("Arrow's `filter` on a batch of one row", lambda batch: batch.filter(mask), batches)
    for title, items in (("a batch of one row", batches), ("a dict", feed.to_pylist())):
        engine = tp.Engine()
        running = engine.start(query)
        report(f"`push` of {title}", lambda item, engine=engine: engine.push("a", item), items)
        engine.finish()
        require_equal(digest([running.read().table]), digest([tp.evaluate(query, feed)]))


def main():
    feed = readings(ROWS)
    large, small, (changes, remaining) = (
        {"a": feed.to_batches(BATCH)},
        {"a": feed.to_batches(1000)},
        with_retractions(feed),
    )
    print("| case | million events/s | the usual way | ratio |\n|---|---|---|---|")
    compare(
        "hopping, speculative", lambda: streamed(hopping(), large), lambda: streamed(hopping(), large, "speculative")
    )
    corrected = hopping(tp.changes("a", lateness=LATENESS))
    compare(
        "hopping, 10% retractions",
        lambda: streamed(hopping(), large),
        lambda: streamed(corrected, {"a": changes.to_batches(BATCH)}),
        [tp.evaluate(hopping(), remaining)],
    )
    for name in ("tumbling", "hopping", "sessions"):
        query = QUERIES[name]
        compare(f"{name}, batches of 1,000", lambda q=query: streamed(q, large), lambda q=query: streamed(q, small))
    single_events()


if __name__ == "__main__":
    main()
