"""What a query does with a column decides how its text is read, whole and followed alike."""

import decimal
import json
from datetime import UTC, datetime

import openpyxl
import pyarrow as pa
import pytest

import temporal as tp
from adapters import files
from adapters.runner import Folder, GrowingFile, Runner
from temporal import agg, col

ROWS = tp.points("a", time="t", lateness=5)
WINDOW = ROWS.window(tp.Tumbling(100))
GREATEST = WINDOW.aggregate(x=agg.max("v"))
KEYS = ROWS.group_by("v").window(tp.Tumbling(100)).aggregate(n=agg.count()).select(x="v")

pytestmark = pytest.mark.filterwarnings("ignore:Source 'a' has")


def as_file(values, format):
    if format == "jsonl":
        return [json.dumps({"t": 1, "v": value}) + "\n" for value in values]
    return [f't,v\n1,"{values[0]}"\n', *(f'1,"{value}"\n' for value in values[1:])]


def whole(path, query, parts, **options):
    path.write_text("".join(parts))
    return tp.evaluate(query, files.read(path, **options))["x"].to_pylist()


def followed(path, query, parts, **options):
    """The results, and the places of the dead letters."""
    output = []
    for number in range(1, len(parts) + 1):
        path.write_text("".join(parts[:number]))
        runner = Runner(query, GrowingFile(path, **options), output.extend, path.parent / "state")
        runner.run("end" if number == len(parts) else "idle")
    letters = path.parent / "state" / "dead_letters.jsonl"
    places = [json.loads(line).get("place") for line in letters.read_text().splitlines()] if letters.exists() else []
    return [each.payload["x"] for each in output if isinstance(each, tp.Insert)], places


@pytest.mark.parametrize("format", ["csv", "jsonl"])
@pytest.mark.parametrize(
    ("query", "values", "expected"),
    [
        (GREATEST, ["9", "100", "25"], [100]),
        (GREATEST, ["", "+9", "-12", "010"], [10]),
        (GREATEST, ["0E-8", "9.5", "1.25E+01"], [12.5]),
        (GREATEST, ["3", "-41,20", "+65,00"], [65]),
        (GREATEST, ["pear", "apple"], ["pear"]),
        (ROWS.rename(v="w").window(tp.Tumbling(100)).aggregate(x=agg.min("w")), ["9", "100"], [9]),
        (WINDOW.aggregate(w=agg.last("v")).where(col("w") > 20).select(x="w"), ["9", "100"], [100]),
        (ROWS.select(x=col("v").fill_null(0) * 2), ["2", "N/A", "2.5"], [4, 0, 5]),
        (ROWS.where(col("v") == "1234").select(x="v"), ["01234", "1234"], ["1234"]),
        (KEYS, ["01234", "1234"], ["01234", "1234"]),
        (KEYS, ["1.10", "1.1"], ["1.10", "1.1"]),
        (KEYS, ["2024.1.5", "2024.2.1"], ["2024.1.5", "2024.2.1"]),
        (KEYS, ["NA", "US"], ["NA", "US"]),
    ],
)
def test_use_decides_between_numbers_and_text(tmp_path, format, query, values, expected):
    path, parts = tmp_path / f"a.{format}", as_file(values, format)
    assert whole(path, query, parts) == expected
    assert followed(path, query, parts) == (expected, [])


@pytest.mark.parametrize("stray", ["oops", "$5", "0x1F", "1e"])
@pytest.mark.parametrize("query", [GREATEST, WINDOW.aggregate(x=agg.sum("v")).select(x=col("x") - 9)])
def test_a_stray_word_is_an_error_in_a_file_and_a_dead_letter_in_a_feed(tmp_path, query, stray):
    path, parts = tmp_path / "a.csv", as_file(["9", stray, "100"], "csv")
    with pytest.raises(tp.DataError, match="line 3"):
        whole(path, query, parts)
    assert followed(path, query, parts) == ([100], [f"{path}, line 3"])


def test_numbers_after_a_first_word_are_not_ordered_as_text(tmp_path):
    _, places = followed(tmp_path / "a.csv", GREATEST, ["t,v\n1,oops\n", "1,9\n1,100\n1,25\n"])
    assert len(places) == 3


@pytest.mark.parametrize("key", ["01234", "+4917", "2024.1.5"])
def test_a_key_that_is_no_plain_integer_after_some_is_a_dead_letter(tmp_path, key):
    path = tmp_path / "a.csv"
    assert followed(path, KEYS, as_file(["1234", key, "4917"], "csv")) == ([1234, 4917], [f"{path}, line 3"])


@pytest.mark.parametrize(
    ("name", "parts"),
    [
        ("a.csv", ["t;v\n1;0,1\n", "2;12345678901234567,89\n"]),
        ("a.jsonl", ['{"t": 1, "V": 0.1}\n', '{"t": 2, "V": 12345678901234567.89}\n']),
        ("a.jsonl", ['{"t": 1, "v": "0.1"}\n', '{"t": 2, "v": 12345678901234567.89}\n']),
    ],
)
def test_a_declared_decimal_keeps_every_digit(tmp_path, name, parts):
    query = tp.points("a", time="t", lateness=0, schema={"t": int, "v": pa.decimal128(38, 18)}).select(x="v")
    expected = [decimal.Decimal("0.1"), decimal.Decimal("12345678901234567.89")]
    assert whole(tmp_path / name, query, parts) == expected
    assert followed(tmp_path / name, query, parts) == (expected, [])


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("Tue Jun  6 07:15:20 2023", {}),
        ("Tue Jun 6 09:15:20 CEST 2023", {}),
        ("[06/Jun/2023:09:15:20 +0200]", {}),
        ("Tue, 6 Jun 2023 00:15:20 -0700 (PDT)", {}),
        ("Tue, 06 Jun 2023 03:15:20 EDT", {}),
        ("2023-06-06 09:15:20+02", {}),
        ("2023-06-06 00:15:20.000 PDT", {}),
        ("157/2023 07h15m20", {"time_format": "%j/%Y %Hh%Mm%S"}),
    ],
)
def test_times_as_programs_write_them(tmp_path, text, options):
    query, parts = tp.points("a", time="t", timezone="UTC").select(x="_start"), [f't,v\n"{text}",1\n']
    expected = [datetime(2023, 6, 6, 7, 15, 20, tzinfo=UTC)]
    assert whole(tmp_path / "a.csv", query, parts, **options) == expected
    assert followed(tmp_path / "a.csv", query, parts, **options) == (expected, [])


