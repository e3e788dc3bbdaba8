import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "samples" / "module_library"


@pytest.fixture(scope="module")
def python_with_library(tmp_path_factory):
    folder = tmp_path_factory.mktemp("library")
    source = shutil.copytree(SAMPLE, folder / "source")
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check", "--quiet"]
    subprocess.run([sys.executable, "-m", "pip", "install", *offline, "--target", folder / "site", source], check=True)
    shutil.rmtree(source)

    def run(script):
        env = os.environ | {"PYTHONPATH": os.pathsep.join([str(folder / "site"), str(ROOT)])}
        done = subprocess.run([sys.executable, "-c", script], cwd=folder, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_a_query_uses_the_installed_library_by_name(python_with_library):
    script = (SAMPLE / "query.py").read_text()
    assert "sensor_modules" not in script
    assert python_with_library(script) == "trimmed_mean: 68.0 F, trimmed_mean@1.0: 77.0 F\n"


def test_the_library_is_loaded_on_demand_without_the_engine_and_keeps_its_laws(python_with_library):
    script = """
import sys, udm
assert "sensor_modules" not in sys.modules
for name in ["fahrenheit", "trimmed_mean@1.0", "trimmed_mean"]:
    udm.testing.check(name, examples=20)
    print(udm.default_repository.get(name).reference)
assert "temporal" not in sys.modules
"""
    assert python_with_library(script).split() == ["fahrenheit@1.0", "trimmed_mean@1.0", "trimmed_mean@2.0"]
