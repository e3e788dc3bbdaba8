import pickle
import random
import threading
from collections import Counter
from itertools import pairwise

import pyarrow as pa
import pytest
from hypothesis import strategies as st

import udm
from udm import Event
from udm.testing import LawError, check


class Sum(udm.UDA):
    commutative = True

    def compute_result(self, values):
        return sum(values)


class RunningSum(udm.IncrementalUDA):
    def create_state(self):
        return 0

    def add(self, state, values):
        return state + sum(values)

    def remove(self, state, values):
        return state - sum(values)

    def compute_result(self, state):
        return state


class Mean(udm.AlgebraicUDA):
    commutative = True

    def lift(self, value):
        return [value, 1]

    def combine(self, a, b):
        return [a[0] + b[0], a[1] + b[1]]

    def invert(self, whole, first):
        return [whole[0] - first[0], whole[1] - first[1]]

    def lower(self, partial):
        return partial[0] / partial[1]


class Tally(udm.IncrementalTimeSensitiveUDO):
    output = {"v": int}
    reads = ["v"]
    time_bound = True

    def create_state(self, window):
        return Counter()

    def add(self, state, events, window):
        state.update((e.start, e.end, e.payload["v"]) for e in events)
        return state

    def remove(self, state, events, window):
        state.subtract((e.start, e.end, e.payload["v"]) for e in events)
        return state

    def compute_result(self, state, window):
        return (Event(start, end, {"v": v}) for start, end, v in state.elements())


class Rises(udm.TimeSensitiveUDO):
    output = {"by": int}
    time_bound = True

    def compute_result(self, events, window):
        for a, b in pairwise(events):
            if b.payload["v"] > a.payload["v"]:
                yield Event(b.start, b.start + 1, {"by": b.payload["v"] - a.payload["v"]})


class Copy(udm.UDO):
    def compute_result(self, values):
        return values


class Account:
    def __init__(self, balance):
        self.balance = balance
        self.owner = self  # comparing states must survive a cycle


class Balance(udm.Scan):
    output = {"balance": int}

    def create_state(self):
        return Account(0)

    def step(self, state, payload):
        balance = state.balance + payload["v"]
        return Account(balance), [{"balance": balance}]


def variant(base, **members):
    return type(f"Faulty{base.__name__}", (base,), members)


def remembers(self, values):
    self.total = getattr(self, "total", 0) + sum(values)
    return self.total


def deposits_in_place(self, state, payload):
    state.balance += payload["v"]
    return state, []


def combines_in_place(self, a, b):
    a[:] = Mean.combine(self, a, b)
    return a


def drains(self, state, window):
    events = list(Tally.compute_result(self, state, window))
    state.clear()
    return events


def pops(self, values):
    for row in values:
        yield {"v": row.pop("v")}


def peaks(self, events, window):
    top = max(events, key=lambda event: event.payload["v"])
    return [Event(top.start, top.start + 1, {"by": top.payload["v"]})]


def long_lived(self, events, window):
    return [Event(e.start, e.start + 1, {"by": 0}) for e in events if e.end - e.start > 3]


FAULTS = [
    ("runs", variant(Sum, compute_result=lambda self, values: 1 / values[0])),
    ("deterministic", variant(Sum, compute_result=lambda self, values: random.random())),
    ("deterministic", variant(Sum, compute_result=lambda self, values: random.choice(values))),
    ("deterministic", variant(Sum, compute_result=remembers)),
    ("deterministic", lambda x: x + random.random()),
    ("input", variant(Sum, compute_result=lambda self, values: values.sort())),
    ("input", variant(Copy, output={"v": int}, compute_result=pops)),
    ("input", variant(Mean, combine=combines_in_place)),
    ("output", variant(Sum, output=str)),
    ("output", variant(Mean, output=int)),
    ("output", variant(Mean, output=pa.int64())),
    ("output", variant(Sum, output=list[int], compute_result=lambda self, values: [*values, "x"])),
    ("output", variant(Rises, output={"rise": int})),
    ("output", variant(Rises, compute_result=lambda self, events, window: [Event(5, 5, {"by": 1})])),
    ("output", variant(Rises, compute_result=lambda self, events, window: [{"by": 1}])),
    ("output", variant(Copy, compute_result=lambda self, values: values[0])),
    ("output", variant(Copy, compute_result=lambda self, values: [{"n": len(values)}])),
    ("output", variant(Balance, step=lambda self, state, payload: state)),
    ("output", udm.function(vectorized=True)(lambda x: x.sum())),
    ("remove", variant(RunningSum, remove=lambda self, state, values: state - values[0])),
    ("remove", variant(Tally, remove=lambda self, state, events, window: state)),
    ("order", variant(RunningSum, add=lambda self, state, values: values[-1])),
    ("order", variant(RunningSum, add=lambda self, state, values: state + max(values))),
    ("state", variant(Tally, compute_result=drains)),
    ("state", variant(Tally, add=lambda self, state, events, window: None)),
    ("state", variant(Balance, step=deposits_in_place)),
    ("state", variant(Mean, lift=lambda self, value: [value, 1, threading.Lock()])),
    ("commutative", variant(Sum, compute_result=lambda self, values: values[0])),
    ("commutative", variant(Mean, combine=lambda self, a, b: a, invert=None)),
    ("associative", variant(Mean, combine=lambda self, a, b: [(a[0] + b[0]) / 2, 1])),
    ("invert", variant(Mean, invert=lambda self, whole, first: whole)),
    ("reads", variant(Rises, reads=["price"])),
    ("reads", variant(Sum, reads=[], compute_result=lambda self, rows: sum(r.get("v", 0) for r in rows))),
    ("time_bound", variant(Rises, compute_result=peaks)),
    ("time_bound", variant(Rises, compute_result=long_lived)),
]


