"""Records as results, `unnest`, conditions and NaN. The annotations here are text, as in many programs."""

from __future__ import annotations

import enum
import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

import attrs
import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
import udm
from adapters import files
from temporal import agg, col
from tests.properties.natural_modules import Summarise
from tests.temporal.support import CHANGES, POINTS, counted, refused, rows, series, started

TENS = POINTS.window(tp.Tumbling(10))


@dataclass(slots=True)
class Data:
    n: int
    name: str | None


class Named(NamedTuple):
    n: int
    name: str | None


class Typed(TypedDict):
    n: int
    name: NotRequired[str | None]


@attrs.frozen
class Attributed:
    n: int
    name: str | None


def modules_giving(record):
    """For each kind of module: its base, its methods, the method that tells the type, and that method's annotation."""
    # Iterator is not imported here, as if that were done only for type checkers.
    made, keeps = record(n=1, name="a"), {"create_state": lambda *_: 0, "add": lambda *_: 0, "remove": lambda *_: 0}
    event, algebra = udm.Event(0, 10, made), {"lift": lambda *_: 0, "combine": lambda *_: 0}
    return [
        (udm.UDF, {"__call__": lambda *_: made}, "{} | None"),
        (udm.UDA, {"compute_result": lambda *_: made}, "{}"),
        (udm.IncrementalTimeSensitiveUDA, keeps | {"compute_result": lambda *_: made}, "{}"),
        (udm.AlgebraicUDA, algebra | {"lower": lambda *_: made}, "{}"),
        (udm.MergeableUDA, keeps | {"merge": lambda *_: 0, "compute_result": lambda *_: made}, "{}"),
        (udm.UDO, {"compute_result": lambda *_: [made]}, "list[{}]"),
        (udm.IncrementalUDO, keeps | {"compute_result": lambda *_: iter([made])}, "Iterator[{}]"),
        (udm.TimeSensitiveUDO, {"compute_result": lambda *_: [event]}, "Iterator[udm.Event[{}]]"),
        (udm.Scan, {"create_state": lambda _: 0, "step": lambda *_: (0, [made])}, "tuple[Extent, list[{}]]"),
        (
            udm.TimeSensitiveScan,
            {"create_state": lambda _: 0, "step": lambda *_: (0, [event])},
            "tuple[Any, list[udm.Event[{}]]]",
        ),
    ]


@dataclass
class Extent:
    least: float


def run(module):
    if issubclass(module, udm.UDF):
        return POINTS.select(r=tp.call(module, "x")).unnest("r")
    if issubclass(module, udm.modules.Aggregate):
        return TENS.aggregate(r=agg.call(module, "x")).unnest("r")
    return POINTS.scan(module) if issubclass(module, udm.modules.Fold) else TENS.apply(module)


@pytest.mark.parametrize("record", [Data, Named, Typed, Attributed])
@pytest.mark.parametrize("told_by", ["annotation", "output"])
def test_every_kind_of_module_gives_every_kind_of_record(record, told_by):
    for base, methods, annotation in modules_giving(record):
        if told_by == "annotation":
            [*methods.values()][-1].__annotations__["return"] = annotation.format(record.__name__)
        module = type("Module", (base,), methods | {"output": record if told_by == "output" else None})
        found = tp.evaluate(run(module), series([5])).drop_columns(["_start", "_end"])
        assert found.equals(pa.table({"n": [1], "name": ["a"]})), base


def test_local_records_nest_in_lists_and_may_be_null():
    class Level(enum.Enum):
        LOW = "low"

    class Point(NamedTuple):
        x: int
        side: Literal["left", "right"]

    @dataclass
    class Path:
        points: list[Point | None]
        best: Point | None
        level: Level
        weights: np.ndarray

    def path(x) -> Path | None:
        return Path([Point(x, "left"), None], None, Level.LOW, np.ones(2)) if x else None

    assert rows(tp.evaluate(POINTS.select(p=tp.call(path, "x")).unnest("p"), series([3, 0]))) == [
        (0, 1, [{"x": 3, "side": "left"}, None], None, "low", [1.0, 1.0]),
        (1, 2, None, None, None, None),
    ]


