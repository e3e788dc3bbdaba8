"""The events that the page marks and lists behind a result. The property tests hold every operator to the oracle."""

import datetime
import itertools

import pyarrow as pa
import pytest

import temporal as tp
import udm
from adapters import timeline
from temporal import agg, col
from tests.adapters.test_timeline import driver, traced  # noqa: F401
from tests.temporal.support import CHANGES, POINTS, at, counted, quiet

pytestmark = [pytest.mark.xdist_group("browser"), quiet]
OTHERS = tp.points("o", time="t")


@pytest.fixture
def trace(request):
    return request.getfixturevalue("traced")


def behind(page, result):
    """Chooses a result of the last panel. Returns the `id` of each gold bar in the sources' panels."""
    page.click(len(page.driver.find_elements("tag name", "section")), result)
    return gold_ids(page)


def gold_ids(page):
    sources = page.driver.execute_script("return trace.operators.map((each) => each.source !== null)")
    bars = (bar for panel in itertools.compress(itertools.count(1), sources) for bar in page.bars(panel, ".behind"))
    return "".join(sorted(bar.rpartition("id=")[2] for bar in bars))


def summary(page):
    return page.driver.find_element("css selector", "#behind summary").text


def rows(columns, *values):
    """Each row's last value is its id."""
    return [dict(zip([*columns.split(), "id"], row, strict=True)) for row in values]


def test_a_row_that_the_filter_dropped_is_not_behind_the_window(trace):
    priced = POINTS.join(tp.edges("o", time="t", by="k"), on="k").select(cost=col("n") * col("price"))
    orders = rows("t k n", (3, "x", 1, "a"), (3, "x", 9, "b"), (4, "x", 8, "c"))
    page = trace(counted(priced.where(col("cost") > 10)), {"s": orders, "o": rows("t k price", (0, "x", 2, "p"))})
    assert behind(page, "n=2") == "bcp"
    assert summary(page) == "Behind it: 2 events of s and 1 event of o."


def test_other_zones_are_not_behind_a_value_that_is_computed_from_a_window(trace):
    query = counted(POINTS.group_by("zone")).select(twice=col("n") * 2)
    page = trace(query, rows("t zone", (1, "Soho", "a"), (1, "Harlem", "b"), (2, "Soho", "c")))
    assert behind(page, "twice=4") == "ac"


@pytest.mark.parametrize("joined", [POINTS.asof_join(OTHERS, on="k"), POINTS.join(OTHERS.to_edges("k"), on="k")])
def test_a_price_that_is_set_after_the_window_is_not_behind_it(trace, joined):
    prices = rows("t k", (0, "x", "o"), (1, "x", "p"), (15, "x", "q"))
    assert behind(trace(counted(joined), {"s": rows("t k", (4, "x", "a")), "o": prices}), "n=1") == "ap"


@pytest.mark.parametrize(("how", "result", "expected"), [("semi", "id=a", "aqr"), ("anti", "id=b", "b")])
def test_replies_outside_the_band_are_not_behind_a_request(trace, how, result, expected):
    replies = rows("t", (8, "p"), (11, "q"), (15, "r"), (16, "s"), (28, "t"))
    page = trace(POINTS.band_join(OTHERS, after=5, how=how), {"s": rows("t", (10, "a"), (30, "b")), "o": replies})
    assert behind(page, result) == expected


def test_a_time_bound_result_has_the_members_that_have_started(trace):
    page = trace(counted(POINTS, timestamps="time_bound"), rows("t", (1, "a"), (4, "b"), (7, "c")))
    assert (behind(page, "n=1"), behind(page, "n=2")) == ("a", "ab")


def test_last_rows_has_members_from_before_its_span(trace):
    query = POINTS.window(tp.LastRows(2, 10)).aggregate(n=agg.count())
    page = trace(query, rows("t", (1, "a"), (4, "b"), (7, "c"), (12, "d")))
    assert (behind(page, "[0, 10)"), behind(page, "[10, 20)")) == ("bc", "cd")


def test_of_two_equal_events_only_the_member_is_behind_a_result(trace):
    query = POINTS.select("k").window(tp.Rows(2)).aggregate(n=agg.count())
    page = trace(query, rows("t k", (1, "x", "a"), (5, "x", "b"), (5, "x", "c"), (9, "x", "d")))
    assert (behind(page, "[1, 6)"), behind(page, "[5, 10)")) == ("ab", "cd")
    assert len(page.bars(2, ".behind")) == 2


def test_the_events_follow_corrections_that_leave_the_result_as_it_was(trace):
    first, second = ({"v": v, "id": name} for v, name in ((9, "a"), (1, "b")))
    changes = [tp.Insert(1, 2, first), tp.Insert(3, 4, second), tp.Retract(3, 4, 3, second)]
    page = trace(CHANGES.window(tp.Tumbling(10)).aggregate(most=agg.max("v")), changes, "eager")
    found = [behind(page, "most=9")]
    for step in (2, 1):
        page.go_to(step)
        found.append(gold_ids(page))
    assert found == ["a", "ab", "a"]


