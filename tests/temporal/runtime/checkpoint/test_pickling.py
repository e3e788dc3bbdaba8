"""Restored state runs today's code."""

import collections
import dataclasses
import enum
import os
import pickletools
import subprocess
import sys
import types
from pathlib import Path

import cloudpickle
import pytest

import temporal as tp
from temporal.query.pickling import pickled, unpickled
from tests.temporal.support import refused


def release(rate):
    """A module whose classes are all local, with `rate` in its code."""

    class Kind(enum.Enum):
        SAVINGS = 1

    Entry = collections.namedtuple("Entry", "amount")

    @dataclasses.dataclass
    class Account:
        entry: object
        kind: object

        def worth(self):
            return rate * self.entry.amount

    class Balance:
        def create_state(self, amount=2):
            return Account(Entry(amount), Kind.SAVINGS), collections.defaultdict(lambda: amount + 1), type(None)

    return types.SimpleNamespace(name="Balance", module=Balance())


def by_value(state, owner):
    """As format 1 stored it."""
    return cloudpickle.dumps(state)


@pytest.mark.parametrize("save", [pickled, by_value])
@pytest.mark.parametrize("is_shipped", [False, True])
def test_local_classes_become_todays(save, is_shipped):
    before, after = release(1), release(100)
    if is_shipped:
        before, after = (cloudpickle.loads(cloudpickle.dumps(each)) for each in (before, after))
    for _ in range(2):
        state = account, counts, nothing = unpickled(save(before.module.create_state(5), before), after)
        assert type(account) is type(after.module.create_state()[0])
        assert (account.worth(), account.kind.name, counts["new"], nothing) == (500, "SAVINGS", 6, type(None))
        assert unpickled(pickled(state, after), after)[1]["other"] == 6


def test_no_bytecode_is_stored():
    owner = release(1)
    words = [str(argument) for _, argument, _ in pickletools.genops(pickled(owner.module.create_state(), owner))]
    assert not {"CodeType", "_make_function", "_make_skeleton_class"}.intersection(words)


@pytest.mark.parametrize("save", [pickled, by_value])
def test_a_class_that_is_gone_is_named(save):
    owner = release(1)
    data = save(owner.module.create_state(), owner)
    with refused(tp.SnapshotError, "module 'Other' cannot be restored", "'Account'"):
        unpickled(data, types.SimpleNamespace(name="Other", module=object()))


def test_a_class_that_no_later_process_could_find_is_refused_at_once():
    class Maker:
        def create_state(self):
            class Inner:
                pass

            return Inner()

    with refused(tp.SnapshotError, "module 'Maker' cannot be saved", "Inner", "top of a file"):
        pickled(Maker().create_state(), types.SimpleNamespace(name="Maker", module=Maker()))


BANK = """
import pathlib, sys, cloudpickle, temporal as tp, udm
RATE = int(sys.argv[1])
class Account:
    def __init__(self, total): self.total = total
    def plus(self, amount): return Account(self.total + RATE * amount)
class Balance(udm.Scan):
    output = {"balance": int}
    def create_state(self): return Account(0)
    def step(self, state, payload): return state.plus(1), [{"balance": state.plus(1).total}]
def run():
    engine, saved = tp.Engine(), pathlib.Path("saved")
    query = engine.start(tp.points("a", time="t", lateness=0).scan(Balance), "eager")
    if saved.exists(): engine.restore(saved.read_bytes())
    engine.push("a", [{"t": RATE}])
    print(tp.history(query.read())["balance"][-1])
    saved.write_bytes(engine.snapshot())
if sys.argv[2] == "here": run()
else: pathlib.Path("task").write_bytes(cloudpickle.dumps(run))
"""


def test_a_script_and_an_executor_run_todays_code(tmp_path):
    def python(*arguments):
        environment = os.environ | {"PYTHONPATH": str(Path(tp.__file__).parents[1])}
        return subprocess.check_output([sys.executable, "-c", *arguments], cwd=tmp_path, env=environment, text=True)

    def on_executor(rate):
        python(BANK, rate, "elsewhere")
        return python("import pickle; pickle.load(open('task', 'rb'))()")

    balances = [python(BANK, "1", "here"), on_executor("10"), python(BANK, "100", "here")]
    assert [int(each) for each in balances] == [1, 11, 111]
