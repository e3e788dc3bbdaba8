"""A module's result is its own copy, and a module's ordinary slips are errors."""

import datetime
import heapq
import threading

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
import udm
from temporal import agg
from tests.temporal.support import INTERVALS, POINTS, at, refused, series, started

TENS = POINTS.window(tp.Tumbling(10))
SNAPSHOTS = INTERVALS.window(tp.Snapshot())
OVERLAPPING = [{"a": 0, "b": 5}, {"a": 1, "b": 9}]


def variant(base, **attributes):
    return type("Slip", (base,), attributes)


def results(stream, data):
    return tp.evaluate(stream, data)["r"].to_pylist()


class Bag:
    def create_state(self, *window):
        return []

    def add(self, state, values, *window):
        state += values
        return state

    def remove(self, state, values, *window):
        for value in values:
            state.remove(value)
        return state


class Least(Bag, udm.IncrementalUDA):
    def compute_result(self, state) -> int:
        return min(state)


class Members(udm.AlgebraicUDA):
    commutative = True

    def lift(self, value):
        return [value]

    def combine(self, a, b):
        return a + b

    def lower(self, partial) -> int:
        return len(partial)


class Seen(udm.Scan):
    output = {"r": int}

    def create_state(self):
        return []

    def step(self, state, payload):
        return [*state, payload["t"]], [{"r": len(state)}]


@pytest.mark.parametrize(
    ("output", "wrap"),
    [(list[int], lambda x: x), ({"all": list[int]}, lambda x: {"all": x}), (list[list[int]], lambda x: [x])],
)
def test_an_aggregate_may_return_its_state(output, wrap):
    module = variant(Least, output=output, compute_result=lambda self, state: wrap(state))
    assert results(SNAPSHOTS.aggregate(r=agg.call(module, "a")), OVERLAPPING) == [wrap([0]), wrap([0, 1]), wrap([1])]


def test_an_operators_rows_may_hold_its_state():
    class Everything(Bag, udm.IncrementalUDO):
        output, reads = {"r": pa.list_(pa.struct({"a": pa.int64()}))}, ["a"]

        def compute_result(self, state):
            return [{"r": state}]

    assert results(SNAPSHOTS.apply(Everything), OVERLAPPING) == [[{"a": 0}], [{"a": 0}, {"a": 1}], [{"a": 1}]]


def test_a_generator_may_change_what_it_has_yielded():
    class Growing(udm.TimeSensitiveUDO):
        output = {"r": list[int]}

        def compute_result(self, events, window):
            row = {"r": []}
            for event in events:
                row["r"].append(event.start)
                yield udm.Event(event.start, event.end, row)

    assert results(TENS.apply(Growing), at(1, 2)) == [[1], [1, 2]]


def test_lower_and_step_may_refill_an_array():
    buffer = np.zeros(1, np.int64)

    def filled(value):
        buffer[0] = value
        return buffer

    lowering = variant(Members, output=list[int], lower=lambda self, partial: filled(len(partial)))
    assert results(TENS.aggregate(r=agg.call(lowering, "t")), at(1, 2, 11)) == [[2], [1]]
    scan = variant(Seen, output={"r": list[int]}, step=lambda self, state, row: (state, [{"r": filled(row["t"])}]))
    assert results(POINTS.scan(scan), at(1, 2)) == [[1], [2]]


def test_a_vectorized_function_may_refill_its_array():
    buffer = np.zeros(1)
    halve = udm.function(vectorized=True)(lambda t: np.divide(t, 2, out=buffer))
    engine, query = started(POINTS.select(r=tp.call(halve, "t")))
    for time in (2, 4):
        engine.push("s", at(time))
        engine.advance("s", time)
    assert tp.history(query.read())["r"].to_pylist() == [1, 2]


def extends_left(self, a, b):
    a += b
    return a


def extends_right(self, a, b):
    b += a
    return b


def extends_long_ones(self, a, b):
    return extends_left(self, a, b) if min(a) > 20_000 else a + b


