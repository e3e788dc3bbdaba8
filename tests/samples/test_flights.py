"""The figures are those that DuckDB gives for the same question."""

from datetime import UTC, datetime

import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest

from tests.adapters.cluster import ROOT, run_script

SAMPLE = ROOT / "samples" / "flights.py"


def assert_the_year(folder, summary):
    year = pq.read_table(folder / "flights_in_the_air.parquet")
    assert year.num_rows == 96_704
    assert pc.sum(year["flights"]).as_py() == 4_584_352
    assert pc.sum(year["median_delay"]).as_py() == 1_142_280.5
    peak = year.sort_by([("flights", "descending"), ("_start", "ascending")]).slice(0, 1).to_pylist()[0]
    assert (peak["flights"], peak["origin"]) == (105, "JFK")
    assert peak["_start"] == datetime(2013, 4, 1, 22, 30, tzinfo=UTC)
    for figure in ("327,346", "96,704", "4,584,352", "1,142,280.5", "105 flights, JFK, 2013-04-01 22:30 UTC"):
        assert figure in summary
    assert "retract" in summary


def leave_an_earlier_run(folder):
    (folder / "flights_in_the_air.parquet").mkdir(parents=True)
    (folder / "flights_in_the_air.parquet" / "part-9.parquet").write_text("stale")
    (folder / "notes.txt").write_text("mine")


@pytest.mark.xdist_group("spark")
def test_the_year_on_spark_equals_the_live_week(tmp_path):
    leave_an_earlier_run(tmp_path / "out")
    summary = run_script(SAMPLE, "--output", "out", cwd=tmp_path)
    assert_the_year(tmp_path / "out", summary)
    assert "all 1,828 live results equal Spark's" in summary
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine"


def test_without_java_it_says_so_and_runs_in_process(tmp_path):
    leave_an_earlier_run(tmp_path / "spanwise-output")
    summary = run_script(SAMPLE, cwd=tmp_path, JAVA_HOME="", PATH=str(tmp_path))
    assert_the_year(tmp_path / "spanwise-output", summary)
    assert "Spark needs Java" in summary
    assert "all 1,828 live results equal the year's" in summary
