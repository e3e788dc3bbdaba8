"""Examples small enough to work out on paper, so that the oracle is itself held to something."""

import math

import pytest

import udm
from tests import oracle
from tests.oracle import OPEN, Count, Cti, Due, Hopping, Insert, Retract, Snapshot, Tumbling, agg, col
from tests.oracle.ingress import INVALID, LATE

SOURCE = oracle.changes("a")
ONE = {"v": 1}


class Lifetimes(udm.TimeSensitiveUDA):
    output = str

    def compute_result(self, events, window):
        return " ".join(f"{event.start}-{event.end}" for event in events)


def rows(events):
    return sorted((event.start, event.end, *event.payload.values()) for event in events)


def run(stream, *items):
    running = oracle.Run(stream)
    running.push("a", items)
    return running


def answer(stream, *items):
    return rows(run(stream, *items).history().events)


def lasting(*lifetimes):
    return [Insert(start, end, ONE) for start, end in lifetimes]


def counted(spec, **options):
    return SOURCE.window(spec, **options).aggregate(n=agg.count())


def test_the_fold_applies_retractions_to_one_of_two_equal_events():
    changes = [*lasting((1, None), (1, None), (4, 9)), Retract(1, None, 5, ONE), Retract(4, 9, 4, ONE)]
    assert rows(oracle.fold(changes)) == [(1, 5, 1), (1, OPEN, 1)]


@pytest.mark.parametrize("change", [Insert(4, 9, ONE), Retract(1, 9, 4, ONE), Retract(1, 8, 7, ONE), Cti(4)])
def test_the_fold_fails_on_an_invalid_stream(change):
    with pytest.raises(AssertionError):
        oracle.fold([Insert(1, 9, ONE), Cti(5), change])


def test_lateness_is_taken_row_by_row():
    running = run(oracle.points("a", time="t", lateness=2), *({"t": t} for t in (5, 3, 9, 6, None, 7)))
    assert [event.start for event in running.history().events] == [5, 3, 9, 7]
    assert running.ingresses["a"].reports == (LATE, INVALID)


def test_an_adjusted_row_is_retracted_by_the_times_that_its_sender_named():
    source = oracle.changes("a", late="adjust")
    assert answer(source, Cti(5), *lasting((2, 9), (2, 5)), Retract(2, 9, 7, ONE)) == [(5, 7, 1)]


def test_a_late_retraction_ends_a_live_event_at_the_cti():
    assert answer(SOURCE, Insert(1, None, ONE), Cti(5), Retract(1, None, 3, ONE)) == [(1, 5, 1)]


def test_an_insert_with_a_live_id_ends_the_old_event_at_the_cti():
    items = [Insert(1, 9, {"id": 7, "v": 1}), Cti(4), Insert(6, None, {"id": 7, "v": 2})]
    retraction = Retract(None, None, 8, {"id": 7})
    assert answer(oracle.changes("a", id="id"), *items, retraction) == [(1, 4, 7, 1), (6, 8, 7, 2)]


def test_a_refused_push_leaves_nothing_behind():
    running = run(oracle.changes("a", late="error"), Cti(5))
    with pytest.raises(oracle.RefusedError):
        running.push("a", lasting((6, 7), (4, 7)))
    assert running.history().events == []


def test_edges_follow_the_sequence_and_stop_at_a_delete():
    source = oracle.edges("a", time="t", order_by="n", delete=col("v") == 0).select("v")
    items = [{"t": t, "v": v, "n": n} for t, v, n in [(1, 4, 2), (1, 7, 1), (3, 0, 3), (5, 2, 4)]]
    assert answer(source, *items) == [(1, 3, 4), (5, OPEN, 2)]


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (counted(Tumbling(5)), [(0, 5, 2), (5, 10, 3)]),
        (counted(Tumbling(5), members="start"), [(0, 5, 2), (5, 10, 1)]),
        (counted(Tumbling(5), members="end"), [(5, 10, 2)]),
        (counted(Tumbling(5), timestamps="time_bound"), [(1, 3, 1), (3, 5, 2), (5, 7, 2), (7, 10, 3)]),
        (counted(Hopping(2, 5, offset=1)), [(1, 3, 1), (6, 8, 2)]),
        (counted(Snapshot(), timestamps="end"), [(2, 3, 1), (5, 6, 2), (6, 7, 1), (7, 8, 2)]),
        (counted(Count(2)), [(1, 4, 2), (3, 8, 2)]),
        (counted(Count(2, by="end")), [(5, 8, 2)]),
        (SOURCE.group_by(expire=3).window(Count(2)).aggregate(n=agg.count()), [(1, 4, 2)]),
    ],
)
def test_windows_over_three_events(query, expected):
    assert answer(query, *lasting((1, 6), (3, None), (7, 8))) == expected


@pytest.mark.parametrize(("clip", "seen"), [("full", "5-10"), ("left", "5-12"), ("right", "2-10"), ("none", "2-12")])
def test_clipping(clip, seen):
    query = SOURCE.window(Tumbling(5), clip=clip).aggregate(seen=agg.call(Lifetimes, "v"))
    assert answer(query, Insert(2, 12, ONE))[1] == (5, 10, seen)


@pytest.mark.parametrize(
    ("aggregate", "values", "expected"),
    [
        (agg.sum("v"), [1e17, 1.0, None, -1e17], 1.0),
        (agg.sum("v"), [None], None),
        (agg.variance("v"), [1, 2, 6], 7.0),
        (agg.min("v"), [math.nan, math.inf], math.inf),
        (agg.count_distinct("v"), [math.nan, float("nan"), None], 1),
        (agg.quantile("v", 0.25), [8, 0, 4], 2.0),
        (agg.arg_max("_start", "v"), [1, 5, 5], 1),
    ],
)
def test_aggregates(aggregate, values, expected):
    items = [Insert(start, 9, {"v": value}) for start, value in enumerate(values)]
    assert answer(SOURCE.window(Tumbling(10)).aggregate(result=aggregate), *items) == [(0, 10, expected)]


@pytest.mark.parametrize(
    ("query", "cti"),
    [
        (SOURCE.shift_time(3), 15),
        (SOURCE.where(col("_end") > 0), 2),
        (counted(Hopping(10, 4)), 4),
        (counted(Snapshot(), timestamps="end"), 11),
        (SOURCE.window(Tumbling(5), clip="none").aggregate(seen=agg.call(Lifetimes, "v")), 0),
    ],
)
def test_the_promised_cti(query, cti):
    assert run(query, Insert(2, 25, ONE), Cti(12)).history().cti == cti


def test_a_window_is_due_once_the_watermark_reaches_its_end():
    events = run(counted(Tumbling(5)), *lasting((1, 2), (5, 6))).history().events
    assert [event.due for event in events] == [Due.YES, Due.NO]