@pytest.mark.parametrize(("law", "module"), FAULTS, ids=[law for law, _ in FAULTS])
def test_each_fault_is_laid_at_its_law(law, module):
    with pytest.raises(LawError) as caught:
        check(module, examples=30)
    assert caught.value.law == law


def length(text: str, plus: int) -> int:
    return len(text) + plus


SOUND = [
    Sum,
    RunningSum(),
    Mean,
    Tally,
    Rises,
    Copy,
    Balance,
    variant(Copy, reads=["v"]),
    variant(Sum, vectorized=True, compute_result=lambda self, values: values.mean()),
    variant(Sum, compute_result=lambda self, pairs: sum(a * b for a, b in pairs)),
    variant(Sum, output={"n": pa.int32()}, compute_result=lambda self, values: {"n": len(values)}),
    length,
    udm.function(vectorized=True)(lambda x, y: x * y),
]


@pytest.mark.parametrize("module", SOUND)
def test_sound_modules_pass(module):
    assert check(module, examples=30) is None


@pytest.mark.parametrize("module", [Sum, RunningSum, Mean])
def test_rounding_is_no_alarm_unless_asked_for(module):
    assert check(module, st.floats(-1e15, 1e15)) is None
    with pytest.raises(LawError):
        check(module, st.floats(-1e15, 1e15), tolerance=0)


def test_the_error_shows_the_shrunk_example_and_pickles():
    with pytest.raises(LawError) as caught:
        check(variant(RunningSum, output=int, remove=lambda self, state, values: state))
    error = pickle.loads(pickle.dumps(caught.value))
    assert error.example == {"kept": [0], "removed": [1]}
    assert str(error) == (
        "Module 'FaultyRunningSum' has a `remove` that doesn't undo `add`.\n"
        "Adding only `kept` gives 0, but add(kept), add(removed), remove(removed) gives 1.\n"
        "Smallest example found:\n"
        "    kept = [0]\n"
        "    removed = [1]"
    )


@pytest.mark.parametrize("seed", range(3))
def test_dependence_on_order_shrinks_to_two_values(seed):
    with pytest.raises(LawError) as caught:
        check(variant(Sum, compute_result=lambda self, values: values[-1]), examples=30, seed=seed)
    assert sorted(caught.value.example["inputs"]) == [0, 1]


def test_the_seed_decides_the_examples():
    def tried(seed):
        seen = []
        check(variant(Sum, compute_result=lambda self, values: seen.append(values)), examples=10, seed=seed)
        return seen

    assert tried(1) == tried(1) != tried(2)


def test_a_name_with_parameters_on_a_timestamp_clock():
    assert check("gaps", params={"at_least": "5s"}, window=udm.Window(0, 60, 1), examples=10) is None
    with pytest.raises(LawError, match="clock is an integer"):
        check("gaps", params={"at_least": "5s"})


@pytest.mark.parametrize(
    "options",
    [{"values": [1, 2]}, {"values": {"k": 2}}, {"clip": "both"}, {"window": (0, 5)}, {"examples": 0}],
)
def test_bad_options_are_refused_by_name(options):
    with pytest.raises(udm.ModuleError, match=f"`{next(iter(options))}` must"):
        check(Sum, **options)
