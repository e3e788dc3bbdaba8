"""What the engine does with a `MergeableUDA`'s states."""

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
import udm
from temporal import agg
from udm.testing import LawError, check

POINTS = tp.points("a", time="t", lateness=0)
ROWS = pa.table({"t": np.arange(60), "v": np.arange(60) % 23})


class Kinds(udm.MergeableUDA[set[int], list[int], int]):
    def create_state(self):
        return set()

    def add(self, state, values):
        state.update(values)
        return state

    def merge(self, state, other):
        state |= other
        return state

    def compute_result(self, state) -> int:
        return len(state)


class Vectorized(Kinds):
    vectorized = True

    def add(self, state, values):
        return super().add(state, values.tolist())


class Batched(Kinds):
    @udm.batched
    def add(self, states, values, bounds):
        return [state | set(run.tolist()) for state, run in zip(states, np.split(values, bounds[1:-1]), strict=True)]


class ReturnsOther(Kinds):
    def merge(self, state, other):
        return super().merge(state, other) if state else other


class KeepsParts(Kinds):
    def create_state(self):
        return {}

    def add(self, state, values):
        for value in values:
            state.setdefault(value % 2, set()).add(value)
        return state

    def merge(self, state, other):
        for key, values in other.items():
            state.setdefault(key, values).update(values)
        return state

    def compute_result(self, state) -> int:
        return sum(map(len, state.values()))


class EditsOther(Kinds):
    def merge(self, state, other):
        while other:
            state.add(other.pop())
        return state


class ForgetsToReturn(Kinds):
    def merge(self, state, other):
        state |= other


class Overwrites(Kinds):
    def merge(self, state, other):
        return set(other)


class KeepsTheLast(Kinds):
    def add(self, state, values):
        return {values[-1]}

    def compute_result(self, state) -> int:
        return max(state)


class LostInPickling(set):
    def __reduce__(self):
        return LostInPickling, ()

    def __deepcopy__(self, memo):
        return LostInPickling(self)


class Unsaved(Kinds):
    def create_state(self):
        return LostInPickling()


def sliding(aggregate):
    engine = tp.Engine()
    query = engine.start(POINTS.window(tp.Hopping(16, 2)).aggregate(n=aggregate), "speculative")
    for batch in ROWS.to_batches(7):
        engine.push("a", batch)
    engine.finish()
    return tp.history(query.read()).to_pylist()


@pytest.mark.parametrize("module", [Kinds, Vectorized, Batched, ReturnsOther, KeepsParts])
def test_no_window_sees_another_one_s_values(module):
    assert sliding(agg.call(module, "v")) == sliding(agg.count_distinct("v"))


@pytest.mark.parametrize(("module", "message"), [(EditsOther, "only `state`"), (ForgetsToReturn, "no `return`")])
def test_the_engine_catches_a_slip_in_merge(module, message):
    with pytest.raises(udm.ModuleError, match=f"{module.__name__}.*{message}"):
        sliding(agg.call(module, "v"))


@pytest.mark.parametrize("window", [tp.Hopping(20_000, 10_000), tp.Session(5000)], ids=str)
def test_append_only_events_are_added_once_and_not_kept(window):
    added = []

    class Counting(Kinds):
        def add(self, state, values):
            added.extend(values)
            return super().add(state, values)

    engine, windowed = tp.Engine(), POINTS.window(window).aggregate(n=agg.call(Counting, "v"))
    engine.start(windowed)
    engine.start(POINTS.window(tp.Tumbling(5000)).aggregate(m=agg.call(Counting, "v")))
    engine.push("a", pa.table({"t": np.arange(19_000), "v": np.arange(19_000) % 3}))
    assert len(added) == 19_000
    assert len(engine.snapshot()) < 50_000
    assert "stores no events" in windowed.explain()


def test_saved_states_go_through_migrate():
    class Negated(Kinds):
        state_version = 2

        def migrate(self, state, from_version):
            return {-value for value in state}

        def add(self, state, values):
            return super().add(state, [-value for value in values])

    def started(module):
        repository = udm.Repository()
        repository.register("kinds")(module)
        engine = tp.Engine(repository=repository)
        return engine, engine.start(POINTS.window(tp.Tumbling(60)).aggregate(n=agg.call("kinds", "v")))

    (old, _), (new, query) = started(Kinds), started(Negated)
    old.push("a", ROWS[:30])
    new.restore(old.snapshot())
    new.push("a", ROWS[30:])
    new.finish()
    assert tp.history(query.read())["n"].to_pylist() == [23]


def test_order_cannot_be_declared_to_matter():
    with pytest.raises(udm.ModuleError, match="order must not matter"):
        sliding(agg.call(type("Ordered", (Kinds,), {"commutative": False}), "v"))


@pytest.mark.parametrize("module", [Kinds, Vectorized, Batched])
def test_check_passes_a_lawful_module(module):
    check(module, examples=15)


@pytest.mark.parametrize(
    ("module", "law"),
    [
        (EditsOther, "other"),
        (ReturnsOther, "other"),
        (KeepsParts, "other"),
        (ForgetsToReturn, "state"),
        (Overwrites, "merge"),
        (KeepsTheLast, "order"),
        (Unsaved, "state"),
    ],
)
def test_check_names_the_broken_law(module, law):
    with pytest.raises(LawError) as raised:
        check(module, examples=15)
    assert raised.value.law == law
