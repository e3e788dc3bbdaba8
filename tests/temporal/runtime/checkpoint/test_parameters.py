"""A module's parameters count by value."""

import dataclasses
import datetime
import functools
import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import temporal as tp
import udm
from temporal import agg
from temporal.query.parameters import value_text
from tests.temporal.support import POINTS, at, refused, started


@dataclasses.dataclass(slots=True)
class Layer:
    weights: object


class Model(udm.UDA):
    def __init__(self, weights):
        self._weights, self.calls, self.cache, self.lock = weights, 0, {}, threading.Lock()

    def compute_result(self, values) -> int:
        self.calls += 1
        self.cache[len(self.cache)] = values
        return len(values)


def cyclic(n):
    layer = Layer([n])
    layer.weights.append(layer)
    return layer


VALUES = {
    "list": lambda n: [n],
    "array": lambda n: np.array([n]),
    "long array": lambda n: np.append(np.zeros(5000), n),
    "strided array": lambda n: np.full((200, 4), n).T,
    "object array": lambda n: np.array(["a", n], object),
    "masked array": lambda n: np.ma.array([1, 1], mask=[0, n - 1]),
    "pandas frame": lambda n: pd.DataFrame({"k": ["a"] * 500, "w": [0] * 499 + [n]}),
    "pandas index": lambda n: pd.Series([1.0], index=[n]),
    "polars frame": lambda n: pl.DataFrame({"k": ["a"], "w": [n]}),
    "arrow table": lambda n: pa.table({"w": [[n]]}),
    "nested": lambda n: {"layers": [Layer(np.array([n]))], "names": {"a", "b", "c", str(n)}},
    "long text": lambda n: "x" * 500 + str(n),
    "pattern": lambda n: re.compile(str(n)),
    "partial": lambda n: functools.partial(max, n),
    "time": lambda n: datetime.datetime(2024, 1, n, tzinfo=datetime.UTC),
    "cycle": cyclic,
}
FORMS = {"class": lambda value: agg.call(Model, "t", weights=value), "instance": lambda v: agg.call(Model(v), "t")}


def running(call):
    return started(POINTS.window(tp.Tumbling(10)).aggregate(x=call))[0]


def snapshot_after_use(call):
    engine = running(call)
    engine.push("s", [*at(1, 12), tp.Cti(11)])
    return engine.snapshot()


@pytest.mark.parametrize("call", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize("value", VALUES.values(), ids=VALUES)
def test_an_equal_parameter_is_accepted_and_another_is_named(call, value):
    data = snapshot_after_use(call(value(1)))
    running(call(value(1))).restore(data)
    with refused(tp.SnapshotError, "module 'Model': parameter ", "weights was"):
        running(call(value(2))).restore(data)


def test_every_process_gives_the_same_text():
    script = f"from {__name__} import *; print([value_text(value(1)) for value in VALUES.values()])"
    options = {"env": os.environ | {"PYTHONHASHSEED": "7"}, "cwd": Path(tp.__file__).parents[1], "text": True}
    printed = subprocess.check_output([sys.executable, "-c", script], **options)
    assert printed.strip() == str([value_text(value(1)) for value in VALUES.values()])


def test_how_a_value_lies_in_memory_does_not_count():
    values = np.arange(1000).reshape(10, 100)
    assert value_text(values) == value_text(np.asfortranarray(values))
    assert value_text(pa.chunked_array([["a"], ["b"]])) == value_text(pa.chunked_array([["x", "a", "b"]])[1:])


def test_counters_and_caches_do_not_count():
    model = Model([1])
    data = snapshot_after_use(agg.call(model, "t"))
    assert model.calls
    for each in (model, Model([1])):
        running(agg.call(each, "t")).restore(data)


def test_an_attribute_that_the_user_replaces_counts():
    model = Model([1])
    data = snapshot_after_use(agg.call(model, "t"))
    model._weights = [2]
    with refused(tp.SnapshotError, "_weights was [1] and is now [2]"):
        running(agg.call(model, "t")).restore(data)


def test_an_attribute_that_getstate_leaves_out_does_not_count():
    class Forgetful(Model):
        def __getstate__(self):
            return {name: value for name, value in vars(self).items() if name != "_weights"}

    running(agg.call(Forgetful(2), "t")).restore(snapshot_after_use(agg.call(Forgetful(1), "t")))
