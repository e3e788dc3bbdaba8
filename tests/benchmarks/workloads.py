"""The queries that are timed. Each gives a column `total`, by which its result is checked."""

import temporal as tp
import udm
from temporal import agg, col
from tests.benchmarks.timing import LATENESS

TUMBLE, SIZE, HOP, GAP, BAND = 10_000, 60_000, 1000, 50, 10
POINTS, OTHERS = (tp.points(name, time="ms", lateness=LATENESS) for name in "ab")
SPANS = tp.intervals("a", start="ms", end="until", lateness=LATENESS)
TOTALS = {"n": agg.count(), "total": agg.sum("value")}


class Energy(udm.AlgebraicUDA):
    commutative = True

    def lift(self, value):
        return value * value

    def combine(self, a, b):
        return a + b

    def lower(self, partial):
        return partial


class CompiledEnergy(Energy):
    compiled = True


class Range(udm.UDA):
    def compute_result(self, values):
        return max(values) - min(values)


def windowed(source, spec, **aggregates):
    return source.group_by("key").window(spec).aggregate(**aggregates or TOTALS)


def hopping(source=POINTS, size=SIZE, total=TOTALS["total"]):
    return windowed(source, tp.Hopping(size, HOP), n=agg.count(), total=total, top=agg.max("value"))


QUERIES = {
    "tumbling": windowed(POINTS, tp.Tumbling(TUMBLE)),
    "hopping": hopping(),
    "sessions": windowed(POINTS, tp.Session(GAP)),
    "snapshots": windowed(SPANS, tp.Snapshot()),
    "band join": POINTS.band_join(OTHERS, on="key", before=BAND, after=BAND).select(
        "key", "ms", total=col("value") + col("value_right")
    ),
    "compiled UDA": hopping(total=agg.call(CompiledEnergy, "value")),
    "Python algebraic UDA": windowed(POINTS, tp.Hopping(SIZE, HOP), total=agg.call(Energy, "value")),
    "Python UDA": windowed(POINTS, tp.Tumbling(TUMBLE), total=agg.call(Range, "value")),
}
