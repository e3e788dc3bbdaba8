import re
import subprocess
import sys
from pathlib import Path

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
