"""What small feeds do not show of figures: long frames, their cost and state, types, and errors."""

import datetime
import decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import temporal as tp
import udm
from temporal import agg, col
from tests.temporal.support import CHANGES, POINTS, at, output_cti, quiet, refused, series, started, state

X, OTHERS = col("x"), tp.points("o", time="t")
FEED = tp.points("s", time="t", lateness=40, order_by="n")


def feed(count, seed=0):
    """In order of arrival."""
    rng = np.random.default_rng(seed)
    t = np.sort(rng.integers(0, count, count))
    rows = pl.DataFrame({"t": t, "n": np.arange(count), "k": rng.integers(0, 3, count), "x": rng.random(count)})
    return rows[np.argsort(t + rng.integers(0, 40, count))]


def figure(expression, data, source=POINTS):
    return tp.evaluate(source.with_columns(y=expression), data)["y"].to_pylist()


@pytest.mark.parametrize("emit", ["final", "speculative"])
def test_long_frames_agree_with_polars_through_a_restore(emit):
    x, rows = pl.col("x"), feed(6000)
    pairs = {
        "lag": (X.lag(70), x.shift(70)),
        "lead": (X.lead(9), x.shift(-9)),
        "total": (agg.sum("x").over(), x.cum_sum()),
        "most": (agg.max("x").over(tp.Rows(200)), x.rolling_max(200, min_samples=1)),
        "mean": (agg.mean("x").over(900, closed="both"), x.rolling_mean_by("t", "900i", closed="both")),
        "median": (agg.median("x").over(300), x.rolling_median_by("t", "300i")),
        "by_events": (X.ewm_mean(half_life=7), x.ewm_mean(half_life=7, adjust=False)),
        "by_time": (X.ewm_mean(half_life="7i"), x.ewm_mean_by("t", half_life="7i")),
    }
    stream, output = FEED.group_by("k").with_columns(**{name: pair[0] for name, pair in pairs.items()}), []
    engine, query = started(stream, emit)
    for number, part in enumerate(rows.iter_slices(250)):
        engine.push("s", part)
        if number == 13:
            output.append(query.read())
            snapshot, (engine, query) = engine.snapshot(), started(stream, emit)
            engine.restore(snapshot)
    engine.finish()
    found = tp.history([*output, query.read()]).sort_by("n")
    for name, (_, theirs) in pairs.items():
        assert found[name].to_pylist() == pytest.approx(rows.sort("n").select(theirs.over("k"))[:, 0].to_list()), name


class Counting(udm.AlgebraicUDA):
    output, commutative, calls = int, True, [0]

    def lift(self, value):
        return 1

    def combine(self, a, b):
        self.calls[0] += 1
        return a + b

    def lower(self, partial):
        return partial


class Rolling(udm.IncrementalUDA):
    output, calls = int, Counting.calls

    def create_state(self):
        return 0

    def add(self, state, values):
        self.calls[0] += len(values)
        return state + len(values)

    def remove(self, state, values):
        self.calls[0] += len(values)
        return state - len(values)

    def compute_result(self, state):
        return state


@pytest.mark.parametrize("module", [Counting, Rolling])
@pytest.mark.parametrize("size", [None, tp.Rows(1000), 1000])
def test_an_event_costs_the_same_in_a_long_frame(module, size):
    engine, query = started(tp.points("s", time="t", lateness=0).with_columns(y=agg.call(module, "x").over(size)))
    module.calls[0] = 0
    for batch in series(range(3000)).to_batches(50):
        engine.push("s", batch)
    assert tp.history(query.read())["y"].to_pylist() == [n if size is None else min(n, 1000) for n in range(1, 3000)]
    assert module.calls[0] < 6 * 3000


@pytest.mark.parametrize(
    ("stream", "most"),
    [
        (FEED.group_by("k").with_columns(a=agg.sum("x").over(), b=X.lag(), c=X.ewm_mean(alpha=0.5)), 70),
        (FEED.group_by("k").with_columns(a=agg.last("x").over(100)), 200),
        (FEED.window_join(FEED, on="k", before=100).aggregate(a=agg.median("x")), 250),
    ],
)
def test_state_does_not_grow(stream, most):
    (engine, _), sizes = started(stream), []
    for part in feed(40_000).iter_slices(1000):
        engine.push("s", part)
        assert state(engine) < most
        sizes.append(state(engine, "state_bytes"))
    assert max(sizes[20:]) < 1.5 * max(sizes[:20])


@quiet
def test_a_late_event_revises_only_the_frames_that_hold_it():
    engine, query = started(POINTS.with_columns(y=agg.sum("x").over(30), z=agg.max("x").over()), "speculative")
    engine.push("s", series(np.random.default_rng(0).random(500)))
    query.read()
    engine.push("s", at(100, x=0.1))
    assert {change.start for change in query.read() if not isinstance(change, tp.Cti)} == set(range(100, 130))


def test_a_value_that_has_left_leaves_no_trace():
    values = [1e100, float("nan"), 0.1, 0.2, 0.4]
    assert figure(agg.sum("x").over(tp.Rows(2)), series(values))[3:] == [0.1 + 0.2, 0.2 + 0.4]
    changes = [tp.Insert(t, t + 1, {"x": x}) for t, x in enumerate(values)]
    changes += [tp.Retract(t, t + 1, t, {"x": values[t]}) for t in (0, 1)]
    assert figure(agg.sum("x").over(), changes, CHANGES) == [0.1, 0.1 + 0.2, 0.1 + 0.2 + 0.4]