def test_a_zone_with_several_meanings_is_that_of_the_source(tmp_path):
    parts = ["t,v\n2023-01-06 08:00:00 CST,1\n"]
    query = tp.points("a", time="t", timezone="Asia/Shanghai").select(x="_start")
    assert whole(tmp_path / "a.csv", query, parts) == [datetime(2023, 1, 6, tzinfo=UTC)]
    with pytest.raises(tp.DataError, match="CST"):
        whole(tmp_path / "a.csv", tp.points("a", time="t").select(x="_start"), parts)


def test_a_table_without_a_header_and_a_repeated_name(tmp_path):
    parts = ["AB,1,5.5\n", "CD,2,7\n"]
    assert whole(tmp_path / "a.csv", GREATEST, parts, names=["k", "t", "v"]) == [7]
    assert followed(tmp_path / "a.csv", GREATEST, parts, names=["k", "t", "v"]) == ([7], [])
    assert whole(tmp_path / "a.csv", ROWS.select(x="v (2)"), ["t,v,v\n1,2,3\n"]) == [3]
    with pytest.raises(tp.TemporalError, match=r"v \(\d\)"):
        whole(tmp_path / "a.csv", GREATEST, ["t,v,v\n1,2,3\n"])


@pytest.mark.parametrize(
    ("encoding", "names"),
    [
        ("cp1252", ["Genève"]),
        ("cp1252", ["Málaga", "Logroño", "£3"]),
        ("cp1250", ["Plzeň", "České Budějovice"]),
        ("cp1251", ["Уфа", "Самара"]),
        ("cp1253", ["Αθήνα", "Θεσσαλονίκη"]),
    ],
)
def test_code_pages(tmp_path, encoding, names):
    (tmp_path / "a.csv").write_bytes(("t,v\n" + "".join(f"1,{name}\n" for name in names * 5)).encode(encoding))
    assert tp.evaluate(KEYS, files.read(tmp_path / "a.csv"))["x"].to_pylist() == names


def test_items_of_a_list_are_rows_whatever_their_neighbours_hold(tmp_path):
    items = [{"t": 1, "v": 2, "code": 7}, {"t": 2, "v": "30", "code": {"a": [1]}}] * 20_000
    parts = [json.dumps({"items": []}) + "\n", json.dumps({"items": items}) + "\n"]
    assert whole(tmp_path / "a.jsonl", GREATEST, parts) == [30]
    assert followed(tmp_path / "a.jsonl", GREATEST, parts[1:]) == ([30], [])


def test_an_open_quote_does_not_hold_a_feed_up(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text('t,v\n1,"5 inch\n' + "".join(f"{time},a\n" for time in range(30)))
    summary = Runner(ROWS, GrowingFile(path), print, tmp_path / "state").run("idle")
    assert (summary.read, summary.rejected) == (31, 1)


def test_a_bad_record_in_an_arriving_file_costs_only_itself(tmp_path):
    (inbox := tmp_path / "inbox").mkdir()
    times = ["2024-03-31 01:00", "2024-03-31 02:30", "soon", "2024-03-31 03:00,1,2", '"2024', "2024-03-31 04:00"]
    (inbox / "a.csv").write_text("t,v\n" + "".join(f"{time},1\n" for time in times))
    query = tp.points("a", time="t", timezone="Europe/Berlin")
    summary = Runner(query, Folder(inbox), print, tmp_path / "state").run("end")
    assert (summary.read, summary.rejected, summary.written) == (6, 4, 2)


def test_a_field_that_comes_later_is_null_until_then(tmp_path):
    parts = ['{"t": 1, "note": "x"}\n', '{"t": 2, "V": 9}\n{"t": 3, "v": 100}\n']
    with pytest.warns(tp.TemporalWarning, match=r"lack the field\(s\) \['v'\]"):
        assert followed(tmp_path / "a.jsonl", ROWS.select(x="v"), parts) == ([None, 9, 100], [])


def test_a_sheet_without_a_header_whose_faulty_column_is_not_read(tmp_path):
    book = openpyxl.Workbook()
    for row in ([1, 5, "=B1*2"], [2, 7, "=B2*2"]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    assert tp.evaluate(GREATEST, files.read(tmp_path / "a.xlsx", names=["t", "v", "w"]))["x"].to_pylist() == [7]


def test_figures_say_what_their_columns_hold(tmp_path):
    query = ROWS.group_by("k").select("k", x=agg.sum(col("v").lag()).over())
    found = whole(tmp_path / "a.csv", query, ["t,k,v\n1,007,002\n2,007,003\n"])
    assert found == [None, 2]
