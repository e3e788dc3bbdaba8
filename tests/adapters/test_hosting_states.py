"""A bucket's snapshot and log, the workers' caches, a backlog of files, and rejected rows."""

import copy
import random

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import temporal as tp
from temporal import agg, col
from temporal.hosting import live
from temporal.hosting.live import buckets, states
from temporal.hosting.live.bucket_engine import BucketEngine
from temporal.hosting.live.cache import EngineCache
from tests.adapters.micro_batches import Host, cti, log_small_states, with_kinds
from tests.adapters.queries import POINTS, counted, multiset

TOTALS = POINTS.group_by("k").window(tp.Tumbling(10)).aggregate(total=agg.sum("v"))


def readings(keys):
    return with_kinds(pa.table({"t": np.ones(len(keys), np.int64), "k": keys, "v": np.array(keys) / 8}))


def calls_of(monkeypatch, method):
    calls, original = [], getattr(BucketEngine, method)
    monkeypatch.setattr(
        BucketEngine, method, lambda engine, *a, **k: calls.append(engine._stage) or original(engine, *a, **k)
    )
    return calls


def test_a_small_micro_batch_neither_restores_nor_rewrites_a_large_state(monkeypatch):
    monkeypatch.setattr(states, "PIECE_BYTES", 100_000)
    given = [readings(range(50_000)), *(readings([key]) for key in range(40))]
    host = Host(TOTALS, given[0].schema, buckets=1)
    host.run(given[0])
    restores, snapshots, store = (
        calls_of(monkeypatch, "restore"),
        calls_of(monkeypatch, "snapshot"),
        host.states["last 0"],
    )
    whole, written = sum(map(len, store.values())), []
    for rows in given[1:]:
        before = dict(store)
        host.run(rows)
        written.append(sum(len(value) for name, value in store.items() if value is not before.get(name)))
        assert max(map(len, store.values())) <= 100_001
        assert sum(map(len, store.values())) < 2 * whole
    assert np.median(written) < whole / 100
    assert 0 < snapshots.count(host.last) <= restores.count(host.last) <= 5
    host.run(cti(given[0].schema))
    assert multiset(tp.history(host.output)) == multiset(
        tp.evaluate(TOTALS, pa.concat_tables(given).drop_columns("_kind"))
    )


@pytest.mark.parametrize("seed", range(3))
def test_rows_count_once_whichever_worker_takes_them_and_whatever_attempts_fail(seed, monkeypatch):
    log_small_states(monkeypatch, entries=6)
    rng, workers, given = random.Random(seed), [EngineCache() for _ in range(3)], []
    host = Host(TOTALS, readings([0]).schema, "eager")
    for _ in range(30):
        monkeypatch.setattr(buckets, "ENGINES", rng.choice(workers))
        committed, rows = copy.deepcopy(host.states), readings(rng.choices(range(6), k=3))
        host.run(rows)
        if rng.random() < 0.3:
            host.states, host.output = committed, host.output[:-1]
        else:
            given.append(rows.drop_columns("_kind"))
    assert multiset(tp.history(host.output)) == multiset(tp.evaluate(TOTALS, pa.concat_tables(given)))


def test_a_replay_that_gives_other_results_is_refused_and_so_is_a_lost_piece(monkeypatch):
    log_small_states(monkeypatch)
    host = Host(TOTALS, readings([0]).schema, "eager", buckets=1, cache_bytes=0)
    for key in (1, 1):
        host.run(readings([key]))
    other = Host(TOTALS, readings([0]).schema, "eager", buckets=1)
    other.run(readings([2]))
    host.states["last 0"]["snapshot/0"] = other.states["last 0"]["snapshot/0"]
    with pytest.raises(tp.SnapshotError, match="now give other results"):
        host.run(readings([1]))
    del host.states["last 0"]["snapshot/0"]
    with pytest.raises(tp.SnapshotError, match="piece 0 of its snapshot is missing"):
        host.run(readings([1]))


def test_a_function_whose_code_has_changed_corrects_what_it_showed(monkeypatch):
    def scaled_by(factor):
        def scaled(total: float) -> float:
            return total * factor

        return Host(TOTALS.with_columns(total=tp.call(scaled, "total")), readings([0]).schema, "eager")

    log_small_states(monkeypatch)
    before, after = scaled_by(1), scaled_by(10)
    for _ in range(2):
        before.run(readings([8]))
    after.states = before.states
    after.run(readings([8]))
    assert tp.history(before.output + after.output)["total"].to_pylist() == [30]


def file_of(rank, file, *times):
    return pa.table(
        {"t": times, **{name: [value] * len(times) for name, value in [("k", file), ("rank", rank), ("file", file)]}}
    )


@pytest.mark.parametrize("entries", [0, 3])
@pytest.mark.parametrize(("options", "released"), [({}, 45), ({"progress_by": "k"}, 25), ({"max_jump": 1000}, 45)])
def test_lateness_waits_for_the_last_file_of_a_backlog(options, released, entries, monkeypatch):
    log_small_states(monkeypatch, entries)
    query, schema = (
        counted(tp.points("s", time="t", lateness=5, **options)),
        pa.schema({"t": pa.int64(), "k": pa.int64()}),
    )
    host, ctis = Host(query, schema), []
    for number, rows in enumerate([file_of(7, 1, 1, 50), file_of(8, 2, 2, 3, 4, 40), file_of(8, 3, 3, 30)]):
        host = Host(query, schema, states=host.states) if number == 2 else host
        host.backlog = live.Position(rank=8, files=2)
        ctis += host.run(rows).filter(pc.field("_kind") == "cti")["_start"].to_pylist()
        assert not host.counts
    assert ctis == [released // 10 * 10]
    host.run(file_of(9, 4, released - 1, released))
    assert host.counts == {"late": 1}


def test_whole_rejected_rows_come_out_of_the_last_stage_once(monkeypatch):
    log_small_states(monkeypatch)
    source = tp.points("s", time="t", lateness=0)
    query = counted(counted(source.group_by("k")).join(counted(source.where(col("k") > 0).group_by("k")), on="k"))
    rows = pa.table({"t": [20, 1, None, 2], "k": [1, 2, 3, 4], "unread": list("abcd")})
    seen = []
    host = Host(query, rows.schema, rejected=True, cache_bytes=0, on_reject=seen.append)
    for number in range(4):
        host.run(rows.slice(number, 1))
    for rejected in (host.rejected, seen):
        assert [each.reason for each in rejected] == ["late", "invalid", "late"]
        assert pa.concat_tables(each.rows for each in rejected) == rows.slice(1)
