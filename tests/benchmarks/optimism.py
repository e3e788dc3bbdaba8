"""An inverted index that works ahead and replays, beside one that buffers and then computes.

    python -m tests.benchmarks.optimism

Latency is the time from a CTI to the output that it makes final. Replay is the changes that reach the
barrier for each valid one.
"""

import statistics
import time

import numpy as np
import pyarrow as pa

import temporal as tp
import udm
from tests.benchmarks.sorting_buffer import SortingBuffer

DOCUMENTS, WORDS_EACH, VOCABULARY = 4_000, 40, 20_000
PER_PUSH, PER_CTI, MOST_DELAY = 10, 100, 20


class Postings(udm.Scan):
    output = {"document": int, "postings": int}

    def create_state(self):
        return 0

    def step(self, state, payload):
        return state + 1, [{"document": payload["document"], "postings": state + 1}]


def documents(late_share):
    rng = np.random.default_rng(1)
    weights = 1 / np.arange(1, VOCABULARY + 1)
    drawn = rng.choice(VOCABULARY, (DOCUMENTS, WORDS_EACH), p=weights / weights.sum())
    delays = np.where(rng.random(DOCUMENTS) < late_share, rng.integers(1, MOST_DELAY, DOCUMENTS), 0)
    table = pa.table({"document": np.arange(DOCUMENTS), "word": [np.unique(words) for words in drawn]})
    return table.take(np.argsort(np.arange(DOCUMENTS) + delays, kind="stable"))


def measure(feed, *, buffers):
    engine, buffer, latencies = tp.Engine(), SortingBuffer("document", ["documents"]), []
    index = tp.points("documents", time="document").explode("word").group_by("word").scan(Postings)
    query, output = engine.start(index, name="index"), []
    engine.advance("documents", 0)
    for first in range(0, DOCUMENTS, PER_PUSH):
        batch = feed[first : first + PER_PUSH]
        buffer.add(batch) if buffers else engine.push("documents", batch)
        if (first + PER_PUSH) % PER_CTI == 0:
            cti = DOCUMENTS if first + PER_PUSH == DOCUMENTS else first + PER_PUSH - MOST_DELAY
            began = time.perf_counter()
            if buffers:
                engine.push("documents", buffer.release("documents", cti)[0])
            engine.advance("documents", cti)
            output.append(query.read())
            latencies.append(time.perf_counter() - began)
    result = tp.history(output).sort_by([("document", "ascending"), ("word", "ascending")])
    return statistics.median(latencies), engine.stats()["queries"]["index"]["replay_ratio"], result


if __name__ == "__main__":
    print("late documents   replay ratio   latency, working ahead   latency, buffering")
    for late_share in (0, 0.02, 0.1, 0.3):
        feed = documents(late_share)
        (ahead, ratio, ours), (buffered, _, theirs) = (measure(feed, buffers=each) for each in (False, True))
        assert ours.equals(theirs)
        print(f"{late_share:14.0%} {ratio:14.3f} {ahead * 1e3:21.1f} ms {buffered * 1e3:17.1f} ms")
