from datetime import UTC, datetime

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
import udm
from temporal import col

SCHEMA = {"t": int, "k": int}
LEFT, RIGHT = (tp.points(name, time="t", schema=SCHEMA, lateness=0) for name in ("left", "right"))


def state(engine):
    operators = engine.stats()["operators"]
    return sum(each["state_rows"] for each in operators), sum(each["state_bytes"] for each in operators)


@pytest.mark.parametrize(
    "joined",
    [
        LEFT.join(RIGHT.with_duration(20), on="k"),
        LEFT.join(RIGHT.with_duration(20), on="k", how="left"),
        LEFT.band_join(RIGHT, on="k", before=5, after=5),
        LEFT.band_join(RIGHT, on="k", before=5, after=5, how="anti"),
        LEFT.with_duration(30).clip_by(RIGHT, on="k"),
    ],
    ids=["inner", "left", "band", "band-anti", "clip"],
)
def test_state_stays_bounded_while_one_side_lags(joined):
    engine, sizes = tp.Engine(), []
    query = engine.start(joined)
    for step in range(120):
        for name, lag in (("left", 0), ("right", 2_000)):
            times = np.arange(step * 500, (step + 1) * 500) - lag
            engine.push(name, pa.table({"t": times, "k": times // 10}))
        query.read()
        sizes.append(state(engine))
    (early_rows, early_bytes), (late_rows, late_bytes) = (np.max(part, axis=0) for part in (sizes[:40], sizes[80:]))
    assert 0 < late_rows <= early_rows
    assert late_bytes <= 1.5 * early_bytes


def test_a_band_join_does_not_store_what_can_no_longer_match():
    engine = tp.Engine()
    query = engine.start(LEFT.band_join(RIGHT, on="k", before=2, after=4))
    engine.push("right", [{"t": 12, "k": 1}, {"t": 100, "k": 2}])
    held, _ = state(engine)
    engine.push("left", [{"t": 10, "k": 1}, {"t": 10, "k": 3}])
    assert [change.start for change in query.read() if isinstance(change, tp.Insert)] == [12]
    assert state(engine)[0] == held


def test_a_table_that_comes_after_the_events_is_refused():
    engine = tp.Engine()
    engine.start(LEFT.join(tp.table("names", schema={"k": int}), on="k"))
    engine.push("left", [{"t": 1, "k": 1}])
    with pytest.raises(tp.DataError, match="'names' must be pushed first"):
        engine.push("names", [{"k": 1}])


def test_run_reads_all_of_a_table_first():
    named = LEFT.join(tp.table("names"), on="k")
    inputs = {"left": [{"t": 1, "k": 2}], "names": iter([{"k": 1, "name": "a"}, {"k": 2, "name": "b"}])}
    assert tp.history(tp.run(named, inputs))["name"].to_pylist() == ["b"]


@pytest.mark.parametrize(
    ("stream", "words"),
    [
        (LEFT.union(RIGHT.rename(k="key")), "right has no 'k'"),
        (LEFT.union(RIGHT.with_columns(k=col("k").cast(str))), "'k' is int64 on the left and string"),
        (LEFT.join(RIGHT, on="kk"), "Did you mean 'k'"),
        (LEFT.join(RIGHT, where=col("t_rihgt") > 1), "Did you mean 't_right'"),
        (LEFT.join(tp.points("epoch", time="t", schema=SCHEMA, unit="s")), "Mixed clocks"),
        (LEFT.band_join(RIGHT, after="5s"), "Mixed clocks"),
        (tp.table("names").join(LEFT), "right side of a join"),
        (LEFT.asof_join(tp.table("names"), on="k"), r"right side of a join\(\)\. For rows that have times"),
        (LEFT.scan("median"), "not a udm.Scan"),
    ],
)
def test_a_mistake_is_named_before_any_data(stream, words):
    with pytest.raises(tp.QueryError, match=words):
        tp.Engine().start(stream)


def test_a_source_that_never_has_rows_loses_nothing_of_the_other():
    one, other = tp.points("one", time="t"), tp.points("other", time="t")
    inputs = {"one": [{"t": 1, "k": 7}], "other": []}
    assert tp.evaluate(one.union(other), inputs)["k"].to_pylist() == [7]
    assert tp.evaluate(one.join(other, on="k", how="anti"), inputs)["k"].to_pylist() == [7]


def test_a_cti_in_a_whole_history_moves_the_horizon():
    counts = tp.changes("c").window(tp.Tumbling(10)).aggregate(n=tp.agg.count())
    feed = [tp.Insert(1, None, {"v": 1}), tp.Cti(35)]
    assert tp.evaluate(counts, feed)["_start"].to_pylist() == [0, 10, 20, 30]


class Highest(udm.Scan):
    output = {"highest": int}

    def __init__(self):
        self.seen = []

    def create_state(self):
        return 0

    def step(self, state, payload):
        self.seen.append(payload["t"])
        return max(state, payload["v"]), [{"highest": max(state, payload["v"])}]


def test_a_late_event_replays_a_scan_from_its_own_place_and_corrects_only_what_changed():
    module, engine = Highest(), tp.Engine()
    query = engine.start(tp.points("s", time="t").scan(module), emit="speculative", name="highest")
    engine.push("s", [{"t": t, "v": v} for t, v in ((1, 1), (2, 2), (4, 3), (5, 9))])
    query.read()
    module.seen.clear()
    engine.push("s", [{"t": 3, "v": 5}])
    assert module.seen == [3, 4, 5]
    assert sorted(query.read(), key=repr) == [
        tp.Insert(3, 4, {"highest": 5}),
        tp.Insert(4, 5, {"highest": 5}),
        tp.Retract(4, 5, 4, {"highest": 3}),
    ]
    assert engine.stats()["queries"]["highest"]["replay_ratio"] == 7 / 5
    engine.advance("s", 100)
    assert state(engine)[0] == 2  # the last step, and its key


@pytest.mark.parametrize("emit", ["speculative", "final"])
def test_a_union_does_not_wait_for_the_first_row_of_a_silent_source(emit):
    one, two, three = (tp.points(name, time="t") for name in ("one", "two", "three"))
    engine = tp.Engine()
    query = engine.start(one.union(two, three), emit=emit)
    engine.push("one", [{"t": 1, "k": 7}])
    if emit == "final":
        engine.advance("two", 0)
        engine.advance("three", 0)
    assert list(query.read()) == [tp.Insert(1, 2, {"t": 1, "k": 7})]
    engine.push("three", [{"t": 2, "k": 8}])
    assert list(query.read()) == [tp.Insert(2, 3, {"t": 2, "k": 8})]


def test_until_is_not_a_time_of_a_table():
    named = tp.points("s", time="t", unit="s").join(tp.table("names"), on="k")
    inputs = {"s": [{"t": 1, "k": 2}], "names": [{"k": 2, "name": "b"}]}
    assert tp.evaluate(named, inputs, until=datetime(1971, 1, 1, tzinfo=UTC))["name"].to_pylist() == ["b"]


def test_an_open_event_that_meets_an_empty_table_leaves_no_key_behind():
    engine, lookup = tp.Engine(), tp.table("lookup", schema={"k": int})
    engine.start(tp.changes("a").join(lookup, on="k"), "eager")
    engine.push("a", [tp.Insert(0, None, {"k": 2})])
    engine.finish()
    assert [each["state_rows"] for each in engine.stats()["operators"] if each["state_rows"]] == []
