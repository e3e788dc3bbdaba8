import sys
from pathlib import Path

import pytest

from tests.adapters.cluster import run_script

pytestmark = pytest.mark.xdist_group("spark scripts")
SCRIPT = Path(__file__).with_name("script.py")


def test_a_scripts_own_modules_run_in_executors_that_were_told_of_no_python(tmp_path):
    assert run_script(SCRIPT, "local-cluster[2,1,1024]", cwd=tmp_path).split()[-1] == "True"


def test_whole_and_streaming_queries_run_over_spark_connect(tmp_path):
    assert run_script(SCRIPT, "connect", cwd=tmp_path, PYSPARK_PYTHON=sys.executable).split()[-1] == "True"
