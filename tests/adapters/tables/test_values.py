"""What a table holds: each kind of value, name and change of type."""

import datetime as dt
import json
import math
from decimal import Decimal

import pyarrow as pa
import pytest

import temporal as tp
from temporal.hosting.values import exact_cast
from tests.adapters.tables.support import Writer, held, inserts, progress, retracts

pytestmark = pytest.mark.filterwarnings("error::temporal.TemporalWarning")  # such as a retraction that finds no row

NOON = dt.datetime(2024, 3, 1, 12, 0, 0, 123456)
HOSTILE = "x'); drop table results; -- \"`\\ %s :a {b},\n\u00e9"
COLUMNS = {
    "float": pa.array([math.nan, math.inf, -math.inf, 0.1 + 0.2, 5e-324, 0.3]),
    "single": pa.array([0.1, 0.2], pa.float32()),
    "int": pa.array([-(2**63), 2**63 - 1, 2**63 - 2]),
    "byte": pa.array([255, 0], pa.uint8()),
    "unsigned": pa.array([2**64 - 1, 2**64 - 2, 3], pa.uint64()),
    "flag": pa.array([True, False]),
    "text": pa.array([HOSTILE, "", "NULL", "a", "A", "a ", "007", "7", "long" * 50_000]),
    "bytes": pa.array([b"\0\xff\\", b""]),
    "fixed": pa.array([b"ab", b"\0\0"], pa.binary(2)),
    "decimal": pa.array([Decimal("12345678901234567890.000000000000000001"), Decimal(0)], pa.decimal128(38, 18)),
    "wide": pa.array([Decimal("1.25")], pa.decimal256(50, 2)),
    "wall": pa.array([NOON, dt.datetime.min, dt.datetime.max]),
    "zoned": pa.array([NOON, NOON + dt.timedelta(microseconds=1)], pa.timestamp("ns", "Asia/Kolkata")),
    "date": pa.array([NOON.date(), dt.date.min]),
    "time": pa.array([NOON.time()]),
    "duration": pa.array([dt.timedelta(days=400, microseconds=1), dt.timedelta(microseconds=-1)]),
    "list": pa.array([[1.5, None, math.nan, -math.inf], [], [None]]),
    "struct": pa.array([{"t": NOON, "b": b"\xff", "s": f"NaN {HOSTILE}", "f": math.nan, "d": Decimal("1.5")}, {}]),
    "map": pa.array([[("a", 1), ("b", 2)], [("b", 2), ("a", 1)], []], pa.map_(pa.string(), pa.int64())),
    "bare": pa.array([{}]),
    "nothing": pa.nulls(0),
}


def test_a_retraction_finds_just_its_row_whatever_the_values(target):
    """Each value is alone in its row, so that one which is stored like another would be taken for it."""
    alone = [pa.table({name: column}) for name, column in COLUMNS.items()] + [pa.table({"nothing": pa.nulls(1)})]
    rows = pa.concat_tables(alone, promote_options="default")
    payload = dict(zip(rows.schema.names, rows.columns, strict=True))
    writer = Writer(target.sink()).send(inserts(**payload))
    once = sorted(map(repr, target.rows()))
    assert len(set(once)) == len(rows)
    writer.send(inserts(**payload), inserts(**payload)).send(retracts(**payload), retracts(**payload))
    assert sorted(map(repr, target.rows())) == once
    writer.send(retracts(**payload))
    assert target.rows() == []


