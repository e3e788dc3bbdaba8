import warnings

import pyarrow as pa
import pytest

import temporal as tp
from temporal import Cti, Insert, Retract, col
from tests.temporal.support import CHANGES, at, counted, quiet, refused, rows, started


def live(stream, *pushes):
    """The history of a live run, and what was rejected."""
    rejected = []
    engine, query = started(stream, "speculative", on_reject=rejected.append)
    for data in pushes:
        engine.push("s", data)
    engine.finish()
    return rows(tp.history(query.read())), rejected


@quiet
@pytest.mark.parametrize("size", [1, 2, 3, 8])
def test_the_same_rows_are_late_at_any_batch_size(size):
    data = at(10, 8, 7, 20, 17, 18, 5, 21)
    batches = [data[first : first + size] for first in range(0, len(data), size)]
    history, rejected = live(tp.points("s", time="t", lateness=2), *batches)
    assert [start for start, *_ in history] == [8, 10, 18, 20, 21]
    assert [row["t"] for each in rejected for row in each.rows.to_pylist()] == [7, 17, 5]
    assert {(each.source, each.reason) for each in rejected} == {("s", "late")}


def test_nothing_is_late_in_a_whole_history():
    assert tp.evaluate(tp.points("s", time="t", lateness=0, late="error"), at(9, 1))["t"].to_pylist() == [1, 9]


def test_a_backfill_applies_lateness_only_afterwards():
    engine, query = started(tp.points("s", time="t", lateness=2, late="error").select())
    engine.push("s", at(9, 1), backfill=True)
    assert list(query.read()) == [Insert(9, 10), Insert(1, 2), Cti(7)]


@quiet
def test_adjust_keeps_what_is_left_of_a_late_event():
    source = tp.intervals("s", start="a", end="b", late="adjust").select()
    history, rejected = live(source, [Cti(5), {"a": 1, "b": 9}, {"a": 1, "b": 5}])
    assert history == [(5, 9)]
    assert rows(rejected[0].rows) == [(1, 5)]


def test_each_reason_is_warned_of_once_and_always_counted():
    engine, _ = started(tp.points("s", time="t", lateness=0))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for time in (9, 1, None, 2, None, 3):
            engine.push("s", at(time))
    late, invalid = (str(warning.message) for warning in caught)
    assert "Source 's' rejected 1 late" in late
    assert "null time" in invalid
    assert {warning.filename for warning in caught} == {__file__}
    counts = engine.stats()["sources"]["s"]
    assert [counts[name] for name in ("events_in", "events_out", "rejected", "late", "invalid")] == [6, 1, 5, 3, 2]


@pytest.mark.parametrize(
    ("bad", "error", "phrases"),
    [
        (Insert(1, 9, {"x": 1}), tp.LateError, ["Source 's': row 1", "behind the CTI", "late='drop'"]),
        (Insert(30, 30, {"x": 1}), tp.DataError, ["row 1", "ends at or before its start", "invalid='drop'"]),
        (Insert(None, 30, {"x": 1}), tp.DataError, ["row 1", "null time"]),
        (Retract(25, 30, 26, {"x": 1}), tp.DataError, ["row 1", "not live"]),
        (Insert(30, 31, {"x": "one"}), tp.DataError, ["column 'x' mixes types"]),
    ],
)
def test_a_refused_push_leaves_the_engine_as_it_was(bad, error, phrases):
    engine, _ = started(counted(tp.changes("s", lateness=0, late="error", invalid="error")))
    engine.push("s", [Insert(5, None, {"x": 1})])
    before = engine.snapshot(), engine.stats()
    with refused(error, *phrases):
        engine.push("s", [Insert(20, 21, {"x": 1}), bad])
    assert (engine.snapshot(), engine.stats()) == before


