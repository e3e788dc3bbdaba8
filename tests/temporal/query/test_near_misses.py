"""What people write first gets an error with the right spelling."""

import copy
import pickle

import pytest

import temporal as tp
from temporal import agg, col

A = tp.points("a", time="t")


@pytest.mark.parametrize(
    ("attempt", "spelling"),
    [
        (lambda: A.group_by("k").aggregate(n=agg.count()), ".window(tp.Tumbling"),
        (lambda: A.agg(n=agg.count()), ".over()"),
        (lambda: A.filter(col("v") > 0), ".where("),
        (lambda: A.join_asof(A), ".asof_join("),
        (lambda: A.with_colums(x=1), "'with_columns'"),
        (lambda: A.window(tp.Tumbling(5)).sum("v"), ".aggregate("),
        (lambda: A.window(tp.Tumbling(5)).group_by("k"), "before .window"),
        (lambda: col("v").shift(1), ".lag("),
        (lambda: tp.when("ok").then(1).alias("x"), "keyword"),
        (lambda: col("v").where(col("v") > 0), "agg.count().where"),
        (lambda: tp.points("a", time="t", id="id"), "tp.upserts("),
        (lambda: tp.points("a", start="t", end="u"), "tp.intervals("),
        (lambda: tp.intervals("a", "t", "u", watermark=5), "lateness="),
        (lambda: agg.avg("v"), "agg.mean"),
        (lambda: agg.meadian("v"), "'median'"),
    ],
)
def test_the_error_has_the_spelling(attempt, spelling):
    with pytest.raises(tp.QueryError) as caught:
        attempt()
    assert spelling in str(caught.value)


def test_probing_for_a_method_still_works():
    assert not any(hasattr(each, "filter") for each in (A, col("v"), agg))
    assert repr(pickle.loads(pickle.dumps(col("v") + 1))) == repr(copy.deepcopy(col("v") + 1)) == "Expr((v + 1))"
