import os
import shutil

import pyarrow as pa
import pytest
from selenium import webdriver
from selenium.webdriver import Keys

import temporal as tp
from adapters import timeline
from temporal import agg, col
from tests.adapters.browser import Page, chromium
from tests.adapters.queries import OPERATORS, TWO_INPUTS, several_inputs
from tests.temporal.support import INTERVALS, at, counted, quiet, refused

pytestmark = [pytest.mark.xdist_group("browser"), quiet]
CLICKS = tp.points("s", time="t", lateness=5)
MEMBERS = [{"a": 1, "b": 4, "k": "x"}, {"a": 7, "b": 14, "k": "x"}, {"a": 12, "b": 13, "k": "y"}]
SPANS = ["[1, 4)  a=1, b=4, k=x", "[7, 14)  a=7, b=14, k=x", "[12, 13)  a=12, b=13, k=y"]


@pytest.fixture(scope="module")
def driver():
    if not (shutil.which("chromedriver") or os.environ.get("SPANWISE_REQUIRE_BROWSER")):
        pytest.skip("needs chromium and chromedriver")
    with chromium() as started:
        yield started


@pytest.fixture
def traced(driver, tmp_path):
    def trace(*arguments, **options):
        timeline.trace(*arguments, **options).save(tmp_path / "trace.html")
        return Page(driver, tmp_path / "trace.html")

    yield trace
    assert driver.get_log("browser") == []


def test_the_slider_shows_inserts_retractions_and_results_turning_final(traced):
    page = traced(counted(CLICKS), at(1, 12, 8, 21, 2), "speculative")
    page.go_to(2)
    assert page.bars(2, ".fresh.tentative") == ["[0, 10)  n=1"]
    page.go_to(3)
    assert (page.bars(2, ".retracted"), page.bars(2, ".fresh")) == (["[0, 10)  n=1"], ["[0, 10)  n=2"])
    page.driver.find_element("id", "forward").click()
    assert (page.bars(2, ".final"), page.bars(2, ".tentative")) == (["[0, 10)  n=2"], ["[10, 20)  n=1"])
    assert len(page.driver.find_elements("css selector", "section:nth-child(2) .bound")) == 3
    page.go_to(5)
    assert "Rejected as late" in page.text("rejected")
    assert "strategy: sliced" in page.text("plan")


@pytest.mark.parametrize(
    ("query", "result", "behind"),
    [
        (counted(INTERVALS), "[10, 20)", [1, 2]),
        (counted(INTERVALS, members="start"), "[10, 20)", [2]),
        (counted(INTERVALS, timestamps="end"), "n=2", [0, 1]),
        (counted(INTERVALS.shift_time(5).select(j="k").group_by("j")), "[10, 20)  n=1, j=x", [1]),
        (INTERVALS.where(col("k") == "x").join(INTERVALS.where(col("k") == "y")), "[12, 13)", [1, 2]),
        (INTERVALS.to_points("end").select("k"), "k=y", [2]),
    ],
)
def test_a_click_highlights_the_events_behind_a_result(traced, query, result, behind):
    page = traced(query, MEMBERS)
    page.click(len(page.driver.find_elements("tag name", "section")), result)
    assert page.bars(1, ".behind") == sorted(SPANS[number] for number in behind)


@pytest.mark.parametrize("name", OPERATORS | TWO_INPUTS)
def test_every_operator_shows_its_results_and_where_they_are_from(traced, name):
    query, data = (OPERATORS | TWO_INPUTS)[name], {source: rows[:25] for source, rows in several_inputs().items()}
    page = traced(query, data, "eager")
    last = len(page.driver.find_elements("tag name", "section"))
    assert len(page.bars(last, ":not(.retracted)")) == len(tp.evaluate(query, data))
    orphans = """const last = trace.operators.at(-1), found = alive(last).map((bar) => barsBehind(last, bar, lastStep));
        return found.filter(({ isWhole, byOperator }) => !isWhole || !byOperator.size).length"""
    assert page.driver.execute_script(orphans) == 0


def test_text_stays_text(traced):
    text = "</script><script>document.title='x'</script><img src=x onerror=alert(1)>/*script*/"
    page = traced(tp.points(text, time="t").where(col(text) != "<!--"), [{"t": 1, text: text}])
    page.go_to(1)
    assert page.bars(2) == [f"[1, 2)  t=1, {text}={text}"]
    assert (page.driver.title, page.driver.find_elements("tag name", "img")) == ("Spanwise trace", [])


def test_large_input_is_traced_for_a_key_and_a_range(traced):
    data = pa.table({"t": range(500_000), "k": [n % 5 for n in range(500_000)]})
    query = CLICKS.group_by("k").window(tp.Tumbling(10)).aggregate(n=agg.count())
    page = traced(query, data, key={"k": "3"}, since=400_000, until=400_015)
    assert page.bars(2) == ["[400000, 400010)  n=2, k=3", "[400010, 400020)  n=2, k=3"]
    assert "stops after 20 rows" in traced(query, data[:50], max_events=20).text("notes")
    with refused(tp.QueryError, "Did you mean 'k'"):
        timeline.trace(query, data[:50], key={"kk": 1}, max_events=2)