def test_a_refused_first_push_settles_no_types():
    engine, query = started(tp.points("s", time="t", invalid="error"))
    with refused(tp.DataError, "null time"):
        engine.push("s", at(1, None, x="text"))
    engine.push("s", at(1, x=2.5))
    assert list(query.read()) == [Insert(1, 2, {"t": 1, "x": 2.5})]


@quiet
def test_an_on_reject_that_raises_refuses_the_push():
    engine, query = started(tp.points("s", time="t", lateness=0), on_reject=lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        engine.push("s", at(9, 1))
    assert list(query.read()) == []


@quiet
def test_a_late_retraction_ends_its_event_at_the_cti():
    history, (rejected,) = live(CHANGES, [Insert(1, None), Cti(10), Retract(1, None, 4)])
    assert history == [(1, 10)]
    assert (rejected.reason, rows(rejected.rows)) == ("late", [("retract", 1, None, 4)])


def test_an_event_that_ends_at_the_cti_can_still_be_extended():
    assert live(CHANGES, [Insert(1, 10), Cti(10), Cti(3), Retract(1, 10, 12)]) == ([(1, 12)], [])


def test_with_an_id_a_retraction_needs_only_the_id_and_the_new_end():
    first = Insert(1, None, {"id": 7, "x": "a"})
    history = live(tp.changes("s", id="id"), [first], [Retract(None, None, 5, {"id": 7})])
    assert history == ([(1, 5, 7, "a")], [])


def test_an_insert_with_a_live_id_replaces_that_event():
    inserts = [Insert(1, 9, {"id": 7, "x": "wrong"}), Insert(2, 8, {"id": 7, "x": "right"})]
    source = tp.changes("s", id="id")
    assert live(source, *inserts)[0] == rows(tp.evaluate(source, inserts)) == [(2, 8, 7, "right")]


def test_a_whole_history_of_changes_may_come_in_any_order():
    assert rows(tp.evaluate(CHANGES, [Retract(1, None, 5), Cti(99), Insert(1, None)])) == [(1, 5)]


def test_the_table_of_an_output_feeds_another_engine():
    items = [Insert(1, None, {"x": 1}), Cti(3), Retract(1, None, 5, {"x": 1}), Cti(None)]
    tables = [changes.table for changes in tp.run(CHANGES, iter(items), emit="speculative")]
    assert tables[0].column_names == ["_kind", "_start", "_end", "_new_end", "x"]
    assert [change for changes in tp.run(CHANGES, tables, emit="speculative") for change in changes] == items


def test_a_table_without_kinds_is_a_history():
    table = pa.table({"_start": [1, 2], "_end": [4, None], "x": ["a", "b"]})
    assert tp.evaluate(CHANGES, table) == table


def test_an_unknown_kind_is_refused_by_row():
    with refused(tp.DataError, "row 0 has the _kind 'delete'", "insert, retract, cti"):
        tp.evaluate(CHANGES, pa.table({"_kind": ["delete"], "_start": [1], "_end": [2]}))


def test_an_edge_lasts_until_the_next_row_of_its_key():
    source = tp.edges("s", time="t", by="k", delete=col("x").is_null()).select("k", "x")
    data = at(1, k="a", x=1) + at(2, k="b", x=2) + at(4, k="a", x=3) + at(6, k="a", x=None)
    assert rows(tp.evaluate(source, data)) == [(1, 4, "a", 1), (2, None, "b", 2), (4, 6, "a", 3)]


@quiet
def test_a_stray_retraction_by_id_does_not_settle_the_columns():
    stray, insert = Retract(None, None, 3, {"id": 7}), Insert(1, 5, {"id": 7, "x": "a"})
    history, (rejected,) = live(tp.changes("s", id="id"), stray, insert)
    assert (history, rejected.reason) == ([(1, 5, 7, "a")], "invalid")


def test_a_change_given_as_a_dict_may_lack_a_column():
    history, _ = live(CHANGES, {"_start": 1, "_end": 2, "x": 1}, {"_start": 2, "_end": 3})
    assert history == [(1, 2, 1), (2, 3, None)]
