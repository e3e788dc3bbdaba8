"""What the oracle does not see of users' window types: names, clocks, costs, snapshots and mistakes."""

import itertools
from datetime import UTC, datetime

import pytest

import temporal as tp
import udm
from temporal import agg
from tests.properties.window_types import Frames, Pairs, Rota
from tests.temporal.support import INTERVALS, POINTS, at, counted, output_cti, refused, rows, started, state


class Every(udm.ContextFreeWindow):
    def __init__(self, length=10):
        self.length, self._given = length, itertools.count()

    def spans(self, since, clock):
        length = clock.ticks(self.length)
        for start in itertools.count(since - since % length, length):
            next(self._given)
            yield start, start + length


def giving(base, spans, **more):
    return type("Faulty", (base,), {"spans": lambda self, given, clock: spans(given), **more})


def test_a_type_is_named_by_instance_class_or_registered_version():
    repository = udm.Repository()
    repository.register("every", version="1.0")(type("Registered", (Every,), {}))
    assert repository.get("every").kind == "ContextFreeWindow"
    for query in counted(POINTS, Every(4)), counted(POINTS, Every, length=4), counted(POINTS, "every@1", length=4):
        assert rows(tp.evaluate(query, at(1, 3, 9), repository=repository)) == [(0, 4, 2), (8, 12, 1)]


@pytest.mark.parametrize(
    ("build", "phrase"),
    [
        (lambda: counted(POINTS, "1h"), "such as tp.Tumbling"),
        (lambda: counted(POINTS, tp.Tumbling(3), member="start"), "no option 'member'"),
        (lambda: counted(POINTS, Every, lenght=3), "Did you mean 'length'"),
        (lambda: counted(POINTS, Every(), length=3), "already an instance"),
        (lambda: counted(POINTS, udm.ContextAwareWindow), "must define spans"),
        (lambda: counted(POINTS, "median"), "is not a window type"),
        (lambda: counted(POINTS, Every, timestamps="time_bound"), "not for Every()"),
        (lambda: counted(POINTS, Frames), "Unknown column 'v'"),
        (lambda: counted(POINTS, Every("1h")), "Mixed clocks"),
        (lambda: POINTS.window(tp.Tumbling(3)).aggregate(n=agg.call(Every)), "is not a UDA"),
    ],
)
def test_a_misused_type_is_refused(build, phrase):
    with refused(tp.TemporalError, phrase):
        tp.evaluate(build(), at(1))


@pytest.mark.parametrize("resolution", ["us", "ns"])
def test_a_type_reads_the_clock_of_its_stream(resolution):
    times = [datetime(2025, 1, 1, hour, tzinfo=UTC) for hour in (1, 7, 9)]
    source = tp.points("s", time="t", resolution=resolution)
    own, built_in = (tp.evaluate(counted(source, spec), at(*times)) for spec in (Every("8h"), tp.Tumbling("8h")))
    assert own == built_in
    assert own["n"].to_pylist() == [2, 1]


@pytest.mark.parametrize("window", [Every(1000), tp.Band(0, 1000)])
def test_a_context_free_window_stores_no_events(window):
    query = counted(POINTS, window)
    assert "strategy: sliced, because the window is context-free" in query.explain()
    engine, _ = started(query)
    engine.push("s", at(*range(1000)))
    assert state(engine) == 2  # a key and a slice


def test_a_context_free_type_runs_for_windows_not_for_events_or_empty_time():
    window = Every(1000)
    result = tp.evaluate(counted(POINTS, window), at(*range(20_000), 10**15))
    assert result["n"].to_pylist() == [1000] * 20 + [1]
    assert next(window._given) < 100


def test_a_context_aware_window_frees_what_is_settled_and_leaves_idle_keys_alone():
    asked = []

    class Watched(Frames):
        def spans(self, events, clock):
            asked.append(len(events))
            return super().spans(events, clock)

    query = counted(POINTS, Watched)
    assert "strategy: indexed, because Watched is context-aware" in query.explain()
    engine, running = started(query)
    for start in range(0, 200, 10):
        engine.push("s", at(start + 1, v=0) + at(start + 5, start + 6, v=9))
        engine.advance("s", start + 10)
        assert (state(engine), output_cti(engine, running)) == (3, start + 5)
    assert max(asked) == 5
    asked.clear()
    engine.advance("s", 1000)
    assert asked == []


