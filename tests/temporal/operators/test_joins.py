"""As-of and outer joins, where the oracle has nothing to say: types, state, errors and long feeds."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import temporal as tp
from tests.temporal.support import at, output_cti, refused, rows, started, state

TRADES, QUOTES = (tp.points(name, time="t", lateness=5) for name in ("trades", "quotes"))


def feed(seed, keys, count=6000):
    draw = np.random.default_rng(seed)
    times, number = np.sort(draw.integers(0, count // 3, count)), np.arange(count)
    return pd.DataFrame({"t": times, "k": draw.integers(0, keys, count), "n": number, "text": number.astype(str)})


def fed(query, emit, trades, quotes):
    engine, running = started(query, emit)
    for first in range(0, len(trades), 250):
        engine.push("trades", trades[first : first + 250])
        engine.push("quotes", quotes[first : first + 250])
    return engine, running


@pytest.mark.parametrize("emit", ["final", "eager"])
@pytest.mark.parametrize("options", [{}, {"tolerance": 2, "strict": True}, {"direction": "forward"}])
def test_a_long_feed_with_ties_gives_what_pandas_does(options, emit):
    trades, quotes = feed(1, 5), feed(2, 5)
    engine, query = fed(TRADES.asof_join(QUOTES, on="k", **options), emit, trades, quotes)
    engine.finish()
    theirs = {name: value for name, value in options.items() if name != "strict"}
    expected = pd.merge_asof(trades, quotes, on="t", by="k", allow_exact_matches="strict" not in options, **theirs)
    found = tp.history(query.read()).sort_by("n")["text_right"]
    assert found.to_pylist() == pa.array(expected["text_y"]).to_pylist()


@pytest.mark.parametrize("emit", ["final", "eager"])
@pytest.mark.parametrize(
    ("options", "kept"), [({}, 2 * 40), ({"tolerance": 10}, 0), ({"tolerance": 10, "direction": "forward"}, 0)]
)
def test_an_asof_join_keeps_one_right_event_a_key_or_none(options, kept, emit):
    engine, _ = fed(TRADES.asof_join(QUOTES, on="k", **options), emit, feed(1, 40), feed(2, 40))
    assert state(engine) < 600
    for name in ("trades", "quotes"):
        engine.advance(name, 3000)
    assert state(engine) == kept  # a key's own entry counts too


def test_a_forward_match_is_final_at_once_while_another_key_holds_the_cti():
    engine, query = started(TRADES.asof_join(QUOTES, on="k", direction="forward").select("k", "t_right"))
    engine.push("trades", [*at(0, k=None), *at(1, k="idle"), *at(2, 50, k="busy")])
    engine.push("quotes", at(3, 40, k="busy"))
    assert rows(tp.history(query.read())) == [(0, 1, None, None), (2, 3, "busy", 3)]
    assert output_cti(engine, query) == 1


def test_the_keys_of_a_full_join_take_the_type_of_both_sides():
    data = {"trades": at(1, 2, k=1), "quotes": [*at(2, key=1.0), *at(3, key=2.5)]}
    found = tp.evaluate(TRADES.join(QUOTES, on={"k": "key"}, how="full"), data)
    assert rows(found.drop_columns(["_start", "_end"])) == [(1, 1.0, None), (2, 1.0, 2), (None, 2.5, 3)]
    assert found["k"].type == pa.float64()


def test_mistakes():
    with refused(tp.QueryError, "table", "full join", "how='left'"):
        TRADES.join(tp.table("names"), on="k", how="full").explain()
    with refused(tp.QueryError, "table has no time"):
        TRADES.asof_join(tp.table("names"), on="k").explain()
    with refused(tp.QueryError, "direction", "forward"):
        TRADES.asof_join(QUOTES, direction="nearest")
    with refused(tp.QueryError, "Mixed clocks", "tolerance"):
        tp.evaluate(TRADES.asof_join(QUOTES, tolerance="1s"), {"trades": at(1), "quotes": at(1)})
