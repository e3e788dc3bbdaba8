"""Runs a runner in one child process after another, and kills each at a seeded point.

Children are forked from a process whose kernels are loaded, so that each starts in milliseconds.
"""

import json
import os
import random
import signal
import sys
import warnings
from pathlib import Path

from adapters.runner import FileSink, GrowingFile, Runner
from tests.adapters.runner.support import TOTALS


def run(folder, emit, until="end"):
    feed = GrowingFile(folder.parent / "in.jsonl", batch_size=20)
    Runner(TOTALS, feed, FileSink(folder / "out.jsonl"), folder, emit=emit, every=0).run(until)


def run_until_signal(folder, emit, point, number):
    """The signal comes before one of the lines that the adapters run. Returns the exit code, and the function."""
    if not (child := os.fork()):
        lines = iter(range(point, -1, -1))

        def on_line(frame, event, argument):
            if event == "line" and next(lines, None) == 0:
                (folder.parent / "place").write_text(frame.f_code.co_qualname)
                os.kill(os.getpid(), number)
            return on_line

        watched = ("running.py", "pipeline.py", "checkpoints.py", "replacing.py", "file_sinks.py", "appender.py")
        sys.settrace(lambda frame, *_: on_line if frame.f_code.co_filename.endswith(watched) else None)
        try:
            run(folder, emit, "stopped")
        except BaseException:
            sys.excepthook(*sys.exc_info())
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), (folder.parent / "place").read_text()


def main(root, emit):
    warnings.simplefilter("ignore")
    run(root / "whole", emit)
    rng, folder, report = random.Random(emit), root / "killed", []
    for number in [signal.SIGKILL] * 50 + [signal.SIGTERM, signal.SIGINT] * 3:
        code, place = run_until_signal(folder, emit, rng.randrange(150, 1200), number)
        output = folder / "out.jsonl"
        report.append(
            {"signal": number, "code": code, "place": place, "output": output.exists() and output.read_text()}
        )
    run(folder, emit)
    (root / "report.json").write_text(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
