import pytest

import temporal as tp
import udm
from temporal import agg

ROWS = [{"t": 1, "price": 2.0, "size": 1}, {"t": 2, "price": 5.0, "size": 3}, {"t": 11, "price": 1.0, "size": 0}]
WINDOWS = tp.points("s", time="t").window(tp.Tumbling(10))


class Weighted(udm.AlgebraicUDA):
    commutative = compiled = True

    def __init__(self, scale=1):
        self.scale = scale

    def lift(self, value):
        return value[0] * value[1], value[1]

    def combine(self, a, b):
        return a[0] + b[0], a[1] + b[1]

    def lower(self, partial):
        return self.scale * partial[0] / partial[1]


class Texts(Weighted):
    def lift(self, value):
        return str(value[1])


@pytest.mark.parametrize("scale", [1, 4])
def test_tuples_of_mixed_numbers_and_parameters_are_compiled(scale):
    query = WINDOWS.aggregate(x=agg.call(Weighted, ["price", "size"], scale=scale))
    assert tp.evaluate(query, ROWS[:2])["x"].to_pylist() == [scale * 17 / 4]


def test_an_error_in_compiled_code_names_the_module_and_the_window():
    with pytest.raises(tp.ModuleError, match=r"'Weighted' raised ZeroDivisionError in window \[10, 20\)"):
        tp.evaluate(WINDOWS.aggregate(x=agg.call(Weighted, ["price", "size"])), ROWS)


def test_code_that_cannot_be_compiled_is_refused_with_the_reason():
    with pytest.raises(tp.ModuleError, match=r"'Texts' declares compiled.*must be a number or a tuple"):
        tp.evaluate(WINDOWS.aggregate(x=agg.call(Texts, ["price", "size"])), ROWS)