def test_an_alert_has_its_readings_while_their_merged_event_is_still_withheld(trace):
    readings = tp.edges("s", time="t", lateness=0).where(col("v") > 5).select(hot=True)
    data = rows("t v", (0, 1, "a"), (2, 7, "b"), (4, 8, "c"), (9, 9, "d"), (20, 0, "e"))
    page = trace(readings.sustained(3).to_points(), data, live=True)
    page.go_to(4)
    assert page.bars(5) == []
    assert behind(page, "[5, 6)") == "bc"


def test_a_table_s_row_is_listed_and_counted(trace):
    names = rows("k", ("x", "p"), ("y", "q"))
    page = trace(counted(POINTS.join(tp.table("names"), on="k")), {"s": rows("t k", (1, "y", "a")), "names": names})
    assert behind(page, "n=1") == "aq"
    assert summary(page) == "Behind it: 1 event of s and 1 row of names."
    assert [each.get_attribute("textContent") for each in page.driver.find_elements("css selector", "#behind dd")] == [
        "[1, 2)  t=1, k=y, id=a",
        "k=y, id=q",
        "[1, 2)  t=1, k=y, id=a, id_right=q",
    ]


def test_a_narrowed_trace_says_that_it_leaves_some_out(trace):
    data = pa.table({"t": range(5000), "k": [t % 2 for t in range(5000)], "id": list("abcdefghij") * 500})
    query = POINTS.group_by("k").window(tp.Rows(3)).aggregate(n=agg.count())
    page = trace(query, data, key={"k": 1}, since=3002, until=3012)
    assert (behind(page, "[3007, 3012)"), summary(page)) == ("bhj", "Behind it: 3 events of s.")
    assert behind(page, "[3001, 3006)") == "df"
    assert summary(page) == "Behind it: 2 events of s and others that this trace does not show."


def test_results_that_differ_only_in_floats_keep_their_own_events(trace):
    data = rows("t k x", *((t, "xy"[t % 2], (0.101, 0.701)[t % 2] * (t + 1), "abcdefgh"[t]) for t in range(8)))
    page = trace(POINTS.group_by("k").window(tp.Hopping(8, 2)).aggregate(s=agg.sum("x")).select("s"), data)
    assert (behind(page, "[0, 8)  s=1.6"), behind(page, "[0, 8)  s=14")) == ("aceg", "bdfh")


def test_a_cut_is_found_on_a_timestamp_clock(trace):
    start, cut, later = (datetime.datetime(2025, 3, 1, hour) for hour in (9, 10, 11))
    inputs = {"s": rows("t", (start, "a")), "o": rows("t", (cut, "p"), (later, "q"))}
    assert behind(trace(POINTS.with_duration(None).clip_by(OTHERS), inputs), "id=a") == "ap"


def test_keys_with_their_own_ctis_and_a_column_that_widens(trace):
    source = tp.points("s", time="t", lateness=0, progress_by="k", per_key=True)
    data = [rows("t k v", (1, "x", 1, "a"), (2, "y", 1, "b"), (12, "x", 1, "c")), rows("t k v", (3, "y", 0.5, "d"))]
    query = source.group_by("k").window(tp.Tumbling(10)).aggregate(s=agg.sum("v"))
    page = trace(query, map(pa.Table.from_pylist, data), live=True)
    assert (behind(page, "[0, 10)  s=1, k=x"), behind(page, "s=1.5")) == ("a", "bd")


def test_results_before_a_failure_have_their_events(trace):
    class Inverse(udm.UDO):
        output = {"inverse": float}

        def compute_result(self, values):
            return [{"inverse": 1 / sum(row["v"] for row in values)}]

    query = tp.points("s", time="t", lateness=0).window(tp.Tumbling(10)).apply(Inverse)
    page = trace(query, rows("t v", (1, 1, "a"), (2, 1, "b"), (11, 0, "c"), (21, 1, "d")), live=True)
    assert "ZeroDivisionError" in page.text("failure")
    assert behind(page, "inverse=0.5") == "ab"


def test_a_function_that_does_not_repeat_its_results_leaves_the_events_unknown(trace):
    numbers = itertools.count()

    def next_number(time: int) -> int:
        return next(numbers)

    page = trace(POINTS.select(n=tp.call(next_number, "t")), rows("t", (1, "a")))
    assert behind(page, "n=") == ""
    assert "unknown" in summary(page)


def test_a_trace_that_ends_before_a_source_has_rows_says_why_the_events_are_unknown(trace):
    query = POINTS.select("id", less=col("v") - 1).join(OTHERS)
    with pytest.warns(tp.TemporalWarning, match="ends at a failure"):
        page = trace(query, {"s": rows("t v", (1, 1, "a")), "o": [{"untimed": 1}]}, "eager")
    page.click(2, "less=0")
    assert summary(page) == "Behind it: unknown, since the trace ends before o has had a row."


def test_running_results_do_not_make_the_page_grow_with_the_square_of_the_rows():
    query = POINTS.group_by("k").select(n=agg.count().over())
    data = [row | {"k": row["t"] % 3} for row in at(*range(600), v=1)]
    empty, half, whole = (len(timeline.trace(query, data[:n], max_events=1).html) for n in (1, 300, 600))
    assert whole - empty < 2.2 * (half - empty)
