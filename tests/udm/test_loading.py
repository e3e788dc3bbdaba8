import math
from typing import Annotated, Any, Optional, TypedDict

import cloudpickle
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pytest

import udm
from udm.loading import load

repository = udm.Repository()


@repository.register("scaled", version="1.2")
class Scaled(udm.UDA):
    def __init__(self, factor, offset=0):
        self.factor, self.offset = 1 / (1 / factor), offset

    def compute_result(self, values: "NotImported") -> "int | None":  # noqa: F821
        return sum(values) * self.factor + self.offset


class Unregistered(Scaled):
    pass


class Unfinished(udm.IncrementalUDA):
    def create_state(self):
        return 0


class Rows(udm.UDO):
    def __init__(self, **declared):
        vars(self).update(declared)

    def compute_result(self, values) -> list[dict]:
        return values


class Bounds(TypedDict):
    low: float | None


@pytest.mark.parametrize(
    ("target", "params"),
    [("scaled", {"factor": 2}), ("scaled@1.2", {"factor": 2}), (Scaled, {"factor": 2}), (Scaled(2), {})],
)
def test_every_way_to_name_a_module_loads_the_same_and_pickles(target, params):
    loaded = cloudpickle.loads(cloudpickle.dumps(load(target, params, repository)))
    assert (loaded.name, loaded.version, loaded.output) == ("scaled", "1.2", int)
    assert loaded.module.compute_result([1, 2]) == 6


def test_a_subclass_does_not_inherit_the_registered_name():
    loaded = load(Unregistered, {"factor": 1}, None)
    assert (loaded.name, loaded.version) == ("Unregistered", None)


@pytest.mark.parametrize(
    ("annotation", "expected"),
    [
        (str, str),
        (Any, float),
        ("bool", bool),
        (Optional[int], int),  # noqa: UP045
        (int | float | None, float),
        (Annotated[int, "metres"], int),
        (list[int | None], list[int]),
        (Bounds, {"low": float}),
        (np.ndarray, float),
        (np.float32, float),
        (npt.NDArray[np.int32], int),
        (npt.NDArray[np.integer[Any]], int),
        (npt.NDArray[Any], float),
        ("npt.NDArray[np.bool_]", bool),
    ],
)
def test_output_comes_from_the_return_annotation(annotation, expected):
    def function(x) -> annotation:
        return x

    assert load(function, {}, None).output == expected


def test_an_algebraic_uda_is_typed_by_lower():
    class Text(udm.AlgebraicUDA):
        lift = combine = None

        def lower(self, partial) -> str:
            return partial

    assert load(Text, {}, None).output is str


def test_a_declared_output_wins_and_the_default_is_float():
    @udm.function(output=pa.int8(), vectorized=True)
    def small(x) -> int:
        return x

    assert (load(small, {}, None).output, small.vectorized) == (pa.int8(), True)
    assert load(lambda x: x, {}, None).output is float
    assert load(max, {}, None).output is float


def test_a_built_in_function_can_be_declared():
    loaded = load(udm.function(output=int)(math.floor), {}, None)
    assert (loaded.name, loaded.output, loaded.module(2.5)) == ("floor", int, 2)


def test_declaring_a_ufunc_leaves_numpy_alone():
    root = cloudpickle.loads(cloudpickle.dumps(udm.function(vectorized=True)(np.sqrt)))
    assert (root.vectorized, root(4), hasattr(np.sqrt, "vectorized")) == (True, 2, False)


def test_an_operators_output_is_only_what_it_declares():
    assert load(Rows, {}, None).output is None
    assert load(Rows, {"output": {"n": int}}, None).output == {"n": int}


def unresolvable(x) -> "Missing":  # noqa: F821
    return x


@pytest.mark.parametrize(
    ("target", "params", "message"),
    [
        ("scaled", {"facter": 2}, "no parameter 'facter'. Did you mean 'factor'.*are: factor, offset=0"),
        ("scaled", {}, "'scaled' needs a value for 'factor'"),
        ("scaled", {"factor": 0}, "can't be created with factor=0: ZeroDivisionError"),
        (Scaled(1), {"factor": 2}, "already an instance"),
        (math.sqrt, {"base": 2}, "has no parameter 'base'"),
        (Unfinished, {}, "must define add, compute_result, remove"),
        (Rows, {"output": int}, "must be a dict"),
        (Rows, {"reads": "price"}, "list of column names"),
        (unresolvable, {}, "'Missing' of module 'unresolvable' can't be resolved"),
        (dict, {}, "not a module"),
        (udm.Module, {}, "not a module"),
        (42, {}, "not a module"),
    ],
)
def test_errors_name_the_cause(target, params, message):
    with pytest.raises(udm.ModuleError, match=message):
        load(target, params, repository)
