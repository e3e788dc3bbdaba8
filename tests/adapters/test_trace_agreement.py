"""What a trace records, read without a browser: it is what a run gives, however it is narrowed."""

import json
import random
import re
from collections import Counter

import pyarrow as pa
import pytest

import temporal as tp
import udm
from adapters import timeline
from temporal import agg, col
from temporal.hosting.tracing import portions, tracks
from tests.temporal.support import at, counted, quiet, refused

pytestmark = quiet
LATE = tp.points("s", time="t", lateness=5)


def recording(*arguments, **options):
    page = timeline.trace(*arguments, **options)
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page.html)[1])


def results(trace, operator=-1):
    """What is alive at the end, as a run's table would have it, with values as text."""
    origin, found = int(trace["clock"]["origin"]), []
    for bar in trace["operators"][operator]["bars"]:
        if (end := bar["ends"][-1][1]) != bar["start"]:
            found.append((bar["start"] + origin, end if end is None else end + origin, *bar["values"]))
    return found


def ran(query, data, emit, live):
    rejected = []
    if live or emit != "final":
        table = tp.history(tp.run(query, data, emit, on_reject=rejected.append))
    else:
        table = tp.evaluate(query, data, on_reject=rejected.append)
    rows = [tuple(row.values()) for row in table.to_pylist()]
    rejections = [(each.reason, row) for each in rejected for row in each.rows.to_pylist()]
    return [(a, b, *map(text, values)) for a, b, *values in rows], rejections


def text(value):
    return "null" if value is None else str(value)


def plain_rows(draw):
    def row(n):
        start = draw.choice([None, 900, *[2 * n - draw.randrange(12)] * 16]) if n else 0
        values = {"k": draw.choice(["a", "b", None]), "v": n, "id": draw.randrange(12), "gone": draw.random() < 0.2}
        return {"t": start, "u": start and start + draw.randrange(9), **values}

    return [row(n) for n in range(30)]


def changes(draw, *, by_id):
    items, live = [], []
    for n in range(30):
        if live and draw.random() < 0.35:
            event = live.pop(draw.randrange(len(live)))
            named = (None, None, {"id": event.payload["id"]}) if by_id else (event.start, event.end, event.payload)
            items.append(tp.Retract(*named[:2], event.start + draw.randrange(20), named[2]))
        elif n and draw.random() < 0.15:
            items.append(tp.Cti(2 * n - 8))
        else:
            start = 2 * n - draw.randrange(12)
            live.append(tp.Insert(start, start + draw.randint(1, 20), {"id": n, "k": draw.choice("ab"), "v": n}))
            items.append(live[-1])
    return items


def summed(stream):
    return stream.group_by("k").window(tp.Tumbling(10)).aggregate(total=agg.sum("v"))


CASES = {
    "windows": (summed(LATE), plain_rows),
    "all keys together": (counted(LATE), plain_rows),
    "adjusted": (summed(tp.intervals("s", start="t", end="u", lateness=3, late="adjust")), plain_rows),
    "edges": (tp.edges("s", time="t", by="k", lateness=6).select("k", "v"), plain_rows),
    "jumps": (summed(tp.points("s", time="t", lateness=5, max_jump=50)), plain_rows),
    "own CTIs": (summed(tp.points("s", time="t", lateness=2, progress_by="k", per_key=True)), plain_rows),
    "upserts": (summed(tp.upserts("s", id="id", time="t", delete=col("gone"), lateness=9)), plain_rows),
    "changes": (summed(tp.changes("s")), lambda draw: changes(draw, by_id=False)),
    "changes by id": (summed(tp.changes("s", id="id")), lambda draw: changes(draw, by_id=True)),
    "join": (
        LATE.asof_join(tp.points("o", time="t", lateness=8), on="k").select("k", "v", "v_right"),
        lambda draw: {"s": plain_rows(draw), "o": plain_rows(draw)},
    ),
}


