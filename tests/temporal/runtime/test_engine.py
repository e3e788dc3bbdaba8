import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import temporal as tp
from temporal import Cti, Insert, Retract, agg, col
from tests.temporal.support import CHANGES, POINTS, at, counted, refused, rows, started, state

IN_ORDER = tp.points("s", time="t", lateness=0)


@pytest.mark.parametrize(
    ("emit", "expected"), [("final", []), ("speculative", [(0, 10, 1)]), ("eager", [(0, 10, 1), (10, 20, 1)])]
)
def test_the_output_mode_decides_how_early_a_window_speaks(emit, expected):
    engine, query = started(counted(POINTS), emit)
    engine.push("s", at(1, 12))
    assert rows(tp.history(query.read())) == expected


def test_a_correction_repeats_what_was_emitted():
    engine, query = started(counted(POINTS), "speculative")
    engine.push("s", at(1, 12))
    query.read()
    engine.push("s", at(2))
    changes = query.read()
    assert list(changes) == [Retract(0, 10, 0, {"n": 1}), Insert(0, 10, {"n": 2})]
    assert rows(changes.table) == [("retract", 0, 10, 0, 1), ("insert", 0, 10, None, 2)]


def test_read_hands_out_at_most_max_rows_and_keeps_the_rest():
    engine, query = started(IN_ORDER.select())
    engine.push("s", at(1, 2, 3))
    pages = [list(query.read(max_rows=2)) for _ in range(3)]
    assert pages == [[Insert(1, 2), Insert(2, 3)], [Insert(3, 4), Cti(3)], []]
    with refused(tp.QueryError, "max_rows must be a positive whole number"):
        query.read(0)


def test_until_gives_only_what_is_final_by_then():
    assert rows(tp.evaluate(counted(POINTS), at(1, 12, 25), until=20)) == [(0, 10, 1), (10, 20, 1)]


def test_run_answers_an_endless_feed_as_it_goes():
    output = tp.run(counted(IN_ORDER), ({"t": time} for time in itertools.count()))
    inserts = (change for changes in output for change in changes if isinstance(change, Insert))
    assert next(inserts) == Insert(0, 10, {"n": 10})


def test_a_feed_that_fails_flushes_nothing():
    def feed():
        yield from at(1, 12)
        raise ConnectionError

    seen = []
    with pytest.raises(ConnectionError):
        seen.extend(tp.run(counted(IN_ORDER), feed()))
    assert rows(tp.history(seen)) == [(0, 10, 1)]


def test_history_keeps_nanoseconds():
    time = pd.Timestamp(1)
    assert rows(tp.history([Insert(time, None)])) == [(time, None)]


def test_history_refuses_a_retraction_of_nothing():
    with refused(tp.DataError, "not live"):
        tp.history([Retract(1, 2, 1)])


def test_a_sink_takes_the_output():
    engine, seen = tp.Engine(), []
    query = engine.start(counted(IN_ORDER), sink=seen.extend)
    engine.push("s", at(1, 12))
    assert (seen, list(query.read())) == ([Insert(0, 10, {"n": 1}), Cti(10)], [])


def test_a_sink_that_raises_stops_only_its_query():
    engine, healthy = started(counted(IN_ORDER))
    failing = engine.start(counted(IN_ORDER), sink=lambda _: 1 / 0, name="alerts")
    with pytest.warns(tp.TemporalWarning, match="'alerts' has stopped.*ZeroDivisionError"):
        engine.push("s", at(1, 12))
    engine.finish()
    assert isinstance(failing.error, ZeroDivisionError)
    assert rows(tp.history(healthy.read())) == [(0, 10, 1), (10, 20, 1)]


def test_a_late_starter_sees_neither_earlier_events_nor_their_retractions():
    engine, early = started(counted(CHANGES))
    engine.push("s", [Insert(1, None)])
    late = engine.start(counted(CHANGES))
    engine.push("s", [Retract(1, None, 5), Insert(2, 3), Insert(12, 13)])
    engine.finish()
    assert [rows(tp.history(query.read())) for query in (early, late)] == [[(0, 10, 2), (10, 20, 1)], [(10, 20, 1)]]


def test_stop_flushes_nothing_and_frees_only_what_no_other_query_shares():
    engine, first = started(counted(IN_ORDER))
    second = engine.start(counted(IN_ORDER))
    engine.push("s", at(1))
    first.stop()
    first.stop()
    engine.push("s", at(2, 12))
    second.stop()
    assert [rows(tp.history(query.read())) for query in (first, second)] == [[], [(0, 10, 2)]]
    assert engine.stats()["operators"] == []


def test_a_finished_engine_takes_no_more():
    engine, _ = started(POINTS)
    engine.finish()
    with refused(tp.QueryError, "has finished"):
        engine.push("s", at(1))


def test_threads_can_push_and_read_at_once():
    engine, query = started(counted(POINTS), "eager")

    def work(offset):
        for time in range(offset, 100, 4):
            engine.push("s", at(time))
            assert engine.stats()["sources"]["s"]["events_in"] > time // 4

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert rows(tp.history(query.read())) == [(start, start + 10, 10) for start in range(0, 100, 10)]


def test_stats_follow_events_through_the_operators():
    engine, _ = started(counted(IN_ORDER.where(col("t") > 1)))
    engine.push("s", at(1, 2, 3, 12))
    figures = [(each["events_in"], each["events_out"], each["cti"]) for each in engine.stats()["operators"]]
    assert figures == [(4, 3, 12), (3, 0, 12), (0, 1, 10), (1, 1, 10)]  # filter, slices, window, output


@pytest.mark.parametrize("optimize", [True, False])
@pytest.mark.parametrize("spec", [tp.Hopping(200, 100), tp.Snapshot(), tp.Count(2)], ids=str)
def test_state_stays_flat_while_keys_keep_changing(spec, optimize):
    groups = IN_ORDER.group_by("k", expire=50 if isinstance(spec, tp.Count) else None)
    engine, query = started(groups.window(spec).aggregate(top=agg.max("t")), optimize=optimize)
    sizes = []
    for times in np.arange(60_000).reshape(120, -1):
        engine.push("s", pa.table({"t": times, "k": pa.array(times // 3 + 10**6).cast(pa.string())}))
        query.read()
        sizes.append((state(engine), state(engine, "state_bytes")))
    early, late = np.max(sizes[:40], axis=0), np.max(sizes[80:], axis=0)
    assert (late <= 1.25 * early).all()
    engine.finish()
    assert state(engine) == 0
