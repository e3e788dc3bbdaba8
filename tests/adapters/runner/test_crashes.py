import itertools
import json
import signal
import subprocess
import sys

import pytest

import temporal as tp
from adapters import files
from tests.adapters.cluster import ROOT
from tests.adapters.runner.support import TOTALS, append, clicks, lines, multiset


@pytest.mark.parametrize("emit", ["final", "speculative"])
def test_a_runner_that_is_killed_fifty_times_writes_what_an_uninterrupted_one_does(tmp_path, emit):
    for first in range(0, 5000, 250):
        append(tmp_path / "in.jsonl", [*clicks(250, first), {"t": 0}, "unreadable"])
    command = [sys.executable, "-m", "tests.adapters.runner.victim", tmp_path, emit]
    subprocess.run(command, cwd=ROOT, check=True, timeout=600)
    whole, killed, report = tmp_path / "whole", tmp_path / "killed", json.loads((tmp_path / "report.json").read_text())

    assert multiset(tp.history(files.read(killed / "out.jsonl"))) == multiset(tp.evaluate(TOTALS, clicks(5000)))
    for name in ("out.jsonl", "dead_letters.jsonl"):
        assert multiset(lines(killed / name)) == multiset(lines(whole / name))
    assert len(lines(killed / "dead_letters.jsonl")) == 40

    assert [each["code"] for each in report] == [-signal.SIGKILL] * 50 + [0] * 6
    assert {"replacing", "CheckpointFolder.save", "Appender.publish"} <= {each["place"] for each in report[:50]}
    seen = [each["output"] or "" for each in report] + [(killed / "out.jsonl").read_text()]
    assert all(later.startswith(earlier) for earlier, later in itertools.pairwise(seen)), "output was taken back"
    assert len(set(seen)) > 30
