import pytest

import temporal as tp
import udm
from temporal import Cti, Insert, Retract, agg
from tests.temporal.support import CHANGES, counted, output_cti, refused, rows, started, state

TENS = tp.Tumbling(10)


class Seen(udm.TimeSensitiveUDA):
    def compute_result(self, events, window) -> list[int]:
        return [events[0].start, events[0].end]


class Echo(udm.TimeSensitiveUDO):
    def compute_result(self, events, window):
        return events


class Onsets(udm.TimeSensitiveUDO):
    def compute_result(self, events, window):
        return [udm.Event(event.start, event.start + 1, event.payload) for event in events]


class Backdating(udm.TimeSensitiveUDO):
    def compute_result(self, events, window):
        return [udm.Event(window.start, window.start + 1, {"x": len(events)})]


def window_rows(engine):
    return sum(each["state_rows"] for each in engine.stats()["operators"] if each["operator"].startswith("window"))


@pytest.mark.parametrize(
    ("clip", "seen"), [("full", [10, 20]), ("left", [10, 25]), ("right", [5, 20]), ("none", [5, 25])]
)
def test_clipping_trims_what_a_module_sees(clip, seen):
    stream = CHANGES.window(TENS, clip=clip).aggregate(r=agg.call(Seen))
    assert rows(tp.evaluate(stream, [Insert(5, 25, {"x": 1})]))[1] == (10, 20, seen)


@pytest.mark.parametrize("emit", ["final", "speculative"])
@pytest.mark.parametrize(
    ("clip", "cti", "is_freed"), [("full", 30, True), ("right", 30, True), ("left", 0, False), ("none", 0, False)]
)
def test_without_right_clipping_a_long_event_holds_the_cti_and_the_state(clip, cti, is_freed, emit):
    engine, query = started(CHANGES.window(TENS, clip=clip).aggregate(r=agg.call(Seen)), emit)
    short = [Insert(time, time + 1, {"x": 1}) for time in range(30)]
    engine.push("s", [Insert(5, 100, {"x": 1}), *short, Cti(35)])
    assert output_cti(engine, query) == cti
    assert (window_rows(engine) < len(short)) == is_freed
    engine.advance("s", 110)
    assert (output_cti(engine, query), state(engine)) == (110, 0)


@pytest.mark.parametrize(
    ("timestamps", "lifetimes", "cti"),
    [
        ("window", [(0, 10), (10, 20)], 10),
        ("end", [(9, 10), (19, 20)], 19),
        ("keep", [(5, 6), (10, 11)], 10),
        ("clip", [(5, 6), (10, 11)], 10),
        ("time_bound", [(5, 6), (10, 11)], 15),
    ],
)
def test_timestamping_sets_the_lifetimes_and_the_cti(timestamps, lifetimes, cti):
    engine, query = started(CHANGES.window(TENS, timestamps=timestamps).apply(Onsets), "eager")
    engine.push("s", [Insert(5, 12, {"x": 1}), Cti(15)])
    assert [row[:2] for row in rows(tp.history(query.read()))] == lifetimes
    assert output_cti(engine, query) == cti
    assert window_rows(engine) > 0
    engine.advance("s", 20)
    assert state(engine) == 0


@pytest.mark.parametrize(("timestamps", "cti"), [("window", 15), ("end", 14), ("time_bound", 15)])
def test_a_snapshot_window_passes_the_cti_on_through_an_open_event(timestamps, cti):
    engine, query = started(counted(CHANGES, tp.Snapshot(), timestamps=timestamps), "speculative")
    engine.push("s", [Insert(5, None), Cti(15)])
    assert output_cti(engine, query) == cti


def test_the_barrier_holds_the_cti_at_the_earliest_start_withheld():
    engine, query = started(CHANGES)
    engine.push("s", [Insert(5, None), Insert(6, 7), Cti(15)])
    assert list(query.read()) == [Insert(6, 7), Cti(5)]
    engine.push("s", [Retract(5, None, 15), Cti(16)])
    assert (list(query.read()), state(engine)) == ([Insert(5, 15), Cti(16)], 0)


def test_output_before_its_window_is_an_error_unless_it_is_clipped():
    kept, cut = (CHANGES.window(TENS, clip="none", timestamps=each).apply(Echo) for each in ("keep", "clip"))
    data = [Insert(5, 15, {"x": 1})]
    assert rows(tp.evaluate(cut, data)) == [(5, 10, 1), (10, 15, 1)]
    with refused(tp.ModuleError, "'Echo'", "[10, 20)"):
        tp.evaluate(kept, data)


def test_time_bound_gives_a_running_result():
    result = tp.evaluate(counted(CHANGES, timestamps="time_bound"), [Insert(2, 3), Insert(6, 7)])
    assert rows(result) == [(2, 6, 1), (6, 10, 2)]


def test_a_running_time_weighted_average_knows_nothing_after_a_piece_s_start():
    average = CHANGES.window(TENS, timestamps="time_bound").aggregate(x=agg.call("time_weighted_average", "v"))
    found = tp.evaluate(average, [Insert(0, 4, {"v": 10.0}), Insert(6, 10, {"v": 20.0})])
    assert [tuple(row.values()) for row in found.to_pylist()] == [(0, 4, 10.0), (4, 6, 4.0), (6, 10, 12.0)]


def test_a_broken_time_bound_promise_names_the_module():
    engine, query = started(CHANGES.window(TENS, timestamps="time_bound").apply(Backdating), "speculative")
    engine.push("s", [Insert(0, 1, {"x": 1}), Cti(5)])
    engine.push("s", Insert(6, 7, {"x": 1}))
    with refused(tp.ModuleError, "'Backdating'", "time"):
        query.read()


def test_time_bound_is_refused_where_it_cannot_hold():
    with refused(tp.QueryError, "time_bound", "not for Count(2"):
        CHANGES.window(tp.Count(2), timestamps="time_bound")


def test_a_snapshot_that_no_event_starts_does_not_hold_the_cti():
    engine, spans = tp.Engine(), tp.intervals("s", start="t", end="u", lateness=0)
    query = engine.start(spans.group_by("k").window(tp.Snapshot(), members="start").aggregate(n=tp.agg.count()))
    engine.push("s", [{"t": 3, "u": 5, "k": "a"}, {"t": 4, "u": 14, "k": "a"}, {"t": 7, "u": 9, "k": "b"}])
    assert list(query.read())[-1] == tp.Cti(7)
