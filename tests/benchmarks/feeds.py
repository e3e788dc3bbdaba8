"""The disordered feed that the speed benchmarks share."""

import numpy as np
import pyarrow as pa

BATCH, LATENESS, EVENTS_PER_TICK = 65_536, 2000, 10


def readings(count, keys=100, seed=7):
    """10,000 events a second, on a clock of milliseconds, in arrival order. A fifth come up to 2 s late."""
    rng = np.random.default_rng(seed)
    ms = 1_700_000_040_000 + np.arange(count) // EVENTS_PER_TICK
    ms = ms[np.argsort(ms + np.where(rng.random(count) < 0.2, rng.integers(0, LATENESS, count), 0), kind="stable")]
    others = {"key": rng.integers(0, keys, count), "value": rng.random(count) * 100}
    return pa.table({"ms": ms, "until": ms + rng.integers(1, 5001, count)} | others)
