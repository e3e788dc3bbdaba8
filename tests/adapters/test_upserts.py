"""Change-data-capture rows through files, the runner and a host's partitions."""

import random

import pyarrow as pa
import pytest

import temporal as tp
from adapters import files
from adapters.runner import Backfill, GrowingFile, Runner
from temporal import agg, col, hosting
from temporal.hosting import backfill
from tests.adapters.micro_batches import Host, cti, with_kinds
from tests.adapters.queries import multiset
from tests.properties.backfilling import backfilled, run_stages

pytestmark = pytest.mark.filterwarnings("ignore:Source .* rejected")

TRADES = tp.upserts("s", time="t", id=["venue", "id"], delete=col("op") == "cancel", lateness=100)
VOLUMES = TRADES.group_by("venue").window(tp.Tumbling(10)).aggregate(size=agg.sum("size"))


def reports():
    """Many changes of each id, which move its event both ways. A cancel has only the id."""
    draw, feed = random.Random(1), []
    for number in range(200):
        row = {"venue": draw.choice("xy"), "id": draw.randrange(30), "op": "cancel"}
        trade = {"op": "put", "t": draw.randrange(60), "size": number}
        feed.append(row | trade if number < 5 or draw.random() < 0.8 else row)
    return pa.Table.from_pylist(feed)


@pytest.fixture
def expected():
    return multiset(tp.evaluate(VOLUMES, reports()))


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_files(suffix, tmp_path, expected):
    files.write(reports(), path := tmp_path / f"trades.{suffix}")
    assert multiset(tp.evaluate(VOLUMES, files.read(path))) == expected


@pytest.mark.parametrize("cut", [None, 30])
def test_a_runner_whose_feed_begins_with_a_cancel(cut, tmp_path, expected):
    files.write(reports(), history := tmp_path / "history.jsonl")
    (path := tmp_path / "live.jsonl").write_text('{"venue": "x", "id": 1, "op": "cancel"}\n')
    output = []
    for more in ("", history.read_text()):
        with path.open("a") as live:
            live.write(more)
        feed = GrowingFile(path) if cut is None else Backfill(history, then=GrowingFile(path), at=cut)
        Runner(VOLUMES, feed, output.append, tmp_path / "state", emit="eager").run(until="idle")
    assert multiset(tp.history(output)) == expected


def test_partitions(expected):
    last = hosting.cut(VOLUMES, reports().schema, 3)
    assert multiset(run_stages(last, {"s": reports()}, random.Random(1))) == expected


@pytest.mark.parametrize("emit", ["final", "eager"])
def test_micro_batches(emit, expected):
    feed = with_kinds(reports())
    host = Host(VOLUMES, feed.schema, emit, cache_bytes=0)
    for rows in (feed[:70], feed[70:], cti(feed.schema)):
        host.run(rows)
    assert multiset(tp.history(host.output)) == expected


def test_a_backfill_hands_over_events_that_move_across_its_cut(expected):
    settled, snapshot = backfilled(VOLUMES, {"s": reports()}, 30, random.Random(1))
    engine = tp.Engine()
    query = engine.start(VOLUMES, name="q")
    engine.restore(backfill.adopted(snapshot, {"q": VOLUMES}, {"q": "final"}, lambda stream: stream))
    engine.push("s", reports())
    engine.finish()
    assert multiset(settled) + multiset(tp.history(query.read())) == expected


def test_a_feed_ends_an_event_that_its_history_left_open():
    rides = tp.upserts("s", time="t", id="id", end="u").select("id")
    feed = pa.table({"t": [1, 2, 2, 1], "u": [None, None, 35, 40], "id": [1, 2, 2, 1]})
    _, snapshot = backfilled(rides, {"s": feed[:3]}, 30, random.Random(1))
    engine = tp.Engine()
    query = engine.start(rides, name="q")
    engine.restore(backfill.adopted(snapshot, {"q": rides}, {"q": "final"}, lambda stream: stream))
    engine.push("s", feed)
    engine.finish()
    assert multiset(tp.history(query.read())) == multiset(tp.evaluate(rides, feed))
