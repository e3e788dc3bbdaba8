"""A query runs the code that its module's name stood for when it started."""

import itertools

import pytest

import temporal as tp
import udm
from temporal import agg
from tests.temporal.support import POINTS, at

TENS = POINTS.window(tp.Tumbling(10))


def function(n):
    return lambda t: n


def aggregate(n):
    return type("Aggregate", (udm.UDA,), {"compute_result": lambda self, values: n})


def algebraic(n):
    methods = {"lift": lambda self, value: n, "combine": lambda self, a, b: a, "lower": lambda self, partial: partial}
    return type("Algebraic", (udm.AlgebraicUDA,), {"commutative": True, **methods})


def operator(n):
    return type("Operator", (udm.UDO,), {"output": {"n": int}, "compute_result": lambda self, rows: [{"n": n}]})


def scan(n):
    methods = {"create_state": lambda self: 0, "step": lambda self, state, payload: (state, [{"n": n}])}
    return type("Scan", (udm.Scan,), {"output": {"n": int}, **methods})


def context_free(n):
    def spans(self, since, clock):
        return ((start, start + n) for start in itertools.count(since // 10 * 10, 10))

    return type("Free", (udm.ContextFreeWindow,), {"spans": spans})


def context_aware(n):
    def spans(self, events, clock):
        return [(event.start, event.start + n) for event in events]

    return type("Aware", (udm.ContextAwareWindow,), {"spans": spans})


LENGTHS = POINTS.window("m").aggregate(count=agg.count()).select(n=tp.col("_end") - tp.col("_start"))
QUERIES = {
    function: POINTS.select(n=tp.call("m", "t")),
    aggregate: TENS.aggregate(n=agg.call("m", "t")),
    algebraic: TENS.aggregate(n=agg.call("m", "t")),
    operator: TENS.apply("m"),
    scan: POINTS.scan("m"),
    context_free: LENGTHS,
    context_aware: LENGTHS,
}


@pytest.mark.parametrize("make", QUERIES)
@pytest.mark.parametrize("version", ["2.0", "1.0"], ids=["a new version", "the definition run again"])
@pytest.mark.parametrize("earlier", [[], at(0)], ids=["at once", "later"])
def test_equal_queries_each_run_the_module_that_they_started_with(make, version, earlier):
    repository = udm.Repository()
    engine = tp.Engine(repository=repository)
    repository.register("m", version="1.0")(make(1))
    old = engine.start(QUERIES[make])
    if earlier:
        engine.push("s", earlier)
    repository.register("m", version=version)(make(2))
    new = engine.start(QUERIES[make])
    engine.push("s", at(20))
    engine.finish()
    assert tp.history(old.read())["n"].to_pylist() == [1] * (1 + len(earlier))
    assert tp.history(new.read())["n"].to_pylist() == [2]


def test_equal_queries_on_one_version_share_their_calls():
    repository, calls = udm.Repository(), []
    repository.register("m", version="1.0")(lambda t: calls.append(t))
    engine = tp.Engine(repository=repository)
    for _ in range(2):
        engine.start(QUERIES[function])
    engine.push("s", at(1))
    engine.finish()
    assert calls == [1]