@pytest.mark.parametrize("combine", [extends_left, extends_right, extends_long_ones])
@pytest.mark.parametrize("commutative", [True, False])
def test_a_combine_that_edits_its_argument_is_refused(combine, commutative):
    module = variant(Members, combine=combine, commutative=commutative)
    with refused(tp.ModuleError, "'Slip'", "combine changed its argument"):
        results(POINTS.window(tp.Hopping(5, 1)).aggregate(r=agg.call(module, "t")), series(range(40_000)))


def test_an_edit_is_seen_inside_a_local_class_and_an_array():
    class Histogram:
        def __init__(self, value):
            self.bins, self.rule = np.bincount([value], minlength=10), lambda: None

    def combine(self, a, b):
        a[0].bins += b[0].bins
        return a

    module = variant(Members, lift=lambda self, value: (Histogram(value),), combine=combine)
    with refused(tp.ModuleError, "combine changed its argument"):
        results(TENS.aggregate(r=agg.call(module, "t")), at(1, 2))


def test_an_edit_that_changes_nothing_the_second_time_is_refused():
    def combine(self, a, b):
        a |= b
        return a

    module = variant(Members, lift=lambda self, value: {value}, combine=combine)
    with refused(tp.ModuleError, "combine changed its argument"):
        results(POINTS.window(tp.Hopping(2, 1)).aggregate(r=agg.call(module, "t")), at(1, 2))


def test_a_lower_that_edits_its_argument_is_refused():
    module = variant(Members, lower=lambda self, partial: partial.pop())
    with refused(tp.ModuleError, "in window [0, 10)", "lower changed its argument"):
        results(TENS.aggregate(r=agg.call(module, "t")), at(1))


def appends(self, state, payload):
    state.append(payload["t"])
    return state, []


def appends_lazily(self, state, payload):
    return state, ({"r": state.append(1)} for _ in range(1))


@pytest.mark.parametrize("step", [appends, appends_lazily])
def test_a_step_that_edits_its_state_is_refused(step):
    with refused(tp.ModuleError, "'Slip'", "for the event at 1", "step changed its argument"):
        results(POINTS.scan(variant(Seen, step=step)), at(1))


def test_a_state_that_cannot_be_pickled_still_runs():
    module = variant(Seen, create_state=lambda self: [threading.Lock()])
    assert results(POINTS.scan(module), at(1, 2)) == [1, 2]


def test_a_result_that_uses_up_the_state_is_refused_but_tidying_is_not():
    draining = variant(Least, compute_result=lambda self, state: heapq.heappop(state))
    with refused(tp.ModuleError, "compute_result used up its state"):
        results(SNAPSHOTS.aggregate(r=agg.call(draining, "a")), OVERLAPPING)
    sorting = variant(Least, compute_result=lambda self, state: state.sort(reverse=True) or state[0])
    assert results(SNAPSHOTS.aggregate(r=agg.call(sorting, "a")), OVERLAPPING) == [0, 1, 1]


def test_a_state_that_windows_share_is_refused_but_a_random_one_is_not():
    shared = []
    with refused(tp.ModuleError, "create_state returned a state that another window has changed"):
        results(TENS.aggregate(r=agg.call(variant(Least, create_state=lambda self: shared), "t")), at(1, 11))
    seeds = iter(range(100, 200))
    seeded = variant(Least, create_state=lambda self: [next(seeds)])
    assert results(TENS.aggregate(r=agg.call(seeded, "t")), at(1, 11)) == [1, 11]


def forgets(self, *arguments):
    len(arguments)


@pytest.mark.parametrize(
    ("base", "method"),
    [
        (udm.UDA, "compute_result"),
        (udm.TimeSensitiveUDA, "compute_result"),
        (Least, "compute_result"),
        (Least, "add"),
        (Least, "remove"),
        (Members, "lift"),
        (Members, "combine"),
        (Members, "lower"),
    ],
)
def test_an_aggregate_without_a_return_is_refused(base, method):
    with refused(tp.ModuleError, "'Slip'", f"{method} returned None", "no `return`"):
        results(SNAPSHOTS.aggregate(r=agg.call(variant(base, **{method: forgets}), "a")), OVERLAPPING)