@pytest.mark.parametrize(("emit", "live"), [("final", False), ("final", True), ("speculative", False)])
@pytest.mark.parametrize("name", CASES)
def test_a_trace_has_the_results_and_rejections_of_a_run_however_it_is_narrowed(name, emit, live):
    (query, make), draw = CASES[name], random.Random(f"{name} {emit} {live}")
    expected, rejections = ran(query, data := make(draw), emit, live)
    whole = recording(query, data, emit, live=live)
    assert Counter(results(whole)) == Counter(expected) != Counter()
    rejected = [each for each in whole["verdicts"] if each["kind"] != "adjusted"]
    assert Counter(each["kind"] for each in rejected) == Counter(reason for reason, _ in rejections)
    assert Counter(re.search(r"\bv=(\w+)", each["row"])[1] for each in rejected) == Counter(
        text(row["v"]) for _, row in rejections
    )

    key, since = draw.choice(["a", "b"]), draw.randrange(5, 30)
    until, columns = since + draw.randrange(10, 30), whole["operators"][-1]["columns"]
    narrow = recording(query, data, emit, live=live, key={"k": key}, since=since, until=until, max_events=3)

    def shown(rows):
        keyed = (row for row in rows if "k" not in columns or row[2 + columns.index("k")] == key)
        return Counter(row for row in keyed if row[0] < until and (row[1] is None or row[1] > since))

    assert shown(results(narrow)) == shown(expected)
    assert narrow["notes"][0] == whole["notes"][0]

    def verdicts(trace):
        return {(each["source"], each["number"]): (each["reason"], each["row"]) for each in trace["verdicts"]}

    assert verdicts(narrow).items() <= verdicts(whole).items()
    batched = recording(query, data, emit, live=live, max_events=1)
    assert (verdicts(batched), Counter(results(batched))) == (verdicts(whole), Counter(expected))


def test_a_key_keeps_the_rows_that_other_keys_made_late():
    data = [*at(1, k="a"), *at(30, k="b"), *at(2, k="b"), *at(8, k="a")]
    trace = recording(LATE, data, live=True, key={"k": "a"})
    (verdict,) = trace["verdicts"]
    assert (verdict["number"], verdict["row"], "k=b" in json.dumps(trace)) == (4, "t=8, k=a", False)
    assert "Rejected as late: it came 17 ticks too late" in verdict["reason"]
    assert "22 ticks behind the newest row, and lateness is 5" in verdict["reason"]
    assert trace["notes"][0] == "4 rows read, 2 rejected: 2 late."


def test_keys_may_be_several_or_null():
    data = [{"t": t, "k": k} for t, k in enumerate(["a", "b", None, "c"])]
    assert [row[3] for row in results(recording(LATE, data, key={"k": ["c", None]}))] == ["null", "c"]
    with refused(tp.QueryError, "'x' does not fit the column 't'"):
        timeline.trace(LATE, data, key={"t": "x"})
    with refused(tp.QueryError, "since is 'soon'"):
        timeline.trace(LATE, data, since="soon")


@pytest.mark.parametrize("narrowing", [{}, {"key": {"k": "a"}}, {"since": 0, "until": 50}])
def test_rows_without_a_time_or_a_key_appear(narrowing):
    items = [tp.Insert(1, 9, {"id": 7, "k": "a"}), tp.Retract(None, None, 4, {"id": 7}), tp.Cancel({"id": 7})]
    trace = recording(tp.changes("s", id="id"), [*items, tp.Insert(None, 3, {"id": 8, "k": "a"})], **narrowing)
    assert [re.search("_kind=(\\w+)", step)[1] for step in trace["steps"][1:5]] == [
        "insert",
        "retract",
        "cancel",
        "insert",
    ]
    assert [end for _, end in trace["operators"][0]["bars"][0]["ends"]] == [8, 3, 0]
    assert "null time" in trace["verdicts"][0]["reason"]


def test_the_cancel_of_an_upsert_appears_under_its_event_s_key():
    data = [{"id": 1, "t": 1, "k": "a"}, {"id": 2, "t": 2, "k": "b"}, {"id": 1, "gone": True}]
    trace = recording(tp.upserts("s", id="id", time="t", delete=col("gone")), data, key={"k": "a"})
    assert "row 3: id=1, t=null, k=null, gone=True" in trace["steps"][2]
    assert results(trace) == []


@pytest.mark.parametrize("max_events", [1, 1000])
def test_under_max_jump_the_row_that_jumped_is_blamed(max_events):
    trace = recording(tp.points("s", time="t", max_jump=10), at(1, 500, 2, 3), live=True, max_events=max_events)
    (verdict,) = trace["verdicts"]
    assert (verdict["row"], trace["steps"][verdict["step"]]) == ("t=500", "s, row 2, held back by max_jump: t=500")


