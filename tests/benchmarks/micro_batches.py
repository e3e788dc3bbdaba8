"""What a micro-batch of 1,000 rows costs as one bucket's state grows, through `temporal.hosting.live` and no JVM."""

import statistics
import time

import numpy as np
import pyarrow as pa

import temporal as tp
from temporal.hosting import live

ROWS, ROUNDS = 1000, 600
QUERY = tp.points("s", time="t").group_by("k").window(tp.Tumbling(10**9)).aggregate(total=tp.agg.sum("v"))


class CountingStore(dict):
    written = 0

    def __setitem__(self, name, value):
        self.written += len(value)
        super().__setitem__(name, value)


def readings(keys):
    return pa.table({"t": np.ones(len(keys), np.int64), "k": keys, "v": np.ones(len(keys))})


def costs(keys):
    """The state's bytes, and the CPU seconds and bytes written of each micro-batch and of the first after a restart."""
    rng, stores = np.random.default_rng(0), (CountingStore(), CountingStore())

    def micro_batch(last, rows):
        began, written = time.process_time(), sum(store.written for store in stores)
        (first,) = last.inputs
        events = live.step(first, 0, stores[0], live.address(first, 0, rows.to_batches()))
        list(live.changes(last, live.step(last, 0, stores[1], events)))
        return time.process_time() - began, sum(store.written for store in stores) - written

    last = live.cut(QUERY, readings([0]).schema, "final", 1)
    micro_batch(last, readings(np.arange(keys)))
    size = sum(map(len, stores[1].values()))
    rounds = [micro_batch(last, readings(rng.integers(0, keys, ROWS))) for _ in range(ROUNDS)]
    return size, rounds, micro_batch(live.cut(QUERY, readings([0]).schema, "final", 1), readings([0]))


def main():
    costs(ROWS)  # loads the kernels
    print("| live keys | state | median | mean | mean written | after a restart |\n|---|---|---|---|---|---|")
    for keys in (10_000, 100_000, 1_000_000):
        size, rounds, (restart, _) = costs(keys)
        seconds, written = zip(*rounds, strict=True)
        times = " | ".join(f"{average(seconds) * 1000:.1f} ms" for average in (statistics.median, statistics.mean))
        print(
            f"| {keys:,} | {size / 1e6:.1f} MB | {times} | {statistics.mean(written) / 1e3:.0f} kB | {restart:.2f} s |"
        )


if __name__ == "__main__":
    main()
