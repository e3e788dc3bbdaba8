import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

import temporal as tp
from adapters import files
from adapters.runner import FileSink, GrowingFile, Runner
from temporal import agg, col
from tests.adapters.runner.support import CLICKS, TOTALS, append, clicks, lines, multiset

pytestmark = pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


IN, LARGE = Path("in.jsonl"), CLICKS.where(col("v") > 8)


def sinks(*names):
    return {name: FileSink(f"{name}.jsonl") for name in names}


def test_each_query_has_its_own_sink_and_mode():
    for first in (0, 100):
        append(IN, clicks(100, first))
        queries = {"totals": TOTALS, "large": LARGE}
        runner = Runner(queries, GrowingFile(IN), sinks(*queries), "state", emit={"totals": "eager"})
        runner.run("end" if first else "idle")
    assert multiset(tp.history(files.read("totals.jsonl"))) == multiset(tp.evaluate(TOTALS, clicks(200)))
    assert "retract" in {row["_kind"] for row in lines(Path("totals.jsonl"))}
    assert multiset(lines(Path("large.jsonl"))) == multiset(tp.evaluate(LARGE, clicks(200)))
    stats = runner.stats()
    assert stats["sinks"]["large"]["written"] == 36
    assert stats["sources"]["clicks"]["events_in"] == runner.summary.read == 200


def test_a_query_that_gains_a_name_and_a_neighbour_keeps_its_state():
    append(IN, clicks(100))
    Runner(TOTALS, GrowingFile(IN), FileSink("totals.jsonl"), "state").run("idle")
    others = tp.points("others", time="t")
    for first, until in ((100, "idle"), (200, "end")):
        append(IN, clicks(100, first))
        append(Path("others.jsonl"), [{"t": first}])
        feeds = {"clicks": GrowingFile(IN), "others": GrowingFile("others.jsonl")}
        Runner({"new": others, "totals": TOTALS}, feeds, sinks("new", "totals"), "state").run(until)
    assert multiset(lines(Path("totals.jsonl"))) == multiset(tp.evaluate(TOTALS, clicks(300)))
    assert [row["t"] for row in lines(Path("new.jsonl"))] == [100, 200]


@pytest.mark.parametrize("first", [TOTALS, CLICKS])
def test_a_query_is_replaced_only_if_that_is_asked_for(first):
    append(IN, clicks(100))
    Runner({"totals": first}, GrowingFile(IN), sinks("totals"), "state").run("idle")
    with pytest.raises(tp.SnapshotError, match=r"'totals'.*evolve"):
        Runner({"large": LARGE}, GrowingFile(IN), sinks("large"), "state").run("idle")
    with pytest.warns(tp.TemporalWarning, match="'totals' is gone"):
        Runner({"large": LARGE}, GrowingFile(IN), sinks("large"), "state", evolve=True).run("idle")


def test_a_function_gets_the_batch_that_it_failed_on_again():
    batches = []

    def sink(changes):
        batches.append((changes.sequence, list(changes)))
        if len(batches) == 3:
            raise ConnectionError

    append(IN, clicks(100))
    with pytest.raises(ConnectionError):
        Runner(TOTALS, GrowingFile(IN, batch_size=20), sink, "state", emit="eager", every=0).run("end")
    Runner(TOTALS, GrowingFile(IN), sink, "state", emit="eager").run("end")
    assert batches[2] == batches[3]
    assert [sequence for sequence, _ in batches] == [1, 2, 3, 3, 4]
    output = [change for changes in dict(batches).values() for change in changes]
    assert multiset(tp.history(output)) == multiset(tp.evaluate(TOTALS, clicks(100)))


@pytest.mark.parametrize(
    ("given", "options", "message"),
    [
        (sinks("a"), {}, "'b' has no sink"),
        (print, {}, "'b' has no sink"),
        (sinks("a", "b", "c"), {}, "Unknown query name 'c'"),
        (sinks("a", "b"), {"emit": {"bb": "eager"}}, "Unknown query name 'bb'"),
        ({"a": FileSink("x.csv"), "b": FileSink("x.csv")}, {}, "same sink"),
    ],
)
def test_sinks_and_modes_must_match_the_queries(given, options, message):
    with pytest.raises(tp.QueryError, match=message):
        Runner({"a": TOTALS, "b": LARGE}, GrowingFile(IN), given, "state", **options)


def test_metrics_are_served_on_loopback_while_it_runs():
    query = tp.points("a", time="t", unit="s", lateness="5s").window(tp.Tumbling("10s")).aggregate(n=agg.count())
    append(IN, [{"t": 100}, {"t": 101}, {"t": 3}])
    pages, name = [], 'say "hi"\n'

    def sink(changes):
        with urllib.request.urlopen(f"http://127.0.0.1:{runner.stats()['metrics_port']}/metrics") as page:
            pages.append(page.read().decode())

    runner = Runner({name: query}, GrowingFile(IN), {name: sink}, "state", metrics_port=0)
    runner.run("idle")
    samples = (each for family in text_string_to_metric_families(pages[-1]) for each in family.samples)
    found = {(each.name.removeprefix("spanwise_"), *each.labels.values()): each.value for each in samples}
    assert (found["source_cti", "a"], found["query_cti", name], found["query_running", name]) == (96, 90, 1)
    assert (found["rows_read_total", "a"], found["late_rows_total", "a"], found["rejected_rows_total",]) == (3, 1, 1)
    assert found["query_cti_lag_seconds", name] > 1e9
    assert found["state_bytes",] > 0
    assert found["checkpoint_age_seconds",] >= 0


@pytest.mark.parametrize("edited", [{"m": col("n")}, {"n": col("n").cast(str)}])
def test_a_batch_has_the_columns_from_before_an_edit_or_from_after_it(edited):
    counts, batches = CLICKS.window(tp.Tumbling(10)).aggregate(n=agg.count()), []
    for query, first in ((counts, 0), (counts.select(**edited), 1)):
        append(IN, clicks(1, first * 5))
        Runner(query, GrowingFile(IN), batches.append, "state", emit="eager", evolve=True).run("idle")
    events = [[(type(each), each.payload) for each in batch if not isinstance(each, tp.Cti)] for batch in batches]
    assert events[:2] == [[(tp.Insert, {"n": 1})], [(tp.Retract, {"n": 1})]]
    assert tp.history(batches[2:]).to_pylist() == tp.evaluate(query, clicks(1) + clicks(1, 5)).to_pylist()
