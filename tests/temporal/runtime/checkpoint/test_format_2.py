"""Where a snapshot files state, what it holds, and what a refusal says."""

import lzma
import zipfile

import attrs
import pyarrow as pa
import pytest

import temporal as tp
import udm
from adapters.runner.checkpoints import Checkpoint, CheckpointFolder
from adapters.runner.ports import Staged
from temporal import agg, col
from temporal.operators.state import rows as row_store
from temporal.runtime import retained
from temporal.runtime.checkpoint import container
from temporal.runtime.late_start import LatePlan
from tests.stored import queries as stored
from tests.temporal.support import POINTS, at, counted, refused, rows, started

pytestmark = pytest.mark.filterwarnings("ignore:A tie between events")
NOT_WINDOWS = ["scan", "match", "held-ends", "distinct", "merged", "top", "fill", "join", "table-join", "clip"]


def decoded(engine):
    return container.decode(engine.snapshot())[1]


def halfway(name, emit):
    engine, query = started(stored.QUERIES[name], emit)
    for source, data in stored.halves(stored.QUERIES[name])[0].items():
        engine.push(source, data)
    return engine, query


def test_a_query_is_described_in_words():
    stream = POINTS.where(col("v") > 1).group_by("k").window(tp.Hopping(10, 5)).aggregate(total=agg.sum("v"))
    (query,) = decoded(started(stream)[0])["queries"]
    assert [(each["operator"], each["inputs"], each["options"]) for each in query["operators"]] == [
        ("source", [], {"kind": "'points'", "name": "'s'", "start": "'t'"}),
        ("transform", [0], {"steps": "[where(condition=(col('v') > 1))]"}),
        (
            "window",
            [1],
            {
                "aggregates": "total",
                "aggregate 'total'": "sum(arguments=[col('v')])",
                "keys": "['k']",
                "spec": "hopping(hop=5, size=10)",
            },
        ),
    ]


def test_implied_operators_are_filed_under_the_written_one():
    rising = {"b": col("v") > tp.prev("v")}
    engine, _ = started(POINTS.group_by("k", expire=9).match("a b", rising, contiguity="strict"))
    engine.push("s", at(1, k="a", v=1))
    roles = {
        each["operator"]: {part["role"] for part in each["parts"]} - {"steps"}
        for each in decoded(engine)["queries"][0]["operators"]
    }
    assert roles["source"] == {"own", "row numbers"}
    assert roles["match"] >= {"own", "episodes", "output"}


def test_a_join_saves_its_keys_and_events_as_values():
    engine, _ = started(POINTS.with_duration(5).join(tp.points("o", time="t").with_duration(5), on="k"))
    engine.push("s", at(1, k="a", v=7))
    engine.push("o", at(9, k="b"))
    saved = decoded(engine)
    (own,) = (part for part in saved["queries"][0]["operators"][-1]["parts"] if part["role"] == "own")
    assert saved["states"][own["state"]]["state"]["left"].to_pylist() == [
        {"start": 1, "end": 6, "key.0": "a", "payload.t": 1, "payload.k": "a", "payload.v": 7}
    ]


def test_an_operator_that_runs_twice_keeps_both_states():
    counts = counted(POINTS.group_by("k"))
    stream = counts.where(col("k") == "a").union(counts)
    engine, _ = started(stream)
    engine.push("s", [*at(1, k="a"), *at(2, 3, k="b")])
    restored, query = started(stream)
    restored.restore(engine.snapshot())
    restored.finish()
    assert sorted(rows(tp.history(query.read()))) == [(0, 10, "a", 1), (0, 10, "a", 1), (0, 10, "b", 2)]


@pytest.mark.parametrize(
    ("stream", "emit", "words"),
    [
        (counted(POINTS, tp.Tumbling(5)), "final", "operator 2, the window, spec was hopping(hop=10, size=10) and is"),
        (counted(POINTS.group_by("k")), "final", "keys was [] and is now ['k']"),
        (counted(tp.points("s", time="t", order_by="n")), "final", "the source, order_by was not given and is now"),
        (counted(POINTS.shift_time(1)), "final", "were source, window and are now source, shift_time, window"),
        (counted(POINTS), "eager", "emit was final and is now eager"),
    ],
)
def test_a_refusal_says_what_differs(stream, emit, words):
    with refused(tp.SnapshotError, words):
        started(stream, emit)[0].restore(started(counted(POINTS))[0].snapshot())


def test_a_module_that_declares_something_else_is_refused():
    def engine_with(flag):
        class Total(udm.UDA):
            commutative = flag

            def compute_result(self, values):
                return sum(values)

        return started(POINTS.window(tp.Tumbling(10)).aggregate(x=agg.call(Total, "t")))[0]

    with refused(tp.SnapshotError, "module 'Total': commutative was declared and is now not given"):
        engine_with(False).restore(engine_with(True).snapshot())


