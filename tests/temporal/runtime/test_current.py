"""`query.current`, for one key."""

import random
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg
from temporal.operators.state.event_log import EventLog

ALIVE = tp.points("a", time="t", lateness=20).with_duration(60)
COUNTS = ALIVE.group_by("k", "region").window(tp.Snapshot()).aggregate(n=agg.count())


def serving(stream, rows=None):
    engine = tp.Engine()
    query = engine.start(stream, "speculative", current=True)
    if rows is not None:
        engine.push("a", rows)
    return engine, query


def test_a_key_has_its_part_of_the_whole_through_corrections_and_restores():
    chance, (engine, query) = random.Random(0), serving(COUNTS)
    keys, regions, found = [None, *range(40)], ["north", "south", None], 0
    for step in range(120):
        times = [5 * step - chance.randrange(15) for _ in range(chance.choice([1, 30, 300]))]
        engine.push("a", [{"t": t, "k": chance.choice(keys), "region": chance.choice(regions)} for t in times])
        if step % 50 == 49:
            saved, (engine, query) = engine.snapshot(), serving(COUNTS)
            engine.restore(saved)
        key = chance.choice([{"k": chance.choice(keys)}, {"region": "south", "k": chance.choice(keys)}, {"n": 2}])
        expected = [row for row in query.current().to_pylist() if key.items() <= row.items()]
        assert query.current(**key).to_pylist() == expected
        found += len(expected)
    assert found > 200


def test_a_look_up_reads_only_its_own_rows(monkeypatch):
    engine, query = serving(COUNTS, [{"t": 0, "k": k, "region": "north"} for k in range(5000)])
    query.current(k=1)
    read, payloads = [], EventLog.payloads
    monkeypatch.setattr(EventLog, "payloads", lambda *given: read.append(len(given[1])) or payloads(*given))
    engine.push("a", [{"t": 1, "k": 7, "region": "north"}])
    assert query.current(k=7)["n"].to_pylist() == [2]
    assert sum(read) < 10


NOON = datetime(2024, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("held", "equal", "other"),
    [
        (pa.array([3], pa.int8()), 3.0, 3.5),
        (pa.array([3], pa.uint8()), 3, -3),
        (pa.array([0.0]), -0.0, float("nan")),
        (pa.array([Decimal("1.50")]), 1.5, Decimal("1.501")),
        (pa.array([NOON], pa.timestamp("ms", "Europe/Berlin")), NOON, NOON.replace(microsecond=1)),
        (pa.array(["a"]).dictionary_encode(), "a", None),
        (pa.nulls(1), None, "a"),
    ],
)
def test_a_value_is_compared_as_it_is(held, equal, other):
    _, query = serving(ALIVE, pa.table({"t": [0], "k": held}))
    assert (len(query.current(k=equal)), len(query.current(k=other))) == (1, 0)


def test_a_wrong_name_or_type_is_an_error_once_the_columns_are_known():
    engine, query = serving(COUNTS)
    assert not query.current(user=1)
    engine.push("a", [{"t": 0, "k": 1, "region": "north"}])
    with pytest.raises(tp.QueryError, match="Did you mean 'region'"):
        query.current(regoin="north")
    with pytest.raises(tp.QueryError, match="'k' is int64"):
        query.current(k="1")
