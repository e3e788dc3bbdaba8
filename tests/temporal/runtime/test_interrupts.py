"""Ctrl-C at any line of a call leaves the engine as it was, or refusing further input."""

import itertools
import sys

import pyarrow as pa
import pytest

import temporal as tp
from tests.temporal.support import at, counted, rows

POINTS = tp.points("s", time="t", lateness=0)


def interrupted(call, engine, line):
    """Raises at that line of those that the runtime executes, and returns whether there were so many."""
    lines = itertools.count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        # Python drops what a generator raises while it is being collected.
        is_traced = "runtime" in frame.f_code.co_filename and frame.f_code.co_name != "<genexpr>"
        return trace if is_traced else None

    previous = sys.gettrace()
    sys.settrace(trace)
    try:
        call(engine)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(previous)
    return False


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("before", "call"),
    [
        ([], lambda engine: engine.push("s", at(3, 4))),
        ([1], lambda engine: engine.push("s", at(3))),
        ([1, 2], lambda engine: engine.push("s", pa.table({"t": [3, 4]}))),
        ([1, 2], lambda engine: engine.push("s", at(12))),
        ([1, 2], lambda engine: engine.push("s", at(12, 12))),
        ([1, 2], lambda engine: engine.advance("s", 12)),
        ([1, 2], lambda engine: engine.finish()),
    ],
    ids=["first", "held row", "held batch", "row that is due", "after held rows", "advance", "finish"],
)
def test_a_retry_never_counts_rows_twice(before, call):
    def outcome(line):
        engine = tp.Engine()
        query = engine.start(counted(POINTS))
        for time in before:
            engine.push("s", at(time))
        if was_interrupted := interrupted(call, engine, line):
            try:
                engine.stats()
                call(engine)
            except tp.TemporalError as error:
                return was_interrupted, "refused" if "interrupted" in str(error) else error
        engine.finish()
        return was_interrupted, rows(tp.history(query.read()))

    _, expected = outcome(-1)
    for line in itertools.count():
        was_interrupted, found = outcome(line)
        assert found in (expected, "refused"), line
        if not was_interrupted:
            break
    assert line > 10


def test_an_interrupt_while_the_data_is_read_leaves_the_engine_as_it_was():
    def feed():
        yield at(3)
        raise KeyboardInterrupt

    engine = tp.Engine()
    query = engine.start(counted(POINTS))
    for time in (1, 2):
        engine.push("s", at(time))
    with pytest.raises(KeyboardInterrupt):
        engine.push("s", feed())
    engine.finish()
    assert rows(tp.history(query.read())) == [(0, 10, 2)]
