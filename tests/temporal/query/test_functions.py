from datetime import UTC, datetime
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
import udm
from temporal import col
from tests.temporal.support import POINTS, refused, series

NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


def called(function, values=(1,), **options):
    return tp.evaluate(POINTS.select(r=tp.call(function, "x")), series(values), **options)["r"].to_pylist()


def returning(result, output, vectorized=False):
    @udm.function(output=output, vectorized=vectorized)
    def constant(_):
        return result

    return constant


def test_a_plain_function_sees_nulls_and_is_typed_by_its_annotation():
    def label(value) -> str:
        return f"<{value}>"

    assert called(label, [1, None]) == ["<1>", "<None>"]


def test_a_registered_function_is_found_by_name():
    repository = udm.Repository()
    repository.register("halve")(lambda value: value / 2)
    assert called("halve", [3], repository=repository) == [1.5]
    with refused(udm.RepositoryError, "'halv'", "Did you mean 'halve'"):
        called("halv", repository=repository)


def test_a_vectorized_function_gets_one_array_that_it_may_change():
    sizes = []

    @udm.function(output=int, vectorized=True)
    def doubled(values):
        sizes.append(values.shape)
        values *= 2
        return values

    assert called(doubled, [1, None, 3]) == [2, None, 6]
    assert sizes == [(3,)]


def test_a_filter_guards_the_function_after_it():
    stream = POINTS.where(col("x") != 0).where(tp.call(lambda value: 1 / value, "x") > 0)
    assert tp.evaluate(stream, series([0, 2]))["x"].to_pylist() == [2]


def test_a_function_that_raises_is_named_with_its_arguments():
    def inverse(value):
        return 1 / value

    with refused(tp.ModuleError, "'inverse' raised ZeroDivisionError for the arguments (0)") as caught:
        called(inverse, [1, 0])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


@pytest.mark.parametrize(
    ("result", "output"),
    [(2.0, int), (2**60, float), (Decimal("1.5"), float), (None, str), (NOON, pa.timestamp("us", "UTC"))],
)
def test_a_result_may_be_of_any_type_that_converts(result, output):
    assert called(returning(result, output)) == [result]


@pytest.mark.parametrize(
    ("result", "output"),
    [
        (1.5, int),
        (2**63, int),
        ("1", int),
        ("1", float),
        (1, str),
        ("ab", list[str]),
        ([1.5], list[int]),
        ({"a": 1.5}, {"a": int}),
        ({"b": 1}, {"a": int}),
        (NOON, datetime),
    ],
)
def test_a_result_is_never_changed_to_fit_its_type(result, output):
    with refused(tp.ModuleError, f"'constant' returned {result!r}", "its output type is", "`output`"):
        called(returning(result, output))


@pytest.mark.parametrize("result", [1.0, np.array(1.0), np.ones(2), None, "a"])
def test_a_vectorized_function_must_return_a_value_for_each_row(result):
    with refused(tp.ModuleError, "'constant' is vectorized", "one value for each"):
        called(returning(result, float, vectorized=True))


@pytest.mark.parametrize("vectorized", [False, True])
def test_the_default_float_rounds_no_integer(vectorized):
    def same(output=None):
        return udm.function(output=output, vectorized=vectorized)(lambda x: x)

    with pytest.raises(tp.ModuleError, match=rf"returned {2**53 + 1} .* would round. Annotate it with `-> int`"):
        called(same(), [1, 2**53 + 1])
    assert called(same(), [1, 2**60]) == [1.0, 2.0**60]
    assert called(same(int), [2**53 + 1]) == [2**53 + 1]
    assert called(same(float), [2**53 + 1]) == [2.0**53]


@pytest.mark.parametrize("form", ["np.ndarray", "pd.Series", "pd.DataFrame"])
def test_a_null_among_integers_rounds_none_of_them(form):
    def texts(values):
        return [str(value) for value in (values.iloc[:, 0] if form == "pd.DataFrame" else values)]

    texts.__annotations__ = {"values": form}
    function = udm.function(output=str, vectorized=True)(texts)
    assert called(function, [-(2**53) - 1, None]) == [str(-(2**53) - 1), "nan"]
    assert called(function, [1, None]) == ["1.0", "nan"]


def test_an_aggregates_default_float_rounds_no_integer():
    class Greatest(udm.UDA):
        def compute_result(self, values):
            return max(values)

    query = tp.points("a", time="t").window(tp.Tumbling(5)).aggregate(x=tp.agg.call(Greatest, "v"))
    assert tp.evaluate(query, [{"t": 0, "v": 3}])["x"].to_pylist() == [3.0]
    with pytest.raises(tp.ModuleError, match="would round"):
        tp.evaluate(query, [{"t": 0, "v": 2**53 + 1}])