@pytest.mark.parametrize("other", [Rota(pattern=[(0, 4)]), Rota(10, [(0, 3)])])
def test_a_snapshot_does_not_fit_other_parameters(other):
    engine, _ = started(counted(POINTS, Rota(pattern=[(0, 3)])))
    engine.push("s", at(1))
    with pytest.raises(tp.SnapshotError):
        started(counted(POINTS, other))[0].restore(engine.snapshot())


NONSENSE = [
    (lambda _: 1 / 0, "raised ZeroDivisionError"),
    (lambda _: None, "returned None (NoneType)"),
    (lambda _: (0, 5), "gave 0 (int), which is not a pair"),
    (lambda _: [(0, 2.5)], "not a pair (start, end) of whole numbers"),
    (lambda _: [(0, None)], "ends at udm.INFINITY"),
    (lambda _: [(3, 3)], "does not end after it starts"),
    (lambda _: [(0, 2**63)], "does not fit a 64-bit clock"),
    (lambda _: [(4, 8), (0, 9)], "(0, 9) after (4, 8), which is out of order"),
    (lambda _: [(0, 9), (2, 5)], "out of order"),
    (lambda _: itertools.repeat((0, 5)), "out of order"),
    (lambda _: ((0, end) for end in itertools.count(1)), "endless"),
]
FAULTS = [
    *[
        (giving(base, spans), cause)
        for base in (udm.ContextFreeWindow, udm.ContextAwareWindow)
        for spans, cause in NONSENSE
    ],
    (giving(udm.ContextFreeWindow, lambda since: ((t, t + 5) for t in itertools.count(since, 5))), "disagree"),
    (giving(udm.ContextAwareWindow, lambda events: [], settled=lambda *_: "soon"), "settled returned 'soon'"),
    (giving(udm.ContextAwareWindow, lambda events: [], settled=lambda *_: 99), "which is after now"),
    (giving(udm.ContextAwareWindow, lambda events: [], settled=lambda *_: [][0]), "settled raised IndexError"),
    (giving(udm.ContextAwareWindow, lambda events: [(1, 50)], settled=lambda s, e, now, c: now), "was not over"),
    (giving(udm.ContextAwareWindow, lambda events: [(e.start - 9, e.end) for e in events]), "broke its promise"),
    (giving(udm.ContextAwareWindow, lambda events: [(e.start + 20, e.end + 20) for e in events]), "events that ended"),
    (giving(udm.ContextAwareWindow, lambda events: [(events[0].start, len(events) + 1)]), "what came later"),
]


@pytest.mark.parametrize(("window", "cause"), FAULTS)
def test_a_faulty_type_stops_only_its_own_query(window, cause):
    engine = tp.Engine(max_windows=1000)
    faulty, sound = engine.start(counted(INTERVALS, window)), engine.start(counted(INTERVALS))
    engine.push("s", [{"a": 1, "b": 3}, {"a": 7, "b": 8}])
    engine.advance("s", 6)
    engine.push("s", [{"a": 9, "b": 10}])
    engine.finish()
    with refused(tp.ModuleError, "Window type 'Faulty'", cause):
        faulty.read()
    assert rows(tp.history([sound.read()])) == [(0, 10, 3)]


@pytest.mark.parametrize("end", [105, 10**12])
def test_an_event_in_too_many_windows_is_refused(end):
    engine, query = started(counted(INTERVALS, Every(1)), max_windows=100)
    with refused(tp.LimitError, "of Every for one key", "The limit is 100"):
        engine.push("s", [{"a": 0, "b": end}])
    engine.push("s", [{"a": 0, "b": None}])
    with refused(tp.LimitError, "of Every for one key"):
        engine.advance("s", end + 1)
    engine.finish()
    assert rows(tp.history([query.read()])) == [(0, 1, 1)]


def test_a_query_that_starts_late_skips_a_span_that_began_before_it():
    class Long(Pairs):
        def spans(self, events, clock):
            return [(start - 5, end) for start, end in super().spans(events, clock)]

        def settled(self, events, now, clock):
            return -udm.INFINITY

    engine, _ = started(counted(POINTS))
    engine.push("s", at(10))
    late = engine.start(counted(POINTS, Long))
    engine.push("s", at(12, 13, 20, 21))
    engine.finish()
    assert rows(tp.history([late.read()])) == [(15, 22, 2)]