def test_a_loaded_file_resolves_its_own_records(tmp_path):
    (tmp_path / "m.py").write_text(
        "from __future__ import annotations\nimport dataclasses, udm\n"
        "@dataclasses.dataclass\nclass Inner:\n    n: int\n"
        "@dataclasses.dataclass\nclass Outer:\n    inner: Inner\n"
        "@udm.register('wrap')\ndef wrap(x) -> Outer:\n    return Outer(Inner(x))\n"
    )
    (repository := udm.Repository()).load_file(tmp_path / "m.py")
    found = tp.evaluate(POINTS.select(y=tp.call("wrap", "x")), series([3]), repository=repository)
    assert found["y"].to_pylist() == [{"inner": {"n": 3}}]


def test_type_arguments_tell_the_output_too():
    class Size(udm.UDA[list[int], int]):
        def compute_result(self, values):
            return len(values)

    class One(udm.UDO[Any, Data]):
        def compute_result(self, values):
            return [Data(1, None)]

    assert tp.evaluate(TENS.aggregate(n=agg.call(Size, "x")), series([3]))["n"].type == pa.int64()
    assert rows(tp.evaluate(TENS.apply(One), series([3]))) == [(0, 10, 1, None)]


def test_a_named_tuple_goes_by_name_and_may_still_stand_for_a_list():
    def results(output, result):
        return tp.evaluate(POINTS.select(y=tp.call(udm.function(output=output)(lambda: result))), series([0]))["y"]

    assert results({"name": str, "n": int}, Named(1, "a")).to_pylist() == [{"name": "a", "n": 1}]
    assert results(list[int], Named(1, None)).to_pylist() == [[1, None]]
    with refused(tp.ModuleError, "returned Named(n=1.5, name='a')", "its output type is struct"):
        results(Named, Named(1.5, "a"))
    with refused(tp.ModuleError, "Chain contains itself"):
        results(Chain, None)


@dataclass
class Chain:
    rest: Chain | None


def test_a_record_that_is_part_of_the_state_is_copied():
    class Size(udm.IncrementalUDA):
        def create_state(self):
            return Data(0, None)

        def add(self, state, values):
            state.n += len(values)
            return state

        remove = None

        def compute_result(self, state) -> Data:
            return state

    growing = POINTS.with_duration(None).window(tp.Snapshot()).aggregate(r=agg.call(Size, "x")).unnest("r")
    assert tp.evaluate(growing, series([1, 1, 1]))["n"].to_pylist() == [1, 2, 3]


def test_unnest_spreads_fields_in_place_and_refuses_a_clash():
    data = [{"t": 0, "a": 1, "s": {"s": 2, "b": 3}, "z": 4}, {"t": 1, "a": 5, "s": None, "z": 6}]
    found = tp.evaluate(POINTS.drop("t").unnest("s"), data)
    assert (found.column_names[2:], rows(found)) == (list("asbz"), [(0, 1, 1, 2, 3, 4), (1, 2, 5, None, None, 6)])
    assert rows(tp.evaluate(POINTS.unnest("s").rename(b="c").where(col("c") > 2).select("c"), data)) == [(0, 1, 3)]
    assert "s_b" in tp.evaluate(POINTS.rename(a="b").unnest("s", prefix="s_"), data).column_names
    with refused(tp.QueryError, "two columns the name 'b'", "prefix="):
        tp.evaluate(POINTS.rename(a="b").unnest("s").select("z"), data)
    with refused(tp.QueryError, "'_end', the engine's own"):
        tp.evaluate(POINTS.unnest("x", prefix="_"), series([{"end": 1}]))
    with refused(tp.QueryError, "takes a struct column, but 'a' is int64"):
        tp.evaluate(POINTS.unnest("a"), data)


def test_unnest_waits_for_a_struct_that_is_null_at_first():
    tens = POINTS.unnest("x").unnest("inner").window(tp.Tumbling(10))
    engine, query = started(tens.aggregate(n=agg.count(), total=agg.sum("a")))
    engine.push("s", [{"t": 0, "x": None}])
    engine.push("s", [{"t": 1, "x": {"inner": {"a": 2}}}])
    engine.finish()
    assert rows(tp.history(query.read())) == [(0, 10, 2, 2)]


