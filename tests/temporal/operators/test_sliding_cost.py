import pytest

import temporal as tp
import udm
from temporal import agg
from tests.temporal.support import series


class Combinations(udm.AlgebraicUDA):
    commutative, calls = True, 0

    def lift(self, value):
        return value

    def combine(self, a, b):
        Combinations.calls += 1
        return a + b

    def lower(self, partial):
        return partial


@pytest.mark.parametrize("spec", [tp.Trailing(1000), tp.Rows(1000, 1), tp.Count(1000), tp.Hopping(1000, 1)], ids=str)
def test_a_sliding_window_costs_a_few_combinations_an_event(spec):
    source, engine, Combinations.calls = tp.points("s", time="t", lateness=0), tp.Engine(), 0
    query = engine.start(source.window(spec).aggregate(x=agg.call(Combinations, "x")))
    for batch in series([1.0] * 6000).to_batches(20):
        engine.push("s", batch)
    assert tp.history(query.read())["x"].to_pylist()[-1] == 1000
    assert Combinations.calls < 5 * 6000
