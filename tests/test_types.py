import inspect
import re
import subprocess
import sys
from pathlib import Path

import pytest

import temporal as tp

PROGRAM = Path(__file__).with_name("typed_program.py")


def test_mypy_finds_each_planted_mistake_and_nothing_else():
    root = PROGRAM.parents[1]  # where the project's settings are, and the cache of its last check
    done = subprocess.run(
        [sys.executable, "-m", "mypy", PROGRAM], cwd=root, capture_output=True, text=True, check=False
    )
    found = {(Path(file).name, int(line)) for file, line in re.findall(r"(?m)^(.+):(\d+): error:", done.stdout)}
    lines = enumerate(PROGRAM.read_text().splitlines(), 1)
    assert found == {(PROGRAM.name, number) for number, line in lines if line.endswith("# wrong")}, (
        done.stdout + done.stderr
    )


@pytest.mark.parametrize("source", [tp.points, tp.intervals, tp.edges, tp.upserts, tp.changes])
def test_each_source_spells_out_the_same_options(source):
    parameters, shared = inspect.signature(source).parameters, inspect.signature(tp.points).parameters
    options = [each for each in shared.values() if each.kind is each.KEYWORD_ONLY]
    assert [parameters.get(each.name) for each in options] == options
