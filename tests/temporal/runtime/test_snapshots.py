import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import pytest

import temporal as tp
import udm
from temporal import agg
from tests.temporal.support import POINTS, at, counted, refused, rows, started

BY_KEY = counted(POINTS.group_by("k"))


class Scaled(udm.UDA):
    def __init__(self, factor):
        self.factor = factor

    def compute_result(self, values):
        return float(self.factor) * sum(values)


def snapshot_of(stream, emit="final"):
    engine, _ = started(stream, emit)
    engine.push("s", at(1, 2, k="a"))
    return engine.snapshot()


def test_unread_output_and_open_windows_survive():
    engine, query = started(counted(POINTS))
    engine.push("s", [*at(1, 12, 25), tp.Cti(20)])
    query.read(1)
    restored, query = started(counted(POINTS))
    restored.restore(engine.snapshot())
    restored.push("s", at(26))
    restored.finish()
    assert rows(tp.history(query.read())) == [(10, 20, 1), (20, 30, 2)]


def test_the_clock_survives():
    noon, stream = datetime(2024, 1, 1, 12, tzinfo=UTC), counted(POINTS, tp.Tumbling("1h"))
    engine, _ = started(stream)
    engine.push("s", at(noon))
    restored, query = started(stream)
    restored.restore(engine.snapshot())
    restored.finish()
    assert rows(tp.history(query.read())) == [(noon, noon.replace(hour=13), 1)]


def test_another_process_carries_on():
    script = """if True:
        import sys, temporal as tp
        engine = tp.Engine()
        windows = tp.points("s", time="t").group_by("k").window(tp.Tumbling(10))
        query = engine.start(windows.aggregate(n=tp.agg.count()))
        engine.restore(sys.stdin.buffer.read())
        engine.push("s", {"t": 3, "k": "a"})
        engine.finish()
        print(tp.history(query.read())["n"].to_pylist())
    """
    root = Path(tp.__file__).parents[1]
    done = subprocess.run([sys.executable, "-c", script], input=snapshot_of(BY_KEY), capture_output=True, cwd=root)
    assert done.stdout.strip() == b"[3]", done.stderr


def test_damage_to_any_part_is_noticed_and_changes_nothing():
    data = snapshot_of(BY_KEY)
    engine, query = started(BY_KEY)
    for place in [*range(32), *range(32, len(data), 97)]:
        for damaged in (data[:place], data[:place] + bytes([data[place] ^ 0x41]) + data[place + 1 :]):
            with pytest.raises(tp.SnapshotError, match=r"not a snapshot|damaged or cut short|format version"):
                engine.restore(damaged)
    engine.restore(data)
    engine.finish()
    assert rows(tp.history(query.read())) == [(0, 10, "a", 2)]


@pytest.mark.parametrize(
    ("stream", "emit"), [(counted(POINTS.group_by("k"), tp.Tumbling(5)), "final"), (BY_KEY, "eager")]
)
def test_a_changed_query_is_refused(stream, emit):
    engine, _ = started(stream, emit)
    with refused(tp.SnapshotError, "is not the one in the snapshot", "new name"):
        engine.restore(snapshot_of(BY_KEY))


@pytest.mark.parametrize("number", [int, float, Decimal])
def test_a_changed_parameter_is_refused(number):
    before, after = (
        POINTS.window(tp.Tumbling(10)).aggregate(r=agg.call(Scaled, "t", factor=number(n))) for n in (1, 2)
    )
    engine, _ = started(after)
    with refused(tp.SnapshotError, "module 'Scaled': parameter factor was", "and is now"):
        engine.restore(snapshot_of(before))


def test_named_queries_can_be_added_or_left_out():
    engine, restored = tp.Engine(), tp.Engine()
    engine.start(counted(POINTS), name="kept")
    engine.start(counted(POINTS, tp.Snapshot()), name="left out")
    engine.push("s", at(1))
    added = POINTS.window(tp.Tumbling(10)).aggregate(n=tp.agg.count("t"))
    queries = [restored.start(added, name="added"), restored.start(counted(POINTS), name="kept")]
    restored.restore(engine.snapshot())
    restored.push("s", at(2, 12))
    restored.finish()
    assert [rows(tp.history(query.read())) for query in queries] == [[(10, 20, 1)], [(0, 10, 2), (10, 20, 1)]]


def test_an_unnamed_query_cannot_be_left_out():
    with refused(tp.SnapshotError, "1 more unnamed"):
        tp.Engine().restore(snapshot_of(BY_KEY))


def test_an_engine_that_has_had_input_refuses_to_restore():
    engine, _ = started(BY_KEY)
    engine.push("s", at(1, k="a"))
    with refused(tp.SnapshotError, "has had input"):
        engine.restore(snapshot_of(BY_KEY))


def test_a_session_keeps_a_slice_that_the_cti_completed_while_its_key_was_idle():
    sessions = counted(POINTS, tp.Session(2))
    engine, _ = started(sessions)
    engine.push("s", [*at(7), tp.Cti(8)])
    engine.advance("s", 9)
    restored, query = started(sessions)
    restored.restore(engine.snapshot())
    restored.finish()
    assert rows(tp.history(query.read())) == [(7, 9, 1)]