def test_values_read_back_unchanged(target):
    first = {name: column[:1] for name, column in COLUMNS.items() if len(column)}
    Writer(target.sink()).send(inserts(**first))
    (row,) = target.rows()
    expected = {name: column[0].as_py() for name, column in first.items()}
    expected["zoned"] = NOON.replace(tzinfo=dt.UTC)
    microseconds = {"duration": 400 * 86_400 * 10**6 + 1}
    if target.kind == "delta":
        expected |= microseconds | {"time": 12 * 3600 * 10**6 + 123456, "bare": {"_empty": None}}
        assert repr([row.pop(name) for name in ("list", "struct")]) == repr([expected["list"], expected["struct"]])
    else:
        expected["list"], expected["map"] = (
            [1.5, None, "NaN", "-Infinity"],
            [{"key": k, "value": v} for k, v in expected["map"]],
        )
        expected["struct"] |= {"t": NOON.isoformat(), "b": "ff", "f": "NaN", "d": 1.5}
    if target.kind == "sqlite":
        expected |= microseconds | {
            name: str(expected[name]) for name in ("unsigned", "decimal", "wide", "wall", "date", "time")
        }
        expected["zoned"] = f"{NOON}Z"
        row |= {name: json.loads(row[name]) for name in ("list", "struct", "map", "bare")}
    assert math.isnan(float(row.pop("float")))
    assert (row.pop("_start"), row.pop("_end")) == (1, None)
    assert row == {name: expected[name] for name in row}


def test_zeros_of_either_sign_are_equal(target):
    writer = Writer(target.sink()).send(inserts(v=[-0.0, 0.0], inner=[[-0.0], [-0.0]]))
    writer.send(retracts(v=[0.0, -0.0], inner=[[0.0], [0.0]]))
    assert target.rows() == []


def test_ends_move_and_changes_within_a_batch_cancel(target):
    writer = Writer(target.sink()).send(
        inserts(1, None, k=["a", "a"]), inserts(2, 5, k=["b"]), retracts(2, 5, 7, k=["b"])
    )
    writer.send(retracts(1, None, 4, k=["a"]), retracts(2, 7, None, k=["b"]), inserts(3, k=["c"]), retracts(3, k=["c"]))
    assert held(target, "_start", "_end", "k") == [(1, 4, "a"), (1, None, "a"), (2, None, "b")]


def test_timestamps_as_lifetimes(target):
    early, late = (pa.scalar(NOON + dt.timedelta(microseconds=n), pa.timestamp("us", "Europe/Paris")) for n in (0, 1))
    writer = Writer(target.sink()).send(progress(0)).send(inserts(early, k=["a"])).send(inserts(late, k=["b"]))
    writer.send(retracts(late, k=["b"]))
    assert held(target, "_start") == [f"{NOON}Z" if target.kind == "sqlite" else NOON.replace(tzinfo=dt.UTC)]


def test_a_clock_of_nanoseconds_is_kept_in_integers(target):
    times = pa.array([10**18 + 1, 10**18 + 2], pa.timestamp("ns"))
    Writer(target.sink()).send(inserts(times, t=times)).send(retracts(times[1:], t=times[1:]))
    assert held(target, "_start", "t") == [(10**18 + 1, 10**18 + 1)]


def test_hostile_names_stay_names(target):
    target.name, payload = HOSTILE, {HOSTILE: [1], "a.b": [2], "select": [3], "rowid": [4], "c0": [5], "?": [6]}
    writer = Writer(target.sink()).send(inserts(**payload), inserts(**payload))
    writer.send(retracts(**payload | {HOSTILE: [1.0]}))
    assert held(target, *payload) == [(1, 2, 3, 4, 5, 6)]


