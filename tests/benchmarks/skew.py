"""State of a windowed count over a union as one link falls behind, beside the same query behind a sort.

python -m tests.benchmarks.skew
"""

import numpy as np
import pyarrow as pa

import temporal as tp
from temporal import agg
from tests.benchmarks.sorting_buffer import SortingBuffer

LINKS, PACKETS_PER_SECOND, FLOWS, SECONDS = ("a", "b", "c"), 110_000, 16_384, 90
SCHEMA = {"ms": int, "flow": int, "length": int}


def counted(packets):
    return packets.group_by("flow").window(tp.Tumbling(10_000)).aggregate(n=agg.count())


def arrivals(skew):
    """Each second of each link, with its CTI. The last link's come `skew` seconds late."""
    for now in range(SECONDS + skew):
        for number, link in enumerate(LINKS):
            second = now - skew * (link == LINKS[-1])
            if 0 <= second < SECONDS:
                rng = np.random.default_rng([number, second])
                ms = np.sort(rng.integers(0, 1000, PACKETS_PER_SECOND)) + 1000 * second
                others = {name: rng.integers(0, most, len(ms)) for name, most in (("flow", FLOWS), ("length", 1500))}
                yield link, pa.table({"ms": ms} | others), 1000 * (second + 1)


def peak_bytes(skew, *, sorts):
    first, *others = (tp.points(link, time="ms", schema=SCHEMA) for link in LINKS)
    engine, buffer, peak = tp.Engine(), SortingBuffer("ms", LINKS), 0
    query = engine.start(counted(first if sorts else first.union(*others)))
    for link, packets, cti in arrivals(skew):
        if sorts:
            buffer.add(packets.select(["ms", "flow"]))  # it holds only what the query reads
            packets, cti = buffer.release(link, cti)
            link, packets = LINKS[0], packets.append_column("length", pa.nulls(len(packets), pa.int64()))
        engine.push(link, packets)
        engine.advance(link, cti)
        peak = max(peak, buffer.nbytes + sum(each["state_bytes"] for each in engine.stats()["operators"]))
    engine.finish()
    assert tp.history(query.read())["n"].to_numpy().sum() == len(LINKS) * SECONDS * PACKETS_PER_SECOND
    return peak


if __name__ == "__main__":
    print("skew   out of order   behind a sort   share")
    for skew in (1, 10, 20, 40):
        ours, sorted_first = peak_bytes(skew, sorts=False), peak_bytes(skew, sorts=True)
        print(f"{skew:2} s {ours / 1e6:11.1f} MB {sorted_first / 1e6:12.1f} MB {ours / sorted_first:7.1%}")