def test_a_field_does_not_decide_how_a_file_s_column_of_its_name_is_read(tmp_path):
    def parsed(text) -> Data:
        return Data(int(text[:-2]), text[-2:])

    (tmp_path / "a.csv").write_text("t,n\n1,12kg\n2,5kg\n")
    call = tp.call(parsed, "n")
    for structs in POINTS.select(s=call), POINTS.with_columns(s=call).drop("n").shift_time(1):
        total = structs.unnest("s").window(tp.Tumbling(10)).aggregate(total=agg.sum("n"))
        assert rows(tp.evaluate(total, files.read(tmp_path / "a.csv"))) == [(0, 10, 17)]


def test_an_edit_after_unnest_retracts_through_the_old_steps():
    def above(limit):
        return counted(CHANGES.unnest("s").where(col("a") > limit))

    engine, _ = started(above(0), "eager")
    engine.push("s", [tp.Insert(1, 2, {"s": {"a": a}}) for a in (1, 9)])
    snapshot, (engine, query) = engine.snapshot(), started(above(5), "eager")
    engine.restore(snapshot, evolve=True)
    engine.push("s", [tp.Retract(1, 2, 1, {"s": {"a": 1}})])
    assert rows(tp.history(query.read())) == [(0, 10, 1)]


def test_unnest_follows_a_struct_that_gains_a_field():
    engine, query = started(POINTS.unnest("x").drop("t"), "eager")
    engine.push("s", [{"t": 0, "x": {"a": 1}}])
    engine.push("s", [{"t": 1, "x": {"a": 1.5, "b": "new"}}])
    assert rows(tp.history(query.read())) == [(0, 1, 1, None), (1, 2, 1.5, "new")]


@pytest.mark.parametrize("vectorized", [False, True])
def test_an_unannotated_function_is_a_condition_wherever_one_is_wanted(vectorized):
    def queries(big):
        return [
            POINTS.where(big),
            POINTS.where(~big | (big & (col("x") < 4))),
            POINTS.where(big.fill_null(True)),
            POINTS.where(big == False),  # noqa: E712
            POINTS.select(y=tp.when(big).then(1)),
            POINTS.join(POINTS.select(y="x"), where=big),
            POINTS.band_join(POINTS.select(y="x"), where=big, how="anti"),
            POINTS.match("a a", {"a": big}, {"n": agg.count()}, contiguity="skip"),
            TENS.match("a a", {"a": big}, {"n": agg.count()}, contiguity="skip"),
            TENS.aggregate(n=agg.count().where(big)),
            counted(POINTS, tp.Delimited(big)),
            tp.edges("s", time="t", delete=big),
        ]

    call, data = tp.call(udm.function(vectorized=vectorized)(lambda x: x > 2), "x"), series([1, 3, 2, 5])
    for found, expected in zip(queries(call), queries(col("x") > 2), strict=True):
        assert tp.evaluate(found, data).equals(tp.evaluate(expected, data)), found
    assert tp.evaluate(POINTS.where(call).select(y=call), data)["y"].type == pa.float64()
    with refused(tp.ModuleError, "for the arguments (3)", "Return True, False or None"):
        tp.evaluate(POINTS.where(tp.call(udm.function(vectorized=vectorized)(lambda x: x / 2), "x")), series([3]))


@pytest.mark.parametrize("argument", ["x", ["x", "n"], "nested", None])
@pytest.mark.parametrize("spec", [tp.Tumbling(10), tp.Snapshot()])
def test_remove_gets_the_nan_that_add_got_even_after_a_restore(argument, spec):
    class Size(Summarise):
        def compute_result(self, state) -> int:
            return len(state)

    payloads = [{"x": math.nan, "n": n, "nested": {"items": [None, math.nan]}} for n in range(3)]
    stream = CHANGES.window(spec).aggregate(size=agg.call(Size, argument))
    engine, query = started(stream, "eager")
    engine.push("s", [tp.Insert(0, 10, payload) for payload in payloads])
    snapshot = engine.snapshot()
    engine, query = started(stream, "eager")
    engine.restore(snapshot)
    for payload in payloads[:2]:
        engine.push("s", [tp.Retract(0, 10, 0, payload)])
    assert rows(tp.history(query.read())) == [(0, 10, 1)]
