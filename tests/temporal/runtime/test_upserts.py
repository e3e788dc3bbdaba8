"""Sources whose events have ids: `upserts`, and `changes` with `Cancel` and `remember`."""

import random
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import temporal as tp
from temporal import Cancel, Insert, Retract, col
from tests.temporal.support import quiet, refused, rows, state

pytestmark = quiet

IS_CANCEL = col("op") == "cancel"


def trades(**options):
    return tp.upserts("s", time="t", id="id", delete=IS_CANCEL, **options)


def trade(time, number, size=1):
    return {"t": time, "id": number, "op": "put", "size": size}


def cancel(number):
    return {"id": number, "op": "cancel"}


def pushed(stream, *pushes):
    """The final history's starts and last columns, and what was rejected."""
    rejected = []
    engine = tp.Engine(on_reject=rejected.append)
    query = engine.start(stream)
    for push in pushes:
        engine.push("s", push)
    engine.finish()
    reports = [(each.reason, row) for each in rejected for row in each.rows.to_pylist()]
    return sorted((row[0], row[-1]) for row in rows(tp.history(query.read()))), reports


@pytest.mark.parametrize("batched", [list, pa.Table.from_pylist])
def test_a_cancel_needs_only_its_id_even_before_any_event(batched):
    pushes = [cancel(9)], [trade(1, 1), trade(2, 2), trade(5, 2, 7)], [cancel(1)], [trade(6, 3, 2.5)]
    assert pushed(trades(), *map(batched, pushes)) == ([(5, 7), (6, 2.5)], [("invalid", cancel(9))])


def test_a_cancel_does_not_settle_the_zone_of_a_declared_time():
    source, noon = trades(schema={"t": datetime, "id": int, "op": str}), datetime(2025, 1, 1, 12, tzinfo=UTC)
    assert pushed(source, [cancel(9)], [{"t": noon, "id": 1, "op": "put"}])[0] == [(noon, "put")]


def test_a_flag_that_only_cancels_carry_is_read():
    source = tp.upserts("s", time="t", id="id", delete="deleted").select("id")
    assert pushed(source, [{"t": 1, "id": 1}, {"t": 2, "id": 2}], [{"id": 1, "deleted": True}]) == ([(2, 2)], [])
    with refused(tp.DataError, "no column 'deleted'", "'delete'"):
        pushed(source, [{"t": 1, "id": 1, "delete": False}])


@pytest.mark.parametrize("late", ["drop", "adjust"])
@pytest.mark.parametrize("row", [trade(30, 1, 9), trade(1, 1, 9), trade(2, 2, 9), cancel(1)])
def test_a_late_amendment_changes_nothing(row, late):
    history, reports = pushed(trades(lateness=5, late=late), [trade(1, 1), trade(28, 2)], [row])
    assert history == [(1, 1), (28, 1)]
    assert reports == [("late", dict.fromkeys(trade(0, 0)) | row)]


def test_a_late_amendment_ends_an_open_event():
    source = tp.upserts("s", time="t", id="id", end="u", lateness=5).select(ended=col("_end"))
    history, reports = pushed(source, [{"t": 1, "id": 1}, {"t": 20, "id": 2, "u": 21}], [{"t": 1, "id": 1, "u": 18}])
    assert (history, [reason for reason, _ in reports]) == ([(1, 18), (20, 21)], ["late"])


@pytest.mark.parametrize(("remember", "kept"), [(None, 1000), (20, 27)])
def test_ids_are_kept_for_as_long_as_asked(remember, kept):
    engine = tp.Engine()
    engine.start(source := trades(lateness=5, remember=remember))
    engine.push("s", [trade(time, time) for time in range(1000)])
    assert state(engine) == kept + 6  # the barrier has the unsettled ones too
    assert ("keeps every id for ever" in source.explain()) == (remember is None)


def test_an_edit_may_change_how_long_ids_are_kept():
    engine, edited = tp.Engine(), tp.Engine()
    engine.start(trades(lateness=0), name="q")
    engine.push("s", [trade(time, time) for time in range(50)])
    edited.start(trades(lateness=0, remember=3), name="q")
    edited.restore(engine.snapshot())
    assert edited.stats()["sources"]["s"]["state_rows"] == 5


def test_a_late_query_sees_amendments_but_not_what_they_replace():
    engine = tp.Engine()
    engine.start(trades())
    engine.push("s", [trade(1, 1), trade(2, 2)])
    query = engine.start(trades().select("id"), "eager")
    engine.push("s", [trade(7, 1), cancel(2)])
    assert rows(tp.history(query.read())) == [(7, 8, 1)]


def test_the_last_row_of_an_id_of_several_columns_holds():
    draw = random.Random(1)
    feed = [
        {"t": draw.randrange(99), "venue": draw.choice("xy"), "id": draw.randrange(300), "op": draw.choice("ppc")}
        for _ in range(2000)
    ]
    last = {(row["venue"], row["id"]): row for row in feed}
    source = tp.upserts("s", time="t", id=["venue", "id"], delete=col("op") == "c")
    found = tp.evaluate(source, pa.Table.from_pylist(feed).to_batches(64))
    assert sorted(row[2:] for row in rows(found)) == sorted(tuple(r.values()) for r in last.values() if r["op"] == "p")


def test_changes_are_cancelled_by_id():
    inserts = [Insert(1, 2, {"id": 1, "size": 5}), Insert(3, None, {"id": 2, "size": 6}), Insert(4, 9, {"id": 3})]
    table = pa.table({"_kind": ["cancel"], "_start": [None], "_end": [None], "id": [3]})
    assert pushed(tp.changes("s", id="id"), inserts, [Cancel({"id": 1})], table) == ([(3, 6)], [])
    with refused(tp.DataError, "cancel", "id="):
        pushed(tp.changes("s"), inserts, [Cancel({"id": 1})])


def test_a_retraction_without_times_opens_an_interval_but_no_point():
    inserts = [Insert(1, 2, {"id": 1}), Insert(3, 9, {"id": 2}), Insert(4, 5, {"id": 3})]
    retractions = [Retract(start, None, None, {"id": number}) for start, number in ((None, 1), (None, 2), (4, 3))]
    with pytest.warns(tp.TemporalWarning, match="tp.Cancel"):
        found = tp.evaluate(tp.changes("s", id="id"), inserts + retractions)
    assert rows(found) == [(1, 2, 1), (3, None, 2), (4, None, 3)]


def test_mistakes_in_a_declaration():
    with refused(tp.QueryError, "needs id="):
        tp.upserts("s", time="t", id=[])
    with refused(tp.QueryError, "remember=", "id="):
        tp.changes("s", remember=5)
    with refused(tp.QueryError, "cannot read _start"):
        tp.upserts("s", time="t", id="id", delete=col("_start") > 1)
    with refused(tp.QueryError, "not true or false"):
        tp.evaluate(tp.upserts("s", time="t", id="id", delete="size"), [trade(1, 1)])
    with refused(tp.QueryError, "Mixed clocks", "remember"):
        tp.evaluate(trades(remember="1h"), [trade(1, 1)])
