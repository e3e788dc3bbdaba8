import warnings

import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg
from tests.adapters.micro_batches import Host, cti, with_kinds

A, B, C = (tp.points(name, time="t", lateness=5) for name in "abc")


def listed(stream):
    return stream.window(tp.Tumbling(10)).aggregate(v=agg.collect("v"), first=agg.first("v"), last=agg.last("v"))


def rows(*values):
    return pa.table({"t": [1] * len(values), "v": values})


def test_tied_rows_keep_their_order_without_a_warning():
    with warnings.catch_warnings(action="error"):
        (result,) = tp.evaluate(listed(A.select("v")), [rows(12, 13), rows(11)]).to_pylist()
    assert (result["v"], result["first"], result["last"]) == ([12, 13, 11], 12, 11)


@pytest.mark.parametrize("united", [A.union(B, C), A.union(B.union(C))], ids=["left", "right"])
def test_the_rows_of_a_unions_earlier_input_come_first(united):
    found = tp.evaluate(listed(united), {"c": rows(2, 1), "b": rows(4, 3), "a": rows(6, 5)})
    assert found["v"].to_pylist() == [[6, 5, 4, 3, 2, 1]]


def test_rows_after_a_restore_come_after_those_before():
    before, after = tp.Engine(), tp.Engine()
    before.start(listed(A))
    query = after.start(listed(A))
    before.push("a", rows(9, 8))
    after.restore(before.snapshot())
    after.push("a", rows(7))
    after.finish()
    assert tp.history(query.read())["v"].to_pylist() == [[9, 8, 7]]


def test_rows_of_a_later_micro_batch_come_later():
    spans = tp.intervals("s", start="t", end="u").to_points("end")
    first = with_kinds(pa.table({"t": [1] * 4, "u": [9] * 4, "v": [9] * 4}))
    host = Host(listed(spans), first.schema, buckets=4)
    host.run(first)
    for time in range(2, 8):
        host.run(with_kinds(pa.table({"t": [time], "u": [9], "v": [9 - time]})))
    assert tp.history(host.run(cti(first.schema)))["v"].to_pylist() == [[9, 9, 9, 9, 7, 6, 5, 4, 3, 2]]


def test_rows_are_numbered_only_where_an_operator_needs_it():
    assert "number the rows" in listed(A).explain()
    assert "number the rows" not in A.window(tp.Tumbling(10)).aggregate(n=agg.count()).top(1, by="n").explain()
