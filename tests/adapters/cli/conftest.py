import sys

import pytest
from typer.testing import CliRunner

from adapters.cli.commands import app

QUERY = """
import temporal as tp
from temporal import agg

print("loaded")
sales = tp.points("sales", time="t", lateness=5)
totals = sales.group_by("k").window(tp.Tumbling(10)).aggregate(total=agg.sum("v"))
"""
SALES = "t,k,v\n1,a,2\n12,a,4\n30,b,-1\n8,a,3\n"


@pytest.fixture
def spanwise(tmp_path, monkeypatch):
    """Runs the command in a folder that has `q.py` and `sales.csv`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "q.py").write_text(QUERY)
    (tmp_path / "sales.csv").write_text(SALES)
    return lambda line, **options: CliRunner().invoke(app, line.split(), catch_exceptions=False, **options)
