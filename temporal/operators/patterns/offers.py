"""Which event a variable is offered, and whether an absence allows it."""

from temporal.model.compiled import helper
from temporal.operators.patterns.bitmaps import first_free, has, lowest_bit
from temporal.operators.patterns.machine import ASK_PYTHON, TRUE, Formulas, call_python, decide, track
from temporal.operators.patterns.tape import CALLBACK, DEADLINE, STEPS, RowFlags, Tape, Workspace

ALLOWED, FORBIDDEN, IN_DOUBT = range(3)
_PYTHON_STEPS = 500
"""What a condition that Python decides counts for."""


@helper
def looks_back(formulas: Formulas, variable: int) -> bool:
    return bool(formulas.spans[variable, 0] < formulas.spans[variable, 1])


@helper
def first_fit(
    formulas: Formulas, tape: Tape, flags: RowFlags, space: Workspace, variable: int, depth: int, first: int, stop: int
) -> int:
    """The first row that is not consumed and satisfies the variable, or else `stop`."""
    fits = tape.fits[variable]
    row = first_free(fits, flags.consumed, first, stop)
    # Once the deadline has passed, the search ends before it uses the answer.
    while row < stop and looks_back(formulas, variable) and space.status[STEPS] <= space.status[DEADLINE]:
        track(formulas.trackers, tape.inputs, tape.known, space.held, depth, variable, row)
        verdict = decide(formulas, tape.inputs, tape.known, space.held, space.values, variable, depth + 1, row)
        space.status[STEPS] += _PYTHON_STEPS if verdict == ASK_PYTHON else 1
        if verdict == ASK_PYTHON:
            verdict = call_python(space.status[CALLBACK], variable, row, depth)
        if verdict == TRUE:
            break
        row = first_free(fits, flags.consumed, row + 1, stop)
    return row


@helper
def absence(
    formulas: Formulas, tape: Tape, flags: RowFlags, space: Workspace, absent: int, depth: int, first: int, stop: int
) -> int:
    """Whether the rows may be skipped, given a bit for each absent variable. A doubtful witness may yet vanish."""
    verdict = ALLOWED
    while absent:
        row = first - 1
        while row < stop:
            row = first_fit(formulas, tape, flags, space, lowest_bit(absent), depth, row + 1, stop)
            if row < stop:
                if not has(flags.doubtful, row):
                    return FORBIDDEN
                verdict = IN_DOUBT
        absent &= absent - 1
    return verdict
