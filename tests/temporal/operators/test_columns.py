"""Functions and operators that take and return columns."""

import datetime
from typing import NamedTuple

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import temporal as tp
import udm
from temporal import agg, col
from tests.temporal.support import POINTS, refused, rows

DATA = pa.table({"t": [0, 1, 12], "a": [1, None, 3], "b": [0.5, 1.5, 2.5], "k": ["p", None, "q"]})
TENS = POINTS.window(tp.Tumbling(10))


class Pair(NamedTuple):
    a: int
    b: float


RETURNED = {
    "dict": lambda a, b: {"b": b, "a": a},
    "record": Pair,
    "tuple": lambda a, b: (a, b),
    "matrix": lambda a, b: np.c_[a, b],
    "structured": lambda a, b: np.rec.fromarrays([a, b], names="a,b"),
    "pandas": lambda a, b: pd.DataFrame({"a": a, "b": b}, index=np.arange(len(a))[::-1]),
    "pandas with an index": lambda a, b: pd.DataFrame({"a": a, "b": b}).set_index("b"),
    "polars": lambda a, b: pl.DataFrame({"a": a, "b": b}).fill_nan(None),
    "arrow": lambda a, b: pa.table({"a": pa.array(a, from_pandas=True), "b": b}),
}


def applied(function, base=udm.UDO, **properties):
    return rows(tp.evaluate(TENS.apply(type("Module", (base,), {"compute_result": function, **properties})), DATA))


def called(function, *arguments, **properties):
    query = POINTS.select(y=tp.call(udm.function(**properties)(function), *arguments))
    return tp.evaluate(query, DATA)["y"].to_pylist()


@pytest.mark.parametrize("make", RETURNED.values(), ids=RETURNED)
def test_results_may_be_columns_in_any_form(make):
    structs = called(lambda a, b: make(a, b), "a", "b", output=Pair, vectorized=True)
    assert structs == DATA.select(["a", "b"]).to_pylist()
    found = applied(lambda _, given: make(given["a"], given["b"]), output=Pair, vectorized=True)
    assert found == [(0, 10, 1, 0.5), (0, 10, None, 1.5), (10, 20, 3, 2.5)]


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame, pa.Table, pa.RecordBatch])
def test_an_annotation_asks_for_a_frame(frame):
    def same(self, given: frame):
        assert isinstance(given, frame)
        return given

    def pair(given: frame) -> Pair:
        return same(None, given)

    def events(self, given: udm.Event[frame], window):
        return udm.Event(given.start, given.end + 1, same(self, given.payload))

    assert [row[2:] for row in applied(same)] == rows(DATA)
    assert called(pair, "a", "b") == DATA.select(["a", "b"]).to_pylist()
    assert applied(events, udm.TimeSensitiveUDO, reads=["k"]) == [(0, 2, "p"), (1, 3, None), (12, 14, "q")]


@pytest.mark.parametrize("column", [pd.Series, pl.Series, pa.Array, pa.ChunkedArray, "pl.Series", "pandas.Series"])
def test_an_annotation_asks_for_a_series(column):
    def same(values: column):
        assert type(values).__name__.endswith(getattr(column, "__name__", "Series"))
        return values

    class Size(udm.UDA):
        def compute_result(self, values: column) -> int:
            return len(same(values))

    assert (called(same, "a", output=int), called(same, "k", output=str)) == ([1, None, 3], ["p", None, "q"])
    assert rows(tp.evaluate(TENS.aggregate(n=agg.call(Size, "b")), DATA)) == [(0, 10, 2), (10, 20, 1)]
    with refused(tp.QueryError, "give it one column"):
        tp.evaluate(TENS.aggregate(n=agg.call(Size, ["a", "b"])), DATA)


def test_one_parameter_takes_several_columns():
    def by_name(columns: dict[str, np.ndarray]):
        return columns["t"] - columns["b"]

    def doubled(self, matrix: np.ndarray):
        return matrix * 2

    assert called(lambda matrix: matrix @ [[10], [1]], "t", col("b") * 2, vectorized=True) == [1, 13, 125]
    assert called(lambda matrix: matrix, "t", "b", vectorized=True, output=list[float])[2] == [12, 2.5]
    assert called(by_name, "t", "b", vectorized=True) == [-0.5, -0.5, 9.5]
    assert applied(doubled, vectorized=True, reads=["b", "t"])[2] == (10, 20, 5.0, 24)


def test_a_frame_among_the_parameters_does_not_vectorize_a_function():
    def price(key, prices: pd.Series):
        return prices.get(key)

    query = POINTS.select(y=tp.call(price, "k", prices=pd.Series({"p": 2.0})))
    assert tp.evaluate(query, DATA)["y"].to_pylist() == [2.0, None, None]


def test_columns_may_nest_be_constant_or_be_empty():
    nested = called(lambda b: {"inner": {"b": b}, "c": "x"}, "b", vectorized=True, output={"inner": Pair, "c": str})
    assert nested[0] == {"inner": {"a": None, "b": 0.5}, "c": "x"}
    assert applied(lambda _, given: pd.DataFrame()) == applied(lambda _, given: {"a": []}) == []


def test_batched_and_mergeable_aggregates_work_in_columns_too():
    class Sizes(udm.UDA):
        output = Pair

        @udm.batched
        def compute_result(self, values, bounds):
            return Pair(np.diff(bounds), values[bounds[:-1]])

    class Nulls(udm.MergeableUDA):
        def create_state(self):
            return 0

        def add(self, state, frame: pl.DataFrame):
            return state + frame["a"].null_count()

        def merge(self, state, other):
            return state + other

        def compute_result(self, state) -> int:
            return state

    query = TENS.aggregate(sizes=agg.call(Sizes, "b"), nulls=agg.call(Nulls)).unnest("sizes")
    assert rows(tp.evaluate(query, DATA)) == [(0, 10, 2, 0.5, 1), (10, 20, 1, 2.5, 0)]


def test_times_keep_their_zone_through_arrays():
    times = pa.array([datetime.datetime(2024, 3, 1, 12, tzinfo=datetime.UTC), None], pa.timestamp("ns", "Asia/Tokyo"))
    module = type("Same", (udm.UDO,), {"compute_result": lambda _, given: given, "vectorized": True})
    assert tp.evaluate(TENS.apply(module), pa.table({"t": [0, 1], "at": times}))["at"].combine_chunks() == times


@pytest.mark.parametrize(
    ("make", "phrase"),
    [
        (lambda b: {"a": b, "b": b}, "int64"),
        (lambda b: {"b": b, "c": b}, "'c'"),
        (lambda b: {"a": [1] * 9, "b": b}, "differ in length"),
        (lambda b: np.c_[b, b, b], "gave 3 columns, but its output has 2"),
        (lambda b: pd.DataFrame(np.c_[b, b], columns=["b", "b"]), "the same name"),
    ],
)
def test_columns_that_do_not_fit_are_refused(make, phrase):
    with refused(tp.ModuleError, phrase):
        called(lambda b: make(b), "b", output=Pair, vectorized=True)
    with refused(tp.ModuleError, "window [0, 10)", phrase) if phrase != "'c'" else refused(tp.ModuleError, phrase):
        applied(lambda _, given: make(given["b"]), output=Pair, vectorized=True)