def test_integer_sums_are_exact_or_an_error():
    assert figure(agg.sum("x").over(2), series([2**62, 1, 2**62])) == [2**62, 2**62 + 1, 2**62 + 1]
    with refused(tp.DataError, "overflows", "for the event at 2"):
        figure(agg.sum("x").over(), series([2**62, 1, 2**62]))


@pytest.mark.parametrize(
    "value", ["text", True, [1, 2], {"a": 1.5}, decimal.Decimal("1.25"), datetime.date(2024, 2, 29), b"\0", None]
)
def test_lag_and_lead_take_any_type(value):
    assert figure(X.lag(), series([value, None, value])) == [None, value, None]
    assert figure(X.lead(2), series([None, None, value])) == [value, None, None]


def test_durations_on_a_timestamp_clock():
    noon = datetime.datetime(2024, 1, 1, 12)
    data = [{"t": noon + datetime.timedelta(minutes=30 * n), "x": 4.0 * n} for n in range(3)]
    assert figure(agg.sum("x").over("1h") / agg.count().over("1h"), data) == [0, 2, 6]
    assert figure((agg.max("x") - agg.min("x")).over(datetime.timedelta(hours=1), "both"), data) == [0, 4, 8]
    assert figure(X.ewm_mean(half_life="30m"), data) == pytest.approx([0, 2, 5])


def test_a_lead_holds_the_cti_until_its_key_expires():
    engine, query = started(POINTS.group_by("k", expire=10).with_columns(y=X.lead()))
    engine.push("s", at(1, 5, k="a", x=7))
    engine.advance("s", 15)
    assert (tp.history(query.read())["y"].to_pylist(), output_cti(engine, query)) == ([7], 5)
    engine.advance("s", 16)
    assert (tp.history(query.read())["y"].to_pylist(), output_cti(engine, query), state(engine)) == ([None], 16, 0)


def test_figures_share_one_operator():
    plan = POINTS.group_by("k").with_columns(a=X.lag() + X.lead(), b=agg.median("x").over(), c=X.lag()).explain()
    assert "figures lag(x, 1), lead(x, 1), median(x).over() by k" in plan
    assert plan.count("figures") == 1
    assert all(note in plan for note in ("keeps every event", "hold the CTI", "expire="))
    assert "barrier" not in plan


def test_an_edit_after_the_figures_keeps_their_state():
    engine, _ = started(POINTS.with_columns(y=agg.sum("x").over()), "speculative")
    engine.push("s", at(1, 2, x=5))
    engine.advance("s", 3)
    edited, query = started(POINTS.with_columns(y=agg.sum("x").over() * 2), "speculative")
    edited.restore(engine.snapshot())
    query.read()
    edited.push("s", at(4, x=1))
    assert tp.history(query.read())["y"].to_pylist() == [22]


MISTAKES = [
    (lambda: X.lag(0), "lag's n must be a positive"),
    (lambda: X.over(), "over follows an aggregate"),
    (lambda: X.lag().over("k"), "group_by(key)"),
    (lambda: agg.sum("x").over(0), "must be positive"),
    (lambda: agg.sum("x").over(tp.Rows(4, 2)), "takes tp.Rows(4)"),
    (lambda: agg.sum("x").over(closed="lft"), "Did you mean 'left'"),
    (lambda: X.ewm_mean(), "either alpha= or half_life="),
    (lambda: X.ewm_mean(alpha=1.5), "at most 1"),
    (lambda: X.ewm_mean(half_life=float("nan")), "must be positive"),
    (lambda: POINTS.select(y=X.lag(order_by="x") + X.lead(order_by="w")), "share one order"),
    (lambda: POINTS.select(y=col("w").ewm_mean(alpha=0.5)), "w is string, not a number"),
    (lambda: POINTS.select(y=agg.sum("x").over("1h")), "Mixed clocks"),
    (lambda: POINTS.select(y=col("xx").lag()), "Unknown column 'xx'"),
    (lambda: POINTS.group_by("w").select(y=agg.sum("x")), "before .over(...)"),
    (lambda: POINTS.select(y=agg.call("top_k", "x", k=1, by="x").over()), "is not a UDA"),
    (lambda: POINTS.window(tp.Tumbling(5)).aggregate(y=agg.sum(X.lag())), "only with_columns"),
    (lambda: POINTS.window(tp.Tumbling(5)).aggregate(y=agg.sum(X).over()), "is not an aggregate"),
    (lambda: POINTS.top(1, by=X.lag()), "only with_columns"),
    (lambda: POINTS.with_duration(X.lead()), "only with_columns"),
    (lambda: POINTS.join(POINTS, where=X.lag() < X), "only with_columns"),
    (lambda: POINTS.match("a", {"a": X.lag() < X}, contiguity="strict"), "only with_columns"),
    (lambda: POINTS.match("a", measures={"y": agg.sum("x").over()}, contiguity="strict"), "only with_columns"),
    (lambda: POINTS.join(tp.table("names").with_columns(y=X.lag())), "A table has no time"),
    (lambda: POINTS.window_join(OTHERS, closed="left"), "is empty"),
    (lambda: POINTS.window_join(OTHERS, on="w").aggregate(w=agg.count()), "the name of a key"),
    (lambda: POINTS.window_join(OTHERS), "Add .aggregate(...)"),
]


@pytest.mark.parametrize(("mistake", "phrase"), MISTAKES, ids=[phrase for _, phrase in MISTAKES])
def test_a_mistake_is_named(mistake, phrase):
    with refused(tp.TemporalError, phrase):
        tp.evaluate(mistake(), pa.table({"t": [1, 2], "x": [1, 2], "w": ["a", "b"]}))
