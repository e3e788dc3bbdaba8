import contextlib
import sqlite3

import pytest

from tests.adapters.cluster import ROOT, run_script


@pytest.mark.xdist_group("spark")
def test_november_on_spark_and_december_live_equal_one_evaluation(tmp_path):
    summary = run_script(ROOT / "samples" / "flights_backfill.py", "--months", "1", cwd=tmp_path)
    assert "rejected 0." in summary
    assert "results equal one evaluation" in summary
    with contextlib.closing(sqlite3.connect(tmp_path / "flights.db")) as database:
        (last,) = database.execute("SELECT max(_start) FROM settled").fetchone()
        (first,) = database.execute("SELECT min(_start) FROM live").fetchone()
    assert (last[:16], first[:16]) == ("2013-11-30 23:00", "2013-11-30 23:15")
