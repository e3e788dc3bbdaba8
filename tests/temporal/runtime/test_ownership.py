"""The caller may refill its buffers once a call returns, and an iterator may do so between its parts."""

import asyncio

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg, col
from temporal.model.ownership import owned_column
from tests.temporal.support import at, quiet, rows, started

POINTS = tp.points("s", time="t", lateness=0)
TOTAL = POINTS.window(tp.Tumbling(1000)).aggregate(v=agg.sum("v"))
TEXT = "longer than a view holds inline"


def tables(size=10):
    times, values = np.zeros(size, np.int64), np.zeros(size, np.int64)
    for number in range(5):
        times[:], values[:] = np.arange(size) + size * number, number
        yield pa.table({"t": times, "v": values})
    times[:] = values[:] = -1


def dicts():
    row = {}
    for time in range(50):
        row.update(t=time, v=time // 10)
        yield row


def reader():
    batches = (batch for table in tables() for batch in table.to_batches())
    return pa.RecordBatchReader.from_batches(pa.schema({"t": pa.int64(), "v": pa.int64()}), batches)


@pytest.mark.parametrize("size", [10, 5000])
@pytest.mark.parametrize(
    "stream",
    [
        POINTS,
        TOTAL,
        POINTS.window(tp.Session(10)).aggregate(v=agg.sum("v")),
        POINTS.window(tp.Rows(7)).aggregate(v=agg.median("v")),
        POINTS.band_join(POINTS.where(col("v") > 0), before=1),
        POINTS.union(TOTAL.with_columns(t=0)),
    ],
)
def test_state_and_unread_output_do_not_change_with_the_buffer(stream, size):
    engine, query = started(stream)
    engine.start(stream, sink=(kept := []).append)
    for table in tables(size):
        engine.push("s", table)
    engine.finish()
    expected = tp.evaluate(stream, [table.to_pandas().copy() for table in tables(size)])
    assert sorted(rows(tp.history(query.read()))) == sorted(rows(tp.history(kept))) == sorted(rows(expected))


@pytest.mark.parametrize("feed", [tables, dicts, reader])
def test_an_iterator_may_refill_one_buffer(feed):
    async def gathered():
        return [changes async for changes in tp.arun(TOTAL, feed())]

    engine, query = started(TOTAL)
    engine.push("s", feed())
    engine.finish()
    for output in (query.read(), list(tp.run(TOTAL, feed())), asyncio.run(gathered()), tp.evaluate(TOTAL, feed())):
        assert rows(tp.history(output)) == [(0, 1000, 100)]


def test_a_table_and_a_backlog_do_not_change_with_their_frames():
    stream = POINTS.join(tp.table("names"), on="k").join(tp.table("ages"), on="k")
    engine, early = started(stream)
    for name, columns in (("names", {"k": [1], "x": [2]}), ("ages", {"k": [1], "y": [3]})):
        engine.push(name, frame := pd.DataFrame(columns))
        frame.iloc[:, :] = 0
    late = engine.start(stream)
    engine.push("s", at(5, k=1))
    assert rows(tp.history(early.read())) == rows(tp.history(late.read())) == [(5, 6, 5, 1, 2, 3)]


@quiet
def test_rejected_rows_can_be_kept():
    engine, _ = started(POINTS, on_reject=(kept := []).append)
    engine.advance("s", 100)
    for table in tables(1):
        engine.push("s", table)
    assert [rows(each.rows) for each in kept] == [[(n, n)] for n in range(5)]


@pytest.mark.parametrize(
    "column",
    [
        pa.array([True, None, False]),
        pa.array([{"a": [TEXT]}, None, {"a": [TEXT, None]}]),
        pa.array([TEXT, None, TEXT], pa.string_view()),
        pa.array([TEXT, None, TEXT]).dictionary_encode(),
    ],
    ids=lambda column: str(column.type),
)
def test_a_copy_shares_no_buffer(column):
    def addresses(array):
        own = {buffer.address for buffer in array.buffers() if buffer}
        return own | addresses(array.dictionary) if pa.types.is_dictionary(array.type) else own

    copy = owned_column(column[1:])
    assert copy.equals(column[1:])
    assert addresses(copy).isdisjoint(addresses(column))