def test_dragging_along_the_axis_zooms(traced):
    page = traced(CLICKS, at(0, 50, 100))
    axis = page.driver.find_element("id", "axis")
    drag = webdriver.ActionChains(page.driver, duration=0).move_to_element_with_offset(axis, -150, 0).click_and_hold()
    drag.move_by_offset(300, 0).release().perform()
    assert page.bars(1) == ["[50, 51)  t=50"]


def test_a_notebook_shows_it_in_a_frame(driver, tmp_path):
    (tmp_path / "notebook.html").write_text(
        "<meta charset=utf-8>" + timeline.trace(CLICKS, at(1))._repr_html_(), "utf-8"
    )
    page = Page(driver, tmp_path / "notebook.html")
    driver.switch_to.frame(0)
    assert page.bars(1) == ["[1, 2)  t=1"]
    driver.switch_to.default_content()


def test_rejected_rows_are_counted_listed_and_marked(traced):
    page = traced(CLICKS, [*at(1000, 993, 1001), {"t": None}, *at(0)], live=True)
    assert (page.text("count"), "live feed" in page.text("mode")) == ("3 rejected rows (2 late, 1 invalid)", True)
    marks, entries = (page.driver.find_elements("css selector", each) for each in ("#marks span", "#list button"))
    marks[1].click()
    assert (page.text("arrived"), "null time" in page.text("rejected")) == ("s, row 4: t=null", True)
    entries[2].click()
    assert "it came 996 ticks too late" in page.text("rejected")
    page.press("n")
    assert page.text("arrived") == "s, row 2: t=993"
    assert page.driver.find_element("css selector", "#list [aria-current] code").text == "t=993"
    assert page.driver.find_element("css selector", ".verdict").text == "row 2: late"


def test_a_chosen_result_is_seen_turning_final_by_the_cti_of_its_key(traced):
    source = tp.points("s", time="t", progress_by="k", per_key=True)
    page = traced(counted(source.group_by("k")), [*at(1, k="a"), *at(2, 5, 12, k="b"), *at(11, k="a")], "eager")
    page.go_to(3)
    page.click(2, "n=2, k=b")
    assert (page.bars(2, ".chosen.tentative"), page.text("final")) == (["[0, 10)  n=2, k=b"], "Turns final at step 4")
    fill = "return getComputedStyle(document.querySelector('.chosen rect')).fill"
    before = page.driver.execute_script(fill)
    page.press(".")
    assert (page.bars(2, ".final"), page.text("state")[:6]) == (["[0, 10)  n=2, k=b"], "Final.")
    assert page.driver.execute_script(fill) != before
    page.go_to(1)
    assert page.text("state") == "Not given yet."


def test_choosing_zooming_and_clearing_work_by_keyboard(traced):
    page = traced(CLICKS, at(0, 50, 100))
    page.driver.execute_script("document.getElementById('whole').focus()")
    page.press(Keys.TAB, Keys.ARROW_RIGHT, Keys.ARROW_RIGHT, Keys.ENTER)
    assert page.bars(1, ".chosen") == ["[100, 101)  t=100"]
    page.press("+", "+")
    assert page.bars(1) == page.bars(1, ":focus") == ["[100, 101)  t=100"]
    page.press(Keys.ESCAPE, *"[" * 3)
    assert (page.bars(1), page.driver.find_element("id", "chosen").is_displayed()) == (["[50, 51)  t=50"], False)
    page.press(Keys.ESCAPE, Keys.HOME, " ")
    assert (len(page.bars(1)), page.bars(1, ".chosen")) == (3, ["[0, 1)  t=0"])


def test_a_table_gets_a_panel_and_values_come_before_keys(traced):
    query = CLICKS.join(tp.table("names"), on="k").group_by("name").window(tp.Tumbling(10)).aggregate(x=agg.sum("x"))
    page = traced(
        query, {"s": at(1, k=1, x=1234567.891234), "names": [{"k": 1, "name": "one"}, {"k": 2, "name": "two"}]}
    )
    page.click(4, "x=")
    assert (page.bars(2), page.bars(2, ".behind")) == (["k=1, name=one", "k=2, name=two"], ["k=1, name=one"])
    assert page.driver.find_element("css selector", ".chosen text").text == "x=1234567.891234 one"


def test_the_page_fits_a_phone(traced):
    long = "word" * 60
    query = tp.points(long, time="t", lateness=0).group_by(long).window(tp.Tumbling(10)).aggregate(n=agg.count())
    page = traced(query, at(5, 1, 25, **{long: long}), "eager")
    with page.sized(375, 700):
        page.driver.execute_script("document.querySelector('section:last-child .bar').focus()")
        page.press(Keys.ENTER)
        bar, foot = (f"document.querySelector('{each}').getBoundingClientRect()" for each in (".chosen", "footer"))
        assert page.driver.execute_script(f"return {bar}.bottom < {foot}.top")
        page.press("n")
        page.driver.execute_script("for (const each of document.querySelectorAll('details')) each.open = true")
        edges = "[...document.querySelectorAll('button, input, .lanes')].map((e) => e.getBoundingClientRect().right)"
        assert page.driver.execute_script(f"return Math.max(document.documentElement.scrollWidth, ...{edges})") <= 375
