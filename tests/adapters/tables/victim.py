"""For each line of its input, runs a runner from Kafka in a child process, and answers with how that ended.

A line says where the child kills itself: in which function, in which call of it, and after how many of its lines.
Children are forked from a process whose kernels are loaded, and which has never started a client's threads.
"""

import itertools
import json
import os
import signal
import sys
import tempfile
import warnings
from pathlib import Path

import temporal as tp
from adapters import kafka
from adapters.delta import DeltaSink
from adapters.runner import GrowingFile, Runner
from adapters.sql import SqlSink
from temporal import agg
from tests.adapters.runner.support import append, clicks


def sessions(**options):
    """The partitions' rows come out of order, so sessions that were shown apart are often merged."""
    source = tp.points("clicks", time="t", lateness=5, **options)
    return source.group_by("user").window(tp.Session(2)).aggregate(n=agg.count(), total=agg.sum("v"))


def warm_up():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        append(folder / "in.jsonl", [row | {"part": row["t"] % 3} for row in clicks(200)])
        feed, sink = GrowingFile(folder / "in.jsonl", batch_size=7), SqlSink(f"sqlite:///{folder}/out.db", "results")
        for until in ("idle", "end"):
            Runner(sessions(progress_by="part"), feed, sink, folder / "state", emit="eager", every=0).run(until)


def run(until, checkpoint, servers, topic, kind, address):
    sink = {
        "delta": lambda: DeltaSink(address),
        "topic": lambda: kafka.TopicSink(servers, address),
    }.get(kind, lambda: SqlSink(address, "results"))()
    feed = kafka.Topic(servers, topic, timeout="3m")
    Runner(sessions(), feed, sink, checkpoint, emit="eager", every=0).run(until)


def die_in(function, call, line):
    """At the latest, as that call returns."""
    calls, lines = itertools.count(), itertools.count()

    def on_line(frame, event, argument):
        if event == "return" or next(lines) == line:
            os.kill(os.getpid(), signal.SIGKILL)
        return on_line

    sys.settrace(lambda frame, *_: on_line if frame.f_code.co_qualname == function and next(calls) == call else None)


def main(*places):
    warnings.simplefilter("ignore")
    warm_up()
    for point in map(json.loads, sys.stdin):
        if not (child := os.fork()):
            signal.alarm(240)  # a point that is never reached fails the test, and leaves nothing running
            try:
                if point:
                    die_in(*point)
                run("stopped" if point else "end", *places)
            except BaseException:
                sys.excepthook(*sys.exc_info())
                os._exit(1)
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
