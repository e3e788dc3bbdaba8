"""The library's approximate distinct count and quantile."""

import math
import os
import subprocess
import sys
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from ddsketch import DDSketch

import temporal as tp
import udm
from temporal import agg
from udm.library import ApproxCountDistinct, ApproxQuantile

WHOLE = tp.points("a", time="t").window(tp.Tumbling(10))


def result(module, values, **parameters):
    rows = pa.table({"t": np.zeros(len(values), np.int64), "v": values})
    return tp.evaluate(WHOLE.aggregate(x=agg.call(module, "v", **parameters)), rows)["x"][0].as_py()


def state_of(module, values):
    return module.add(module.create_state(), values)


@pytest.mark.parametrize("module", [ApproxCountDistinct(), ApproxQuantile([0.1, 0.5, 0.99])])
@pytest.mark.parametrize("count", [31, 32, 33, 40, 700, 20_000])
def test_neither_order_nor_division_changes_a_digit(module, count):
    rng = np.random.default_rng(count)
    values = rng.normal(size=count).repeat(2)
    expected = module.compute_result(state_of(module, values.tolist()))
    for parts in (2, 7, 60):
        states = [state_of(module, part.tolist()) for part in np.array_split(rng.permutation(values), parts)]
        while len(states) > 1:
            states.append(module.merge(*(states.pop(rng.integers(len(states))) for _ in range(2))))
        assert module.compute_result(states[0]) == expected


@pytest.mark.parametrize("precision", [7, 11, 14])
@pytest.mark.parametrize("count", [100, 3000, 50_000])
def test_distinct_counts_have_the_stated_error(precision, count):
    numbers = np.arange(12 * count)
    query = WHOLE.aggregate(x=agg.call("approx_count_distinct", "v", precision=precision))
    for values in (numbers, numbers / 8, pa.array(numbers).cast(pa.string())):
        errors = tp.evaluate(query, pa.table({"t": numbers // count * 10, "v": values}))["x"].to_numpy() / count - 1
        assert np.sqrt(np.mean(errors**2)) < 1.7 * 1.04 / 2 ** (precision / 2)


@pytest.mark.parametrize(
    "values",
    [
        [True, False],
        ["", "a", "a\0", "\0a", "é", "a" * 100],
        [b"", b"\0", b"\0\0"],
        [2**63 - 1, 2**63 - 2, -(2**63), 0],
        [0.5, math.inf, -math.inf, math.nan, 1e300, 1.0],
        [date(2024, 1, 1), date(2024, 1, 2)],
        [datetime(2024, 1, 1), datetime(2024, 1, 1, microsecond=1)],
        [timedelta(0), timedelta(1)],
        [Decimal("1.50"), Decimal("15.00"), Decimal("150.00"), Decimal("0.00")],
        [[], [None], [1], [1, 2], [2, 1]],
        [{"a": 1, "b": None}, {"a": None, "b": 1}, {"a": 1, "b": 1}],
    ],
    ids=lambda values: type(values[0]).__name__,
)
def test_a_few_values_of_any_type_are_counted_exactly(values):
    assert result("approx_count_distinct", pa.array([*values, None, *values])) == len(values)


def test_several_columns_are_counted_as_tuples():
    rows = [{"t": 0, "a": a, "b": b} for a in (1, 2, None) for b in (1, 2, None)] * 2
    query = WHOLE.aggregate(x=agg.call("approx_count_distinct", ["a", "b"]), y=agg.call("approx_count_distinct"))
    assert tp.evaluate(query, rows).select(["x", "y"]).to_pylist() == [{"x": 9, "y": 9}]


def test_equal_values_of_other_types_count_once():
    module, noon = ApproxCountDistinct(), datetime(2024, 1, 1, 12, tzinfo=UTC)
    for a, b in [(1, 1.0), (0.0, -0.0), (math.nan, -math.nan), (Decimal("1.5"), Decimal("1.500"))]:
        assert module.compute_result(module.add(state_of(module, [a]), [b])) == 1
    elsewhere = noon.astimezone(timezone(timedelta(hours=2)))
    assert module.compute_result(module.add(state_of(module, [noon]), [elsewhere])) == 1


def test_another_process_makes_the_same_state():
    code = "from udm.library import *; m = ApproxCountDistinct(); print(m.add(m.create_state(), ['a', 'b']).tolist())"
    other = subprocess.run(
        [sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": "5"}, capture_output=True, text=True
    )
    assert other.stdout.strip() == str(state_of(ApproxCountDistinct(), ["a", "b"]).tolist())


@pytest.mark.parametrize("accuracy", [0.0001, 0.01, 0.3])
def test_quantiles_are_accurate_and_are_those_of_the_library(accuracy):
    values, fractions = np.random.default_rng(1).standard_cauchy(1500).round(2), [0, 0.01, 0.25, 0.5, 0.9, 1]
    found = result("approx_quantile", values, q=fractions, relative_accuracy=accuracy)
    assert found == pytest.approx(np.quantile(values, fractions, method="lower"), rel=accuracy * 1.000001)
    sketch = DDSketch(accuracy)
    for value in np.abs(values):
        sketch.add(value)
    found = result("approx_quantile", np.abs(values), q=fractions, relative_accuracy=accuracy)
    assert found == list(map(sketch.get_quantile_value, fractions))


@pytest.mark.parametrize("accuracy", [0.0001, 0.01, 0.9])
def test_quantiles_at_the_ends_of_the_floats(accuracy):
    most = sys.float_info.max
    values = [-math.inf, -most, -1e-300, 0.0, 1e-300, 1e308, most, math.inf, math.nan]
    found = result("approx_quantile", values[::-1], q=[each / 8 for each in range(9)], relative_accuracy=accuracy)
    assert found == pytest.approx(values, rel=accuracy * 1.000001, abs=0, nan_ok=True)


@pytest.mark.parametrize(
    ("module", "values", "parameters", "message"),
    [
        ("approx_quantile", [1], {"q": 1.5}, "between 0 and 1"),
        ("approx_quantile", [1], {"q": []}, "between 0 and 1"),
        ("approx_quantile", [1], {"relative_accuracy": 0}, "relative_accuracy"),
        ("approx_quantile", ["a"], {}, "approx_quantile.*at 0"),
        ("approx_count_distinct", [1], {"precision": 3}, "from 4 to 21"),
    ],
)
def test_bad_arguments_are_refused(module, values, parameters, message):
    with pytest.raises(udm.ModuleError, match=message):
        result(module, values, **parameters)


def test_without_its_library_a_distinct_count_says_what_to_install():
    script = "import sys; sys.modules['datasketches'] = None; import udm.library; udm.library.ApproxCountDistinct()"
    printed = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
    assert "ModuleError: approx_count_distinct needs" in printed
    assert "pip install datasketches" in printed
