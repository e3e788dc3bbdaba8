from pathlib import Path

import pytest

from tests.adapters.cluster import run_script


@pytest.mark.xdist_group("spark")
def test_modules_from_main_run_in_executors_that_were_told_of_no_python(tmp_path):
    assert run_script(Path(__file__).with_name("spark_script.py"), cwd=tmp_path).split()[-1] == "True"
