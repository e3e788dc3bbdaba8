"""The event log and its users, with a ring so small that it wraps around and is compacted all the time."""

import itertools
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
from temporal.operators.state import event_log
from temporal.operators.state.event_log import OWN_FIELDS, EventLog
from tests import oracle
from tests.oracle.changes import Fold
from tests.oracle.ingress import Ingress, Policy
from tests.properties.comparing import assert_same
from tests.properties.harness import for_engine, from_engine

pytestmark = pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")


@pytest.fixture(autouse=True)
def small_ring(monkeypatch):
    monkeypatch.setattr(event_log, "LEAST_CAPACITY", 2)


@pytest.mark.parametrize("seed", range(4))
def test_the_log_agrees_with_a_list(seed):
    draw, log = random.Random(seed), EventLog(pa.schema({"text": pa.string()}), own_fields=1)
    rows, serials, seen = [], itertools.count(), Counter()
    for now in range(600):
        lifetimes = [draw.choice([1, 3, 5] * 40 + [60]) for _ in range(draw.choice([0, 1, 2, 3] * 30 + [300]))]
        new = [(draw.randrange(9), now + lifetime, next(serials)) for lifetime in lifetimes]
        names, expiries, numbers = np.array(new, np.int64).reshape(-1, 3).T.copy()
        seen["growth"] += log.make_room(len(new)) is not None
        log.records[log.append((names,), expiries, {"text": pa.array(numbers).cast(pa.string())}), -1] = numbers
        rows += new

        name = draw.randrange(9)
        (position,) = log.remove_named((np.array([name]),))
        if named := [row for row in rows if row[0] == name]:
            assert log.records[position, OWN_FIELDS] == named[-1][2]
            rows.remove(named[-1])
        else:
            assert position == -1

        log.advance(now)
        seen["compaction"] += log.compact_if_sparse() is not None
        rows, live = [row for row in rows if row[1] >= now], log.live()
        assert log.field(OWN_FIELDS, live).tolist() == [row[2] for row in rows]
        assert log.payloads(live)["text"].to_pylist() == [str(row[2]) for row in rows]
        seen["wrap-around"] += bool((np.diff(live) < 0).any())
    assert min(seen.values()) > 0, seen


def random_change(draw, now, reference):
    """Often an event's twin or its id again, and sometimes late, backwards or unmatched."""
    known = [entry for entry in reference.entries[-25:] if entry.named]
    if known and draw.random() < 0.4:
        entry = draw.choice(known)
        start, end = entry.named
        new_end = draw.choice([start, start - 1, now - 5, now + 1, now + 4, now + 9])
        change = oracle.Retract(start, None if end == float("inf") else end, new_end, entry.payload)
        if not reference.is_ambiguous(change):
            return change
    start = now - draw.choice([0, 0, 1, 6])
    end = draw.choice([start + 1, start + 8] * 15 + [start + 40, None])
    return oracle.Insert(start, end, {"id": now // 4 + draw.randrange(4), "text": draw.choice("aab")})


@pytest.mark.parametrize("emit", ["speculative", "final"])
@pytest.mark.parametrize("late", ["drop", "adjust"])
@pytest.mark.parametrize("id_column", ["id", None])
def test_changes_agree_with_the_oracle_through_refusals_and_restores(id_column, late, emit):
    draw, reference, output = random.Random(f"{id_column} {late}"), Ingress(Policy(3, late=late, id=id_column)), Fold()
    source = tp.changes("a", id=id_column, lateness=3, late=late, invalid="drop", schema={"id": int, "text": str})

    def on_reject(rejected):
        if is_refusing:
            raise KeyError

    def started():
        engine = tp.Engine(on_reject=on_reject)
        return engine, engine.start(source, emit)

    engine, query = started()
    for now in range(250):
        changes = []
        for _ in range(draw.choice([1, 2, 3, 12])):
            changes.append(random_change(draw, now, reference))
            reference.take(changes[-1])
        # The refused push has used rows of the log, and its CTI has passed others.
        is_refusing, refused = True, [*changes, oracle.Cti(now + 5), *changes, oracle.Insert(now, now, {"id": 0})]
        with pytest.raises(KeyError):
            engine.push("a", for_engine(refused))
        is_refusing = False
        engine.push("a", for_engine(changes))
        for change in query.read():
            output.take(from_engine(change))
        assert engine.stats()["sources"]["a"]["state_rows"] == len(reference._live())
        if draw.random() < 0.05:
            snapshot, (engine, query) = engine.snapshot(), started()
            engine.restore(snapshot)
    engine.finish()
    for change in query.read():
        output.take(from_engine(change))
    assert_same(output.events, reference.events(), "the history is wrong")


@pytest.mark.parametrize("kind", ["", "inser", "inserts", "retracts", "retract\0", "Cti", "insert" * 43, None])
def test_a_kind_must_be_spelled_exactly(kind):
    rows = pa.table({"_kind": ["x", "insert", kind, "cti"], "_start": [0, 1, 2, 3], "_end": [None, 5, 5, None]})
    with pytest.raises(tp.DataError, match="row 1 has the _kind"):
        tp.evaluate(tp.changes("a"), rows.slice(1))


def test_null_times_are_read_from_a_slice_of_a_column():
    ends = [None if start % 3 == 0 else start + 2 for start in range(20)]
    rows = pa.table({"_start": range(20), "_end": ends, "v": range(20)})
    assert tp.evaluate(tp.changes("a"), rows.slice(5))["_end"].to_pylist() == ends[5:]