def test_lateness_is_said_by_the_row_s_own_cti_and_the_whole_row_is_kept():
    times = [("a", "10:00:00"), ("b", "12:00:00"), ("b", "10:57:56.5")]
    data = [{"t": f"2025-03-01 {time}", "k": key, "note": "x" * 5000} for key, time in times]
    (verdict,) = recording(tp.points("s", time="t", progress_by="k", per_key=True), data, live=True)["verdicts"]
    assert "1 h 2 min 3.5 s too late" in verdict["reason"]
    assert "the CTI of its k was at 2025-03-01 12:00:00" in verdict["reason"]
    assert verdict["row"].endswith("x" * 5000)


def test_adjusted_rows_are_listed_and_rows_beyond_the_list_are_counted(monkeypatch):
    monkeypatch.setattr(portions, "MOST_VERDICTS", 2)
    source = tp.intervals("s", start="a", end="b", lateness=0, late="adjust")
    trace = recording(source, [{"a": 9, "b": 10}, {"a": 5, "b": 20}, *[{"a": 1, "b": 2}] * 5], live=True, max_events=1)
    assert [each["kind"] for each in trace["verdicts"]] == ["adjusted", "late"]
    assert trace["counts"] == {"late": 5, "invalid": 0, "adjusted": 1}
    assert "Only the first 2" in trace["notes"][-1]


def test_rows_that_are_not_shown_go_in_as_batches(monkeypatch):
    pushes, prepare = [], portions.Feeder._prepared
    monkeypatch.setattr(portions.Feeder, "_prepared", lambda *given: pushes.append(1) or prepare(*given))
    data = pa.table({"t": range(200_000), "k": [n % 5 for n in range(200_000)], "v": [1] * 200_000})
    trace = recording(summed(LATE), data, live=True, key={"k": "3"}, since=150_005, until=150_015)
    assert results(trace) == [(150_000, 150_010, "3", "2"), (150_010, 150_020, "3", "2")]
    assert len(pushes) < 12


def test_a_full_page_ends_early_and_what_it_has_is_whole(monkeypatch):
    monkeypatch.setattr(tracks, "MOST_CHANGES", 50)
    trace = recording(counted(LATE), at(*random.Random(1).sample(range(200), 200)), max_events=2)
    assert results(trace) == [(0, 10, "10"), (10, 20, "10"), (20, 30, "10")]
    assert sorted(row[0] for row in results(trace, 0)) == list(range(25))
    assert "stops before the events that start at 25" in trace["notes"][-1]
    crowded = recording(LATE, [{"t": 1, "v": n} for n in range(200)], max_events=2)["operators"][0]
    assert (len(crowded["bars"]), crowded["isSampled"]) == (50, True)


class Fussy(udm.UDA):
    def compute_result(self, values) -> int:
        return 10 // (2 - len(values))


def test_a_failure_ends_the_page_at_its_step():
    query = LATE.window(tp.Tumbling(10)).aggregate(x=agg.call(Fussy, "t"))
    with pytest.warns(tp.TemporalWarning, match="ends at a failure"):
        assert isinstance(timeline.trace(query, at(1, 2)).error, udm.ModuleError)
    trace = recording(query, at(1, 11, 16, 40, 50), live=True)
    assert (results(trace), trace["steps"][-1]) == ([(0, 10, "10")], "s, row 4: t=40")
    assert "ZeroDivisionError" in trace["failure"]
    strict = recording(tp.points("s", time="t", lateness=0, late="error"), at(5, 6, 7, 1, 8), live=True, max_events=1)
    assert (len(results(strict)), strict["steps"][-1]) == (3, "s, row 4: t=1")


def test_a_part_that_a_run_would_skip_does_not_fail_the_trace():
    def inverse(t: int) -> int:
        return 10 // t

    trace = recording(counted(LATE.with_columns(x=tp.call(inverse, "t"))), at(0, 11))
    assert (trace["failure"], len(results(trace))) == (None, 2)
    assert trace["operators"][1]["failure"]["step"] == 1


def test_numbers_keep_all_their_digits():
    data = pa.table({"t": [1], "x": [1234567.891234567], "y": pa.array([0.1], pa.float32()), "z": [2**62 + 1]})
    assert results(recording(LATE, data)) == [(1, 2, "1", "1234567.891234567", "0.1", str(2**62 + 1))]
