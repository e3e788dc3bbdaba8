import re

import pytest

import temporal as tp
import udm
from temporal import agg, col

EVENTS = tp.points("p", time="t", schema={"t": int, "k": str, "v": int})


def letters(text):
    return [{"t": t, "k": letter, "v": t} for t, letter in enumerate(text)]


@pytest.mark.parametrize(
    ("pattern", "column", "fault"),
    [
        ("", 1, "found the end"),
        ("a (b c", 3, "never closed"),
        ("a b) c", 4, "closes no group"),
        ("a | | b", 5, "found '|'"),
        ("a b{3,2}", 4, "below the least"),
        ("a b{x}", 4, "write a count"),
        ("a b{2", 4, "write a count"),
        ("a b+*", 5, "cannot follow another"),
        ("* a", 1, "found '*'"),
        ("a, b", 2, "does not belong"),
        ("(a, b)", 3, "only in PERMUTE"),
        ("a PERMUTE b", 3, "takes a list"),
        ("!x a", 1, "cannot come first"),
        ("a !x+ b", 5, "no quantifier"),
        ("a !(x y) b", 4, "a variable after"),
        ("a !a", 3, "both bound and absent"),
        ("a $", 3, "found '$'"),
        ("(" * 5000 + "a", 41, "nest"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_syntax_error_points_at_its_place(pattern, column, fault):
    with pytest.raises(tp.QueryError, match=f"at column {column}: .*{re.escape(fault)}") as caught:
        EVENTS.match(pattern, contiguity="skip", within=5)
    assert str(caught.value).splitlines()[-1] == " " * (3 + column) + "^"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"contiguity": None}, "needs contiguity"),
        ({"contiguity": "skipp"}, "Did you mean 'skip'"),
        ({"define": {"c": col("v") > 1}}, "does not use"),
        ({"define": {"a": col("v")}}, "not true or false"),
        ({"define": {"b": col("vv") > tp.ref("a", "v")}}, "Unknown column 'vv'"),
        ({"define": {"b": col("k") > tp.ref("a", "v")}}, "Wrong type"),
        ({"define": {"b": col("v") > tp.prev("vv")}}, "Unknown column 'vv'"),
        ({"measures": {"x": tp.ref("z", "v")}}, "Unknown variable 'z'"),
        ({"measures": {"x": agg.sum(tp.ref("a", "v") + tp.ref("b", "v"))}}, "mixes the variables"),
        ({"measures": {"x": agg.sum(agg.count())}}, "inside an aggregate"),
        ({"measures": {"_end": "v"}}, "engine's own"),
        ({"each": ["z"]}, "Unknown variable 'z'"),
        ({"each": ["b"], "contiguity": "strict"}, "needs contiguity='skip'"),
        ({"consume": "b"}, "a list of variables"),
        ({"within": 0}, "must be positive"),
        ({"within": "5m"}, "Mixed clocks"),
        ({"within": tp.Rows(4, 2)}, "Rows.n. alone"),
        ({"pattern": "a !b"}, "needs within"),
        ({"pattern": "((a{999}){999}){999}"}, "too large"),
        ({"pattern": f"PERMUTE({', '.join('a' * 63)})"}, "too large"),
    ],
)
def test_a_mistake_is_refused_before_any_data(options, message):
    with pytest.raises(tp.QueryError, match=message):
        tp.Engine().start(EVENTS.match(**{"pattern": "a b", "contiguity": "skip"} | options))


@pytest.mark.parametrize("expression", [tp.prev("v"), tp.ref("a", "v"), agg.sum("v")], ids=repr)
def test_what_reads_several_events_is_refused_outside_a_pattern(expression):
    with pytest.raises(tp.QueryError, match="reads several events"):
        tp.Engine().start(EVENTS.select(x=expression))


def test_prev_of_a_reference_reads_the_event_before_the_bound_one():
    measures = {"before": tp.prev(tp.ref("a", "v")), "further": tp.ref("a", tp.prev(tp.prev("v")))}
    query = EVENTS.match("a b", {"a": col("k") == "a"}, measures, contiguity="strict")
    assert tp.evaluate(query, letters("xxxab")).to_pylist() == [{"_start": 3, "_end": 5, "before": 2, "further": 1}]


def test_a_measure_is_computed_for_matched_events_alone():
    query = EVENTS.match("n", {"n": col("k") != "x"}, {"number": tp.ref("n", col("k").cast(int))}, contiguity="skip")
    assert tp.evaluate(query, letters("x7x"))["number"].to_pylist() == [7]


def test_a_users_aggregate_serves_as_a_measure_and_in_a_condition():
    class Spread(udm.UDA):
        def compute_result(self, values) -> int:
            return max(values) - min(values)

    spread = agg.call(Spread, "v")
    query = EVENTS.match("a+", {"a": spread <= 2}, {"spread": spread}, contiguity="strict")
    assert tp.evaluate(query, letters("aaaaa"))["spread"].to_pylist() == [2, 1]


def test_an_error_in_a_condition_that_python_decides_stops_the_query():
    define = {"b": tp.call(lambda one, other: one / (other - 2) > 0, "v", tp.ref("a", "v")) > 0}
    with pytest.raises(tp.ModuleError, match="ZeroDivisionError"):
        tp.evaluate(EVENTS.match("a b", define, contiguity="strict", consume="none"), letters("aaaa"))


def test_explain_shows_the_conditions_and_the_search():
    plan = EVENTS.group_by("k").match("a b", {"b": col("v") > tp.prev("v")}, contiguity="skip", within=5).explain()
    for line in ("match 'a b' (skip, within 5, consume all) by k", "b: (v > prev(v))", "SPECTRE", "expire="):
        assert line in plan
