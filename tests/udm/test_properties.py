import re

import numpy as np
import pyarrow as pa
import pytest

import udm
from udm.loading import load
from udm.testing import LawError, check


def module(base, **attributes):
    methods = dict.fromkeys(base.__abstractmethods__, lambda self, *arguments: 0)
    return type("Sample", (base,), methods | attributes)


@pytest.mark.parametrize(
    ("base", "written", "value", "meant"),
    [
        (udm.UDA, "comutative", True, "commutative"),
        (udm.UDA, "is_commutative", True, "commutative"),
        (udm.UDA, "Vectorised", True, "vectorized"),
        (udm.UDA, "output_type", int, "output"),
        (udm.UDA, "ouput", pa.int32(), "output"),
        (udm.UDO, "outputs", {"n": list[int]}, "output"),
        (udm.Scan, "read", ["a"], "reads"),
        (udm.AlgebraicUDA, "compile", True, "compiled"),
        (udm.TimeSensitiveUDO, "timebound", True, "time_bound"),
        (udm.ContextAwareWindow, "read_ends", True, "reads_ends"),
        (udm.ContextAwareWindow, "setled", lambda self, events, now, clock: now, "settled"),
    ],
)
def test_a_misspelt_property_is_refused_on_the_class_a_parent_or_the_instance(base, written, value, meant):
    on_class, on_instance = module(base, **{written: value}), module(base)()
    setattr(on_instance, written, value)
    for target in (on_class, type("Child", (on_class,), {}), on_instance):
        with pytest.raises(udm.ModuleError, match=f"`{written}`.*Did you mean '{meant}'"):
            load(target, {})


def test_a_misspelt_property_of_a_function_is_refused():
    def double(x):
        return 2 * x

    double.vectorised = True
    with pytest.raises(udm.ModuleError, match="Did you mean 'vectorized'"):
        load(double, {})


def test_a_modules_own_attributes_may_look_like_properties():
    class Own(udm.UDA):
        commutative = np.True_

        def __init__(self):
            self.vectorizer, self.threads, self.cumulative = object(), 4, True
            self.compiled, self.time_bound = re.compile("a"), "5m"
            self.vectorize, self.output_type, self._comutative = True, int, True

        def compute_result(self, values):
            return sum(self.output_type(value) for value in values if self.vectorize)

    assert load(Own, {}).name == "Own"


@pytest.mark.parametrize(
    ("base", "flag"),
    [
        (udm.AlgebraicUDA, "vectorized"),
        (udm.Scan, "vectorized"),
        (udm.ContextFreeWindow, "vectorized"),
        (udm.UDA, "compiled"),
        (udm.Scan, "compiled"),
        (udm.UDO, "time_bound"),
        (udm.TimeSensitiveUDA, "time_bound"),
        (udm.ContextFreeWindow, "reads_ends"),
    ],
)
def test_a_flag_without_effect_is_refused(base, flag):
    load(module(base, **{flag: False}), {})
    with pytest.raises(udm.ModuleError, match=f"`{flag}`, which has no effect"):
        load(module(base, **{flag: True}), {})


def test_a_property_on_a_method_is_refused():
    method = udm.function(vectorized=True)(lambda self, values: values * 2)
    with pytest.raises(udm.ModuleError, match="`vectorized` on its method compute_result"):
        load(module(udm.UDA, compute_result=method), {})


@pytest.mark.parametrize("value", ["False", (False,)])
def test_a_flag_that_is_true_by_accident_is_refused(value):
    with pytest.raises(udm.ModuleError, match="`commutative` as True or False"):
        load(module(udm.UDA, commutative=value), {})


def test_check_finds_a_missing_return():
    def compute_result(self, values):
        sum(values)

    with pytest.raises(LawError, match="no `return`"):
        check(module(udm.UDA, compute_result=compute_result), examples=5)
