import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

import temporal as tp
from adapters import files
from adapters.runner import FileSink
from adapters.runner.ports import Staged
from temporal import agg

NAMES = ["a.csv", "a.tsv", "a.csv.gz", "a.jsonl", "a.jsonl.gz", "a.parquet", "a.arrow"]
TABLE = pa.table(
    {
        "_start": [datetime(2024, 1, 2, 3, 4, 5, 6, tzinfo=UTC)] * 4,
        "a, b": ['say "x",\tthen\r\nstop\\', "", None, "é\x01"],
        "whole": [1.0, 2.0, None, -0.0],
        "float": [0.1 + 0.2, 1e300, -math.inf, 1e15],
        "int": [2**63 - 1, None, 0, -1],
        "flag": [True, False, None, True],
        "day": [date(2024, 2, 29), None, None, None],
    }
)
COUNTS = tp.points("p", time="t", lateness=0).window(tp.Tumbling(10)).aggregate(n=agg.count())


@pytest.mark.parametrize("name", NAMES)
def test_what_is_written_is_read_back(tmp_path, name):
    files.write(TABLE, tmp_path / name)
    assert pa.table(files.read(tmp_path / name)) == TABLE
    assert [path.name for path in tmp_path.iterdir()] == [name]


@pytest.mark.parametrize("name", NAMES)
def test_a_run_is_written_as_changes_that_fold_into_its_result(tmp_path, name):
    rows = [{"t": 1}, {"t": 2}, {"t": 12}]
    # The CTI goes out before the query knows its columns.
    files.write(tp.run(COUNTS, iter([tp.Cti(0), *rows]), emit="eager"), tmp_path / name)
    assert tp.history(files.read(tmp_path / name)) == tp.evaluate(COUNTS, rows)


def test_nested_values_are_json(tmp_path):
    rows = [{"l": [{"x": 'a"'}, None, {"x": None}], "d": Decimal("1.50")}, {"l": None, "d": None}]
    nested = pa.Table.from_pylist([rows[0], *rows, {"l": [], "d": None}]).slice(1)
    files.write(nested, tmp_path / "a.jsonl")
    files.write(nested, tmp_path / "a.csv")
    lines = (tmp_path / "a.jsonl").read_text().splitlines()
    assert [json.loads(line, parse_float=Decimal) for line in lines] == nested.to_pylist()
    assert json.loads(pa.table(files.read(tmp_path / "a.csv"))["l"][0].as_py()) == rows[0]["l"]


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.arrow"])
def test_an_empty_result_keeps_its_columns(tmp_path, name):
    files.write(TABLE.slice(0, 0), tmp_path / name)
    assert files.read(tmp_path / name).schema.names == TABLE.schema.names


@pytest.mark.parametrize("name", NAMES)
def test_a_failure_leaves_the_old_file(tmp_path, name):
    def interrupted():
        yield pa.table({"v": range(100_000)})
        raise KeyboardInterrupt

    (tmp_path / name).write_text("old")
    with pytest.raises(KeyboardInterrupt):
        files.write(interrupted(), tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(
    ("result", "name", "message"),
    [
        (TABLE, "a.xlsx", "tells no format"),
        (TABLE, "nowhere/a.csv", "cannot be written"),
        (COUNTS, "a.csv", "Run it first"),
        ([], "a.csv", "nothing to write"),
        ([TABLE, TABLE.select(["int"])], "a.csv", "different columns"),
        (pa.table({"b": [b"\xff"]}), "a.csv", "Use Parquet"),
    ],
)
def test_a_refusal_says_why_and_leaves_nothing(tmp_path, result, name, message):
    with pytest.raises(tp.TemporalError, match=message):
        files.write(result, tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl"])
@pytest.mark.parametrize(
    ("zone", "instant", "text"),
    [
        ("Europe/Berlin", "2023-05-31T22:00Z", "2023-06-01T00:00:00+02:00"),
        ("Europe/Berlin", "2023-10-29T01:30:00.25Z", "2023-10-29T02:30:00.250000+01:00"),
        ("Europe/Berlin", "2050-05-31T22:00Z", "2050-06-01T00:00:00+02:00"),
        ("Europe/Berlin", "1889-12-31T23:06:32Z", "1890-01-01T00:00:32+00:54"),
        ("Africa/Monrovia", "1971-01-01T00:44:30Z", "1971-01-01T00:00:30-00:44"),
        ("Europe/London", "2023-01-01T00:00Z", "2023-01-01T00:00:00+00:00"),
        ("-03:30", "2023-01-01T00:00Z", "2022-12-31T20:30:00-03:30"),
        ("UTC", "2023-01-01T00:00Z", "2023-01-01T00:00:00Z"),
    ],
)
def test_times_are_written_in_their_zone_and_read_back(tmp_path, name, zone, instant, text):
    times = pa.array([None, datetime.fromisoformat(instant), None], pa.timestamp("us", zone))[1:]
    files.write(pa.table({"t": times, "v": [1, 2]}), tmp_path / name)
    assert text in (tmp_path / name).read_text()
    assert pa.table(files.read(tmp_path / name))["t"].to_pylist() == [datetime.fromisoformat(instant), None]


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_nested_times_have_their_offset(tmp_path, unit):
    files.write(
        pa.table({"l": pa.array([[0], None], pa.list_(pa.timestamp(unit, "Asia/Kolkata")))}), tmp_path / "a.jsonl"
    )
    assert (tmp_path / "a.jsonl").read_text() == '{"l":["1970-01-01T05:30:00+05:30"]}\n{"l":null}\n'


@pytest.mark.parametrize("name", ["a.csv", "a.tsv"])
def test_formulas_are_marked_as_text_unless_that_is_turned_off(tmp_path, name):
    texts = ["=1+1", "'=1+1", "''@a", "\uff1d1", "'tis", "a=b"]
    files.write(pa.table({"=k": texts}), tmp_path / name)
    assert (tmp_path / name).read_text().split() == ["'=k", "'=1+1", "''=1+1", "'''@a", "'\uff1d1", "'tis", "a=b"]
    files.write(pa.table({"=k": texts}), tmp_path / name, escape_formulas=False)
    assert (tmp_path / name).read_text().split() == ["=k", *texts]


@pytest.mark.parametrize(("is_old", "start"), [(False, "1970-01-01T01:00:00+01:00"), (True, "1970-01-01T00:00:00Z")])
def test_a_sink_spells_times_as_its_file_began_to(tmp_path, is_old, start):
    query = tp.points("p", time="t", timezone="Europe/Berlin")
    staged = Staged({"offset": 0}, b"_start,_end,t,k\n") if is_old else None
    for _ in range(2):
        sink = FileSink(tmp_path / "a.csv")
        sink.open(staged, "final")
        changes = next(tp.run(query, [{"t": "1970-01-01 01:00", "k": "=1"}]))
        sink.publish(staged := sink.stage(changes.table))
    rows = [line.split(",") for line in (tmp_path / "a.csv").read_text().splitlines()[1:]]
    assert [(row[0], row[-1]) for row in rows] == [(start, "'=1")] * 2
