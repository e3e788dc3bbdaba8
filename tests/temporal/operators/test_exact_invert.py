"""When the engine calls an `AlgebraicUDA`'s `invert`, and what it then need not store."""

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
import udm
from temporal import agg
from udm.testing import LawError, check

CHANGES = tp.changes("a", clock="int", schema={"v": int})
inverted = []


class Total(udm.AlgebraicUDA):
    commutative, output = True, int

    def lift(self, value):
        return value

    def combine(self, a, b):
        return a + b

    def invert(self, whole, first):
        inverted.append(first)
        return whole - first

    def lower(self, partial):
        return partial


class Exact(Total):
    exact_invert = True


class Compiled(Exact):
    compiled = True

    def invert(self, whole, first):
        return whole - first


@pytest.fixture(autouse=True)
def _no_calls_yet():
    inverted.clear()


def totals(module, **others):
    return CHANGES.window(tp.Tumbling(10_000)).aggregate(total=agg.call(module, "v"), n=agg.count(), **others)


def inserts(count):
    return pa.table({"_start": (t := np.arange(count)), "_end": t + 1, "v": t})


def started(stream, module=None, version="1"):
    repository = udm.Repository()
    if module:
        repository.register("total", version=version)(module)
    engine = tp.Engine(repository=repository)
    return engine, engine.start(stream, name="q")


def finished(engine, query):
    engine.finish()
    return tp.history(query.read())["total"].to_pylist()


@pytest.mark.parametrize(("module", "calls"), [(Total, []), (Exact, [7]), (Compiled, [])])
def test_only_an_exact_invert_takes_retractions_and_then_no_events_are_stored(module, calls):
    engine, query = started(totals(module))
    engine.push("a", inserts(5000))
    engine.push("a", [tp.Retract(7, 8, 7, {"v": 7})])
    stored = sum(each["state_rows"] for each in engine.stats()["operators"])
    assert (stored < 10, "stores no events" in totals(module).explain()) == (module.exact_invert,) * 2
    assert (finished(engine, query), inverted) == ([sum(range(5000)) - 7], calls)


@pytest.mark.parametrize("window", [tp.Rows(4, 1), tp.Hopping(4, 1), tp.Trailing(4)], ids=str)
@pytest.mark.parametrize("module", [Total, Exact])
def test_only_an_exact_invert_shifts_windows(module, window):
    rows = [{"t": t, "v": t * t} for t in (0, 1, 3, 4, 5, 6, 7, 2)]
    windows = tp.points("a", time="t").window(window)
    found = tp.evaluate(windows.aggregate(total=agg.call(module, "v")), rows)
    assert found == tp.evaluate(windows.aggregate(total=agg.sum("v")), rows)
    assert bool(inverted) == module.exact_invert


def test_queries_that_come_and_go_leave_the_slices_open():
    engine, query = started(totals(Exact))
    other = engine.start(totals(Exact), "eager")
    engine.start(CHANGES.window(tp.Tumbling(3)).aggregate(total=agg.call(Exact, "v"), n=agg.count()))
    engine.push("a", inserts(5))
    other.stop()
    engine.push("a", [tp.Retract(3, 4, 3, {"v": 3})])
    assert finished(engine, query) == [7]


def test_a_late_query_ignores_the_retraction_of_an_event_that_it_missed():
    engine, _ = started(CHANGES)
    engine.push("a", [tp.Insert(1, None, {"v": 100})])
    query = engine.start(totals(Exact))
    engine.push("a", [tp.Insert(2, None, {"v": 1}), tp.Insert(3, None, {"v": 2}), tp.Retract(1, None, 1, {"v": 100})])
    engine.push("a", [tp.Insert(10_001, 10_002, {"v": 4})])
    assert finished(engine, query) == [7]


@pytest.mark.parametrize(("old", "new"), [(Total, Exact), (Exact, Compiled), (Compiled, Exact)])
def test_another_version_takes_over(old, new):
    (before, _), (engine, query) = started(totals("total"), old), started(totals("total"), new, "2")
    before.push("a", inserts(5))
    engine.restore(before.snapshot())
    engine.push("a", [tp.Retract(3, 4, 3, {"v": 3})])
    assert finished(engine, query) == [7]


@pytest.mark.parametrize(
    ("module", "others", "message"), [(Total, {}, "Declare it again"), (Exact, {"top": agg.max("v")}, "no events")]
)
def test_a_change_that_needs_the_events_is_refused(module, others, message):
    (before, _), (engine, _) = started(totals("total"), Exact), started(totals("total", **others), module)
    before.push("a", inserts(5))
    with pytest.raises(tp.SnapshotError, match=message):
        engine.restore(before.snapshot(), evolve=True)


def test_the_declaration_needs_the_method():
    with pytest.raises(udm.ModuleError, match="no method invert"):
        started(totals(type("Bare", (Exact,), {"invert": None})))


def test_check_passes_integers_and_refuses_floats():
    check(Exact, examples=20)
    with pytest.raises(LawError) as raised:
        check(type("Floats", (Exact,), {"output": float}), examples=40)
    assert raised.value.law == "exact_invert"
