from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

import temporal as tp
import udm
from adapters import files
from adapters.runner import FileSink, GrowingFile, Runner, pipeline
from temporal import agg, col
from tests.adapters.runner.support import CLICKS, TOTALS, append, clicks, lines, multiset

pytestmark = pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


IN, LETTERS = Path("in.jsonl"), Path("state/dead_letters.jsonl")
INVERSE = tp.call(lambda v: 1 / v, "v")


def run(queries, until="end", **options):
    sinks = {name: FileSink(f"{name}.jsonl") for name in queries}
    runner = Runner(queries, GrowingFile(IN, batch_size=25), sinks, "state", **options)
    runner.run(until)
    return runner


def written(name):
    return multiset(tp.history(files.read(f"{name}.jsonl")))


@pytest.mark.parametrize(
    "over",
    [
        lambda rows: rows.select(x=INVERSE),
        lambda rows: rows.where(INVERSE > 0.2),
        lambda rows: rows.select(x=(col("v") + 245).cast(pa.uint8()) - 1, y=(255 - col("v") + 1).cast(pa.uint8())),
        lambda rows: rows.group_by("user").window(tp.Tumbling(10)).aggregate(n=agg.count(), x=agg.max(INVERSE)),
        lambda rows: rows.window(tp.Rows(3)).aggregate(x=agg.first(INVERSE)),
        lambda rows: rows.with_duration((INVERSE * 100 // 1).cast(int)),
    ],
)
def test_a_row_that_an_expression_fails_on_is_a_dead_letter_of_that_query_alone(over):
    append(IN, rows := clicks(120))
    run({"fragile": over(CLICKS), "totals": TOTALS})
    good, bad = [row for row in rows if row["v"]], [row for row in rows if not row["v"]]
    assert written("fragile") == multiset(tp.evaluate(over(CLICKS), good))
    assert written("totals") == multiset(tp.evaluate(TOTALS, rows))
    letters = lines(LETTERS)
    assert [letter["row"].get("t", letter["row"].get("_start")) for letter in letters] == [row["t"] for row in bad]
    assert all(letter["reason"] == "failed" and "query 'fragile'" in letter["detail"] for letter in letters)


@pytest.mark.parametrize("emit", ["final", "eager"])
def test_a_result_that_a_later_formula_fails_on_is_a_dead_letter(emit):
    append(IN, [{"t": t, "v": v} for t, v in [(1, 2), (11, 1), (12, -1), (21, 4)]])
    sums = CLICKS.window(tp.Tumbling(10)).aggregate(v=agg.sum("v"))
    run({"out": sums.select(x=INVERSE)}, emit=emit)
    assert tp.history(files.read("out.jsonl"))["x"].to_pylist() == [0.5, 0.25]
    assert [letter["row"] for letter in lines(LETTERS)] == [{"_start": 10, "_end": 20, "v": 0}]


@pytest.mark.parametrize(
    "over",
    [
        lambda rows, x: rows.band_join(rows.select(w="v"), after=3, where=x > 0.2),
        lambda rows, x: rows.match("a b", define={"a": x > 0.2}, contiguity="strict", measures={"n": agg.count()}),
    ],
)
def test_a_condition_that_fails_within_an_operator_does_not_hold(over):
    append(IN, rows := clicks(60))
    run({"out": over(CLICKS, INVERSE)})
    guarded = tp.call(lambda v: 1 / v if v else None, "v")
    assert written("out") == multiset(tp.evaluate(over(CLICKS, guarded), rows))
    assert {letter["row"]["v"] for letter in lines(LETTERS)} == {0}


@pytest.mark.parametrize(("kind", "huge"), [(int, 2**63 - 1), (pa.decimal128(38), Decimal(10**38 - 1))])
def test_a_sum_that_overflows_is_null_and_its_total_is_a_dead_letter(kind, huge):
    append(IN, [{"t": 1, "v": int(huge)}, {"t": 2, "v": 5}, {"t": 11, "v": 7}])
    rows = tp.points("a", time="t", lateness=0, schema={"t": int, "v": kind})
    run({"out": rows.window(tp.Tumbling(10)).aggregate(n=agg.count(), total=agg.sum("v"))})
    assert [(row["n"], row["total"]) for row in lines(Path("out.jsonl"))] == [(2, None), (1, 7)]
    (letter,) = lines(LETTERS)
    assert str(int(huge) + 5) in letter["detail"]


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_it_stops_if_nearly_every_row_fails_and_goes_on_once_that_is_mended(batch_size):
    append(IN, clicks(200))

    def runner(function):
        query = CLICKS.select(x=tp.call(function, "t"))
        return Runner(query, GrowingFile(IN, batch_size=batch_size), FileSink("out.jsonl"), "state", every="1h")

    with pytest.raises(tp.ModuleError, match="Nearly every row"):
        runner(lambda t: 1 / (t % 50 == 0)).run("end")
    summary = runner(lambda t: t / 2).run("end")
    assert (summary.written, summary.rejected) == (200, 0)


@pytest.mark.parametrize("counted", [False, True])
def test_a_restart_does_not_turn_a_burst_of_failures_into_a_stop(counted):
    query = CLICKS.select(x=tp.call(lambda t: 1 / (t < 200), "t"))
    query = query.window(tp.Tumbling(1000)).aggregate(x=agg.sum("x")) if counted else query
    for times, until in ((range(200), "idle"), (range(200, 260), "end")):
        append(IN, [{"t": t} for t in times])
        summary = Runner(query, GrowingFile(IN), FileSink("out.jsonl"), "state").run(until)
    assert (summary.written, summary.rejected) == (1 if counted else 200, 60)


def picky(refused):
    class Picky(udm.UDA):
        def compute_result(self, values) -> int:
            if refused in values:
                raise ValueError("not this one")
            return sum(values)

    return CLICKS.group_by("user").window(tp.Hopping(20, 10)).aggregate(x=agg.call(Picky, "t"))


@pytest.mark.parametrize("emit", ["final", "eager"])
@pytest.mark.parametrize("refused", [0, 150])
@pytest.mark.parametrize("mended_at", [1, 2, 3])
def test_a_module_that_fails_stops_its_own_query_which_carries_on_once_mended(emit, refused, mended_at):
    for number, first in enumerate((100, 200, 300, 300)):
        append(IN, clicks(200) if not number else clicks(100 * (number < 3), 100 + 100 * number))
        query = picky(refused if number < mended_at else None)
        stats = run({"picky": query, "totals": TOTALS}, "end" if first == 300 else "idle", emit=emit, every=0).stats()
        assert stats["queries"]["picky"]["running"] == (number >= mended_at)
        assert ("not this one" in str(stats["queries"]["picky"]["error"])) == (number < mended_at)
        assert stats["queries"]["totals"]["cti"] >= 180
    assert written("picky") == multiset(tp.evaluate(picky(None), clicks(400)))
    assert written("totals") == multiset(tp.evaluate(TOTALS, clicks(400)))
    assert not lines(LETTERS)


def test_a_stopped_query_keeps_its_state_while_a_column_widens():
    append(IN, [*clicks(200), {"t": 200.0, "user": "u1", "v": 0.5}])
    run({"picky": picky(150), "totals": TOTALS}, "idle", every=0)
    run({"picky": picky(None), "totals": TOTALS})
    assert written("picky") == multiset(tp.evaluate(picky(None), [*clicks(200), {"t": 200, "user": "u1", "v": 1}]))


def test_all_stop_before_a_stopped_querys_backlog_outgrows_the_checkpoint(monkeypatch):
    append(IN, clicks(1000))
    monkeypatch.setattr(pipeline, "_MOST_BYTES_OF_BACKLOG", 5000)
    with pytest.raises(tp.ModuleError, match="so all stop"):
        run({"picky": picky(150), "totals": TOTALS}, every=0)
    run({"picky": picky(None), "totals": TOTALS})
    assert written("picky") == multiset(tp.evaluate(picky(None), clicks(1000)))


def test_the_only_query_that_fails_ends_the_run():
    append(IN, clicks(200))
    with pytest.raises(tp.ModuleError, match="not this one"):
        run({"picky": picky(150)}, every=0)
    run({"picky": picky(None)})
    assert written("picky") == multiset(tp.evaluate(picky(None), clicks(200)))


def test_a_first_run_with_a_mistake_leaves_nothing_in_the_way():
    append(IN, clicks(50))
    with pytest.raises(tp.QueryError, match="explode"):
        run({"out": CLICKS.explode("v"), "totals": TOTALS})
    assert run({"out": TOTALS}).summary.read == 50


def test_a_stopped_query_gets_a_table_that_was_refreshed_meanwhile():
    named = picky(150).join(tp.table("names"), on="user")
    for query, first, name in ((named, 0, "old"), (named, 200, "new"), (None, 400, "new")):
        append(IN, clicks(200, first))
        queries = {"picky": query or picky(None).join(tp.table("names"), on="user"), "totals": TOTALS}
        inputs = {"clicks": GrowingFile(IN, batch_size=25), "names": [{"user": "u1", "name": name}]}
        sinks = {name: FileSink(f"{name}.jsonl") for name in queries}
        Runner(queries, inputs, sinks, "state", every=0).run("idle" if query else "end")
    names = {row["_start"]: row["name"] for row in lines(Path("picky.jsonl"))}
    assert (len(names), names[0], names[500]) == (
        len(tp.evaluate(picky(None).where(col("user") == "u1"), clicks(600))),
        "old",
        "new",
    )
