import dataclasses
import gc
import pickle
import threading
import weakref

import cloudpickle
import pytest

import temporal as tp
import udm
from temporal import agg, col, hosting
from temporal.operators import failures
from tests.temporal.support import CHANGES, POINTS, at, refused, series, started
from udm.setups import KEPT_UNUSED


@pytest.fixture
def scale():
    """A class of its own for each test, so that none finds a set-up done."""

    class Scale(udm.UDF):
        set_ups = []

        def __init__(self, factor=2):
            self.factor, self.made, self.step = factor, {}, 1  # `step` is no method of a UDF

        def setup(self):
            self.set_ups.append(self.factor)
            self.made["lock"] = threading.Lock()  # cannot be pickled

        def __call__(self, x) -> float:
            with self.made["lock"]:
                return self.factor(x) if callable(self.factor) else x * self.factor

    return Scale


def results(expression, *values):
    return tp.evaluate(POINTS.select(y=expression), series(values))["y"].to_pylist()


@pytest.mark.parametrize("given_as", ["class", "instance", "name"])
def test_one_set_up_serves_every_push_widening_and_restore(scale, given_as):
    repository = udm.Repository()
    repository.register("scale")(scale)
    assert repository.get("scale").kind == "UDF"
    calls = {"class": tp.call(scale, "x", factor=3), "instance": tp.call(scale(3), "x")}
    stream = POINTS.select(y=calls.get(given_as, tp.call("scale", "x", factor=3)))
    engine, query = started(stream, "eager", repository=repository)
    engine.push("s", series([1]).slice(0, 0))
    assert "y=" in engine.explain()
    assert scale.set_ups == []
    engine.push("s", at(1, x=1))
    engine.push("s", at(2, x=2.5))
    snapshot = engine.snapshot()
    engine, query = started(stream, "eager", repository=repository)
    engine.restore(snapshot)
    engine.push("s", at(3, x=3))
    assert (tp.history(query.read())["y"].to_pylist(), scale.set_ups) == ([3, 7.5, 9], [3])
    assert cloudpickle.dumps(stream)


def test_tasks_that_unpickle_a_stage_share_a_set_up_and_cutting_runs_none(tmp_path):
    class Double(udm.UDF):
        def setup(self):
            self.log = (tmp_path / "log").open("a")  # cannot be pickled
            with self.log:
                self.log.write("set up")

        def __call__(self, x):
            return 2 * x

    stage = hosting.cut(POINTS.select(y=tp.call(Double, "x")), series([1]).schema, 1)
    assert not (tmp_path / "log").exists()
    for _ in range(3):
        (batch,) = hosting.run_stage(pickle.loads(cloudpickle.dumps(stage)), series([4]).to_batches())
        assert (batch["y"].to_pylist(), (tmp_path / "log").read_text()) == ([8], "set up")


def test_each_set_of_parameters_has_its_own_set_up(scale):
    factors = [2, 3, 2, lambda x: x + 10, lambda x: x + 20]
    assert [results(tp.call(scale, "x", factor=each), 1)[0] for each in factors] == [2, 3, 2, 11, 21]
    assert len(scale.set_ups) == 4
    instance = scale(5)
    assert results(tp.call(instance, "x"), 1) == [5]
    instance.factor = 6
    assert (results(tp.call(instance, "x"), 1), instance.made) == ([6], {})


def test_an_instance_with_slots_or_a_lock_is_told_apart_by_its_other_attributes():
    @dataclasses.dataclass(slots=True)
    class Total(udm.UDF):
        parts: list
        lock: object

        def setup(self):
            self.parts = sum(self.parts)

        def __call__(self):
            return self.parts

    instance = Total([1], threading.Lock())
    assert results(tp.call(instance), 0) == [1]
    instance.parts.append(2)
    assert results(tp.call(instance), 0) == [3]


def test_a_search_over_parameters_does_not_keep_every_model():
    alive = weakref.WeakSet()

    class Model(udm.UDF):
        def __init__(self, size):
            self.size = size

        def setup(self):
            alive.add(self)

        def __call__(self):
            return self.size

    for size in range(2 * KEPT_UNUSED):
        assert results(tp.call(Model, size=size), 0) == [size]
    gc.collect()
    assert len(alive) == KEPT_UNUSED


def test_a_failed_set_up_is_blamed_on_no_row_and_is_tried_again(tmp_path):
    class Offset(udm.UDF):
        def __init__(self, path):
            self.path = path

        def setup(self):
            self.offset = int(self.path.read_text())

        def __call__(self, x):
            return x + self.offset

    call = tp.call(Offset, "x", path=tmp_path / "offset")
    token = failures.COLLECTED.set(blamed := [])
    try:
        with refused(tp.ModuleError, "'Offset' raised FileNotFoundError in its setup"):
            tp.evaluate(POINTS.with_duration(call.cast(int)), series([1, 2]))
    finally:
        failures.COLLECTED.reset(token)
    (tmp_path / "offset").write_text("5")
    assert (results(call, 1, 2), blamed) == ([6, 7], [])


def test_other_parameters_or_other_code_cannot_retract_what_was_given(scale):
    def totals(*arguments, **params):
        return CHANGES.select(y=tp.call(*arguments, **params)).window(tp.Tumbling(10)).aggregate(s=agg.sum("y"))

    engine, _ = started(totals(scale, "x", factor=2))
    engine.push("s", [tp.Insert(1, 2, {"x": 1})])
    with refused(tp.SnapshotError, "factor was 2 and is now 3"):
        started(totals(scale, "x", factor=3))[0].restore(engine.snapshot())
    edited = type("Scale", (scale,), {"__call__": lambda self, x: -x})
    with refused(tp.SnapshotError, "other code in the function 'Scale'"):
        started(totals(edited, "x", factor=2))[0].restore(engine.snapshot())


def test_a_plain_function_takes_parameters_as_keywords():
    def power(x, *, exponent):
        return x**exponent

    both = POINTS.select(a=tp.call(power, "x", exponent=2), b=tp.call(power, "x", exponent=3))
    assert tp.evaluate(both, series([2])).select(["a", "b"]).to_pylist() == [{"a": 4, "b": 8}]
    with refused(tp.ModuleError, "no parameter 'exponnt'. Did you mean 'exponent'?"):
        results(tp.call(power, "x", exponnt=2), 1)
    with refused(tp.ModuleError, "needs a value for 'exponent'"):
        results(tp.call(power, "x"), 1)
    with refused(tp.QueryError, "exponent= is a parameter"):
        tp.call(power, "x", exponent=col("x"))


def test_slips_are_named(scale):
    class Misspelt(udm.UDF):
        def set_up(self):
            self.model = 1

        def __call__(self, x):
            return self.model

    with refused(tp.ModuleError, "`set_up`", "Did you mean 'setup'?"):
        results(tp.call(Misspelt, "x"), 1)
    with refused(tp.ModuleError, "must define __call__"):
        results(tp.call(type("Empty", (udm.UDF,), {}), "x"), 1)
    with refused(tp.QueryError, "is not a UDA", "tp.call"):
        tp.evaluate(POINTS.window(tp.Tumbling(5)).aggregate(y=agg.call(scale, "x")), series([1]))