def test_a_function_without_a_return_is_refused():
    with refused(tp.ModuleError, "'forgets'", "no `return`"):
        results(POINTS.select(r=tp.call(forgets, "t")), at(1))


def test_a_function_may_refill_its_list():
    pair = [0, 0]

    def neighbours(t) -> list[int]:
        pair[:] = t - 1, t + 1
        return pair

    assert results(POINTS.select(r=tp.call(neighbours, "t")), at(1, 5)) == [[0, 2], [4, 6]]


def test_a_null_that_is_meant_is_a_result():
    def never(self, values):
        return None

    def of_pairs(self, values):  # noqa: RET503
        if len(values) == 2:
            return sum(values)

    for method, expected in ((never, [None, None]), (of_pairs, [3, None])):
        module = variant(udm.UDA, compute_result=method)
        assert results(TENS.aggregate(r=agg.call(module, "t")), at(1, 2, 11)) == expected


@pytest.mark.parametrize(
    ("stream", "message"),
    [
        (TENS.apply(variant(udm.UDO, compute_result=lambda self, rows: None)), "None in place of its rows"),
        (POINTS.scan(variant(Seen, step=lambda self, state, payload: (state, None))), "None in place of its rows"),
        (POINTS.scan(variant(Seen, step=forgets)), "must return a pair (state, rows)"),
    ],
)
def test_none_is_not_a_list_of_rows(stream, message):
    with refused(tp.ModuleError, "'Slip'", message):
        tp.evaluate(stream, at(1))


def test_an_operator_may_yield_nothing():
    def compute_result(self, rows):
        yield from ()

    assert not len(tp.evaluate(TENS.apply(variant(udm.UDO, compute_result=compute_result)), at(1)))


def giving(row):
    """A grouped query for each kind of module that gives rows."""
    keyed, declared = POINTS.group_by("k"), {"output": {"k": int, "r": int}}
    windows = keyed.window(tp.Tumbling(10))
    timed = variant(udm.TimeSensitiveUDO, compute_result=lambda self, *_: [udm.Event(1, 2, row)], **declared)
    return [
        windows.apply(variant(udm.UDO, compute_result=lambda self, rows: [row], **declared)),
        windows.apply(variant(udm.UDO, compute_result=lambda self, rows: [row], reads=[], **declared)),
        windows.apply(timed),
        keyed.scan(variant(Seen, step=lambda self, state, payload: (state, [row]))),
    ]


@pytest.mark.parametrize("stream", [*giving({"k": 7, "r": 0}), *giving({"k": None})])
def test_a_row_that_contradicts_its_key_is_refused(stream):
    with refused(tp.ModuleError, "'Slip' gave k=", "contradicts the group's key"):
        tp.evaluate(stream, at(1, k=7) + at(2, k=8))


def test_a_key_from_a_module_that_cannot_know_it_is_refused():
    module = variant(udm.UDO, output={"k": int}, reads=[], commutative=True, compute_result=lambda *_: [{"k": 9}])
    with refused(tp.ModuleError, "'Slip' gave", "key"):
        tp.evaluate(POINTS.group_by("k").window(tp.Tumbling(10)).apply(module), at(1, k=7))


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([3, None, 1]),
        pa.array([0.1, float("nan"), None], pa.float32()),
        pa.array(["b", None, "a"]),
        pa.array([True, None, False]),
        pa.array([datetime.datetime(2025, 1, day) for day in (3, 1, 2)], pa.timestamp("us", "Asia/Tokyo")),
        pa.array([datetime.date(2025, 1, 1), None, datetime.date(2024, 1, 1)]),
    ],
)
@pytest.mark.parametrize("vectorized", [False, True])
def test_a_row_may_repeat_its_key(keys, vectorized):
    def compute_result(self, rows):
        return [{name: values[0] for name, values in rows.items()}] if vectorized else rows

    module = variant(udm.UDO, compute_result=compute_result, vectorized=vectorized)
    found = tp.evaluate(POINTS.group_by("x").window(tp.Hopping(2, 1)).apply(module), series(keys))
    assert sorted(found["t"].to_pylist()) == [0, 0, 1, 1, 2, 2]