@pytest.mark.parametrize("emit", ["final", "eager"])
@pytest.mark.parametrize("name", ["scan", "match", "held-ends", "distinct", "merged", "join", "table-join", "clip"])
def test_a_snapshot_changes_no_later_output(name, emit):
    outputs = []
    for saves in (False, True):
        engine, query = halfway(name, emit)
        for source, data in stored.halves(stored.QUERIES[name])[1].items():
            for batch in data.to_batches(4):
                if saves:
                    engine.snapshot()
                engine.push(source, batch)
        engine.finish()
        outputs.append(query.read().table)
    assert outputs[0].equals(outputs[1])


def test_a_late_query_keeps_its_cut_offs_whatever_the_release_would_work_out(monkeypatch):
    engine, restored = tp.Engine(), tp.Engine()
    engine.start(POINTS, name="first")
    engine.push("s", at(12))
    engine.start(counted(POINTS), name="late")
    query = restored.start(counted(POINTS), name="late")
    original = LatePlan._true_part
    monkeypatch.setattr(LatePlan, "_true_part", lambda plan, node: attrs.evolve(original(plan, node), first_whole=0))
    restored.restore(engine.snapshot())
    restored.push("s", at(15, 25))
    restored.finish()
    assert rows(tp.history(query.read())) == [(20, 30, 1)]


def test_a_late_query_of_format_1_keeps_its_cut_offs_when_it_is_saved_again():
    data = lzma.decompress((stored.HERE / "format-1" / "late-starter.xz").read_bytes())
    for _ in range(2):
        engine = tp.Engine()
        late = engine.start(counted(counted(POINTS, tp.Trailing(2)).merge_adjacent(), tp.Snapshot()), name="late")
        engine.restore(data)
        data = engine.snapshot()
    engine.push("s", at(28))
    engine.finish()
    assert rows(tp.history(late.read())) == [(14, 16, 1), (20, 22, 1), (27, 29, 1)]


def test_windows_whose_saved_slices_differ_do_not_share_them():
    engine, restored = tp.Engine(), tp.Engine()
    for name, size in {"tens": 10, "fives": 5}.items():
        engine.start(counted(POINTS, tp.Tumbling(size)), name=name)
        restored.start(counted(POINTS, tp.Tumbling(size)), name=name)
    engine.push("s", at(1))
    saved = decoded(engine)
    (part,) = (each for each in saved["queries"][1]["operators"][-1]["parts"] if each["role"] == "slices")
    saved["states"].append(saved["states"][part["state"]])
    part["state"] = len(saved["states"]) - 1
    restored.restore(container.encode(saved))
    restored.start(counted(POINTS, tp.Tumbling(2)))
    assert sum(each["operator"].startswith("slices") for each in restored.stats()["operators"]) == 2


@pytest.mark.parametrize("name", NOT_WINDOWS)
def test_state_that_is_too_large_for_one_array_goes_in_chunks(name, monkeypatch):
    monkeypatch.setattr(row_store, "RUN_BYTES", 16)
    monkeypatch.setattr(retained, "RUN_BYTES", 16)
    stream, (restored, query) = stored.QUERIES[name], started(stored.QUERIES[name], "eager")
    restored.restore(halfway(name, "eager")[0].snapshot())
    for source, data in stored.halves(stream)[1].items():
        restored.push(source, data)
    restored.finish()
    expected = tp.evaluate(stream, stored.inputs(stream))
    assert sorted(map(repr, rows(tp.history(query.read())))) == sorted(map(repr, rows(expected)))


def test_a_row_store_never_makes_an_array_far_beyond_its_limit(monkeypatch):
    monkeypatch.setattr(row_store, "RUN_BYTES", 1000)
    store, texts = row_store.RowStore(pa.schema({"text": pa.string()})), [f"{n:0400}" for n in range(30)]
    numbers = [store.append({"text": pa.array([text])}, 1)[0] for text in texts]
    numbers = store.compact(pa.array(numbers[::-1]).to_numpy())
    column = container.decode(container.encode({"rows": pa.table(store.chunked(numbers))}))[1]["rows"]["text"]
    assert column.to_pylist() == texts[::-1]
    assert max(chunk.nbytes for chunk in column.chunks) < 2000


def test_a_checkpoint_may_pass_the_size_of_a_plain_zip_file(monkeypatch, tmp_path):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)
    checkpoint = Checkpoint(bytes(1000), {}, {}, Staged({}, b""), 0, 0, False)
    CheckpointFolder(tmp_path).save(checkpoint)
    assert CheckpointFolder(tmp_path).load() == checkpoint
