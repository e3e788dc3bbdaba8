"""A runner that starts from the checkpoint of a backfill, which a plain host stands in for Spark to make."""

import random
from pathlib import Path

import pyarrow as pa
import pytest

import temporal as tp
import udm
from adapters.runner import FileSink, GrowingFile, Runner
from adapters.runner.checkpoints import Checkpoint, CheckpointFolder
from adapters.runner.ports import Staged
from temporal import agg, col
from tests.properties.backfilling import backfilled
from tests.properties.modules import Previous
from tests.temporal.runtime.checkpoint.test_upgrades import Cents, Units, derived

HISTORY = pa.table({"t": [1, 12, 14, 17], "k": list("aaba")})


def counts(size=10, **options):
    return tp.points("s", time="t", **options).group_by("k").window(tp.Tumbling(size)).aggregate(n=agg.count())


@pytest.fixture(autouse=True)
def backfilled_until_15(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    _, snapshot = backfilled(counts(), {"s": HISTORY}, 15, random.Random(0))
    with (folder := CheckpointFolder(Path("state"))).locked():
        folder.save(Checkpoint(snapshot, {}, {}, Staged({}), 0, 0, is_finished=False))
    Path("live.csv").write_text("t,k\n14,b\n17,a\n25,a\n")


def lines(path):
    return sorted(Path(path).read_text().splitlines()[1:])


def test_rows_before_the_cut_are_passed_over_in_later_runs_too():
    runner = Runner(counts(lateness=2), GrowingFile("live.csv"), FileSink("out.csv"), "state")
    runner.run(until="idle")
    with Path("live.csv").open("a") as file:
        file.write("12,a\n26,a\n")
    assert runner.run(until="end").rejected == 0
    assert lines("out.csv") == ["10,20,a,2", "10,20,b,1", "20,30,a,2"]


def test_a_new_version_of_a_scan_takes_over_a_backfill():
    def balances(module, version):
        module = udm.Repository().register("m", version=version)(derived(module))
        return tp.points("s", time="t").with_columns(v=1).scan(module)

    _, snapshot = backfilled(balances(Units, "1"), {"s": HISTORY}, 15, random.Random(0))
    with (folder := CheckpointFolder(Path("state"))).locked():
        folder.save(Checkpoint(snapshot, {}, {}, Staged({}), 0, 0, is_finished=False))
    Runner(balances(Cents, "2"), GrowingFile("live.csv"), FileSink("out.csv"), "state").run("end")
    assert lines("out.csv") == ["17,18,400", "25,26,500"]


def test_the_backfilled_query_is_found_among_several():
    queries = {"other": counts(5), "large": counts().where(col("n") > 1), "counts": counts()}
    Runner(queries, GrowingFile("live.csv"), {name: FileSink(f"{name}.csv") for name in queries}, "state").run("end")
    assert lines("counts.csv") == ["10,20,a,2", "10,20,b,1", "20,30,a,1"]
    assert lines("large.csv") == ["10,20,a,2"]
    assert lines("other.csv") == ["15,20,a,1", "25,30,a,1"]


def test_another_query_is_refused_and_the_checkpoint_stands():
    before = Path("state/checkpoint.zip").read_bytes()
    with pytest.raises(tp.SnapshotError, match=r"not the one that was backfilled: .*size=10\) and is now .*size=5\)"):
        Runner(counts(5), GrowingFile("live.csv"), FileSink("out.csv"), "state").run(until="idle")
    assert Path("state/checkpoint.zip").read_bytes() == before


@pytest.mark.parametrize(
    "query",
    [
        counts(),
        tp.points("s", time="t").group_by("k").scan(Previous),
        tp.points("s", time="t").to_edges("k").window(tp.Snapshot()).aggregate(n=agg.count()),
    ],
    ids=["window", "scan", "edges"],
)
def test_the_state_does_not_grow_with_the_history(query):
    def size(rows):
        history = pa.table({"t": range(rows), "k": list("ab") * (rows // 2), "v": [1] * rows, "n": range(rows)})
        return len(backfilled(query, {"s": history}, rows - 5, random.Random(0))[1])

    assert size(4000) < size(100) + 500
