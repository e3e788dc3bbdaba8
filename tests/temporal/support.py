"""Small queries and readers that the example tests share."""

import re

import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg

POINTS = tp.points("s", time="t")
INTERVALS = tp.intervals("s", start="a", end="b")
CHANGES = tp.changes("s")

quiet = pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")


def at(*times, **payload):
    return [{"t": time, **payload} for time in times]


def series(values, kind=None):
    """A table with the values in `x`, one at each tick."""
    column = values if isinstance(values, pa.Array) else pa.array(values, kind)
    return pa.table({"t": pa.array(range(len(column)), pa.int64()), "x": column})


def rows(table):
    return [tuple(row.values()) for row in table.to_pylist()]


def counted(stream, spec=None, **options):
    return stream.window(spec or tp.Tumbling(10), **options).aggregate(n=agg.count())


def started(stream, emit="final", **options):
    engine = tp.Engine(**options)
    return engine, engine.start(stream, emit)


def state(engine, figure="state_rows"):
    stats = engine.stats()
    return sum(part[figure] for part in [*stats["sources"].values(), *stats["operators"]])


def output_cti(engine, query):
    return engine.stats()["queries"][query.name]["cti"]


def refused(error, *phrases):
    """Expects an error whose message has these phrases, in this order."""
    return pytest.raises(error, match="(?s)" + ".*".join(map(re.escape, phrases)))