@pytest.mark.parametrize(
    ("payload", "refused_by", "words"),
    [
        ({"v": ["a\0b", "a\0c"]}, "postgresql", "NUL"),
        ({"v": [["\0"], []]}, "postgresql", "NUL"),
        ({"\u00e9" * 32: [1, 2]}, "postgresql", "63 bytes"),
        ({"xmin": [1, 2]}, "postgresql", "of its own"),
        ({f"c{n}": [n, None] for n in range(600)}, "", ""),
        ({f"c{n}": [n, None] for n in range(1100)}, "postgresql", "too many"),
        ({"_ROWID_": [1, 1]}, "sqlite", "of its own"),
        ({"v": [1, 1], "V": [1, 2]}, "sqlite delta", "only in case"),
        ({"v": [{"a": 1, "A": 2}, None]}, "delta", "only in case"),
        ({"v": pa.array([10**45, 1], pa.decimal256(50))}, "delta", "'v'"),
        ({"v": pa.array([1, 2], pa.timestamp("ns"))}, "postgresql sqlite delta", "'v'.*lose data"),
        ({"v": pa.array([2**62, 2], pa.timestamp("us"))}, "postgresql sqlite delta", "years 1 to 9999"),
        ({"a\0": [1, 2]}, "postgresql sqlite delta", "not a name"),
    ],
)
def test_what_a_table_cannot_take_is_refused_before_the_checkpoint(target, payload, refused_by, words):
    writer = Writer(target.sink())
    if target.kind in refused_by:
        with pytest.raises(tp.DataError, match=words):
            writer.check(inserts(**payload))
    else:
        writer.send(inserts(**payload)).send(retracts(**payload)[1:])
        assert len(target.rows()) == 1


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([None, None], pa.float64()),
        ([None, None], pa.timestamp("us")),
        ([None, None], pa.list_(pa.string())),
        ([3, 2**60], pa.float64()),
        (pa.array([3, 4], pa.int8()), pa.int64()),
        ([[10**18], [None]], pa.list_(pa.float64())),
        ([{"a": 1, "t": NOON}, None], pa.struct({"a": pa.float64(), "t": pa.timestamp("us"), "b": pa.string()})),
        ([{"f": math.nan, "n": None}, {"f": 1e300}], pa.struct({"f": pa.float64(), "n": pa.list_(pa.int64())})),
        ([{}, {}], pa.struct({"b": pa.bool_()})),
    ],
)
def test_rows_from_before_a_column_widened_can_be_retracted_after(target, old, new):
    Writer(target.sink()).send(inserts(v=old, k=[1, 2]), inserts(v=old, k=[1, 2]))
    wide = exact_cast(pa.array(old), new)
    writer = Writer(target.sink(), 1).send(retracts(v=wide, k=[1, 2]))
    assert held(target, "k") == [1, 2]
    writer.send(retracts(v=wide, k=[1, 2]))
    assert target.rows() == []


def test_a_widened_column_takes_the_new_values(target):
    writer = Writer(target.sink()).send(inserts(v=[1], d=[1])).send(inserts(v=[1.5], d=[Decimal("0.25")]))
    writer.send(inserts(v=[2], d=[Decimal("0.125")]))
    assert repr(held(target, "v")) == "[1.0, 1.5, 2.0]"
    assert sorted(map(Decimal, held(target, "d"))) == [0.125, 0.25, 1]


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ([2**53 + 1], [0.5], "would become"),
        ([[2**53 + 1]], [[0.5]], "would become"),
        ([0.5], [2**53 + 1], "would become"),
        ([1], ["one"], "holds int64, and is now string"),
        ([dt.timedelta(1)], [1], "holds duration"),
    ],
)
def test_a_column_never_rounds_or_changes_its_meaning(target, old, new, words):
    Writer(target.sink()).send(inserts(v=old))
    with pytest.raises(tp.DataError, match=words):
        Writer(target.sink(), 1).check(inserts(v=new))


def test_a_column_without_values_takes_any_type(target):
    Writer(target.sink()).send(inserts(v=[1, None])).send(retracts(v=[1])).send(inserts(v=["one"]))
    assert held(target, "v") == ["one", None]


def test_columns_come_and_go_and_final_rows_keep_their_values(target):
    writer = Writer(target.sink()).send(inserts(1, a=[1], b=["final"]), inserts(2, a=[2], b=["shown"]))
    writer.send(retracts(2, a=[2], b=["shown"])).send(inserts(2, c=[NOON] * 2, a=[2, 3]))
    writer.send(retracts(2, c=[NOON], a=[3]))
    assert held(target, "a", "b") == [(1, "final"), (2, None)]
    assert list(target.rows()[0]) == ["_start", "_end", "a", "b", "c"]
