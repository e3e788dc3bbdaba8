"""Keeps PERMUTE from trying its orders one by one.

Some order of the remaining items fits only if each of them can have an event of its own, which is a bipartite
matching. And once the rest of the pattern has failed from some row, no order that ends there need be tried.
"""

from temporal.model.compiled import Ints, helper
from temporal.operators.patterns.bitmaps import first_free
from temporal.operators.patterns.memory import State, identity, note, recall
from temporal.operators.patterns.program import (
    FIRST,
    NO_VARIABLE,
    PRUNES_BY_EXIT,
    PRUNES_BY_ITEMS,
    SECOND,
    THIRD,
    Bytecode,
)
from temporal.operators.patterns.tape import IS_OPEN, NO_ROW, STEPS, RowFlags, Tape, Workspace

_ROW, _PARENT, _QUEUE = range(3)
"""The rows of `Workspace.matching`, each with a place for every item."""


@helper
def item_bits(program: Bytecode, address: int) -> int:
    return int(((1 << program.code[address, FIRST]) - 1) << program.code[address, SECOND])


@helper
def _exit_key(program: Bytecode, space: Workspace, state: State, exit_row: int) -> int:
    leave = state.address + program.code[state.address, FIRST] + 1
    permuted = state.permuted & ~item_bits(program, state.address)
    return identity(space, State(leave, exit_row if program.is_strict else 0, state.depth, 0, permuted, 0, 0))


@helper
def note_failed_exit(program: Bytecode, space: Workspace, state: State) -> None:
    """Notes the earliest row from which the rest of the pattern failed. Under "skip", later rows fail too."""
    key = _exit_key(program, space, state, state.row)
    known = recall(space, key)
    note(space, key, state.row if known == NO_ROW else min(known, state.row))


@helper
def may_finish(program: Bytecode, tape: Tape, flags: RowFlags, space: Workspace, state: State, stop: int) -> bool:
    """False only if no order of the unused items leads to a match."""
    code, address, is_open = program.code, state.address, space.status[IS_OPEN]
    if not code[address, THIRD] & PRUNES_BY_ITEMS or (is_open and not program.is_strict) or not state.depth:
        return True
    unused, limit, to_come = (item_bits(program, address) & ~state.permuted) >> code[address, SECOND], stop, 0
    if program.is_strict:
        limit, to_come = _after_free_rows(tape, flags.consumed, state.row, stop, unused)
        if is_open and first_free(flags.doubtful, flags.consumed, state.row, limit) < limit:
            return True
        if to_come and not is_open:
            return False
    if code[address, THIRD] & PRUNES_BY_EXIT and not to_come:
        failed_from = recall(space, _exit_key(program, space, state, limit))
        if failed_from != NO_ROW:
            limit = min(limit, failed_from - 1)
            if limit < state.row:
                return False
    for item in range(code[address, FIRST]):
        space.matching[_ROW, item] = NO_ROW
    for item in range(code[address, FIRST]):
        if unused >> item & 1 and code[address + 1 + item, SECOND] != NO_VARIABLE:
            to_come -= not _augment(program, tape, flags.consumed, space, address, item, state.row, limit)
            if to_come < 0:
                return False
    return True


@helper
def _after_free_rows(tape: Tape, consumed: Ints, row: int, stop: int, items: int) -> tuple[int, int]:
    """The row after one for each item, and how many of those lie beyond the stop."""
    lacking = 0
    while items:
        row = first_free(tape.fits[-1], consumed, row, stop)
        lacking += row == stop
        row, items = min(row + 1, stop), items & (items - 1)
    return row, lacking


@helper
def _augment(
    program: Bytecode, tape: Tape, consumed: Ints, space: Workspace, address: int, item: int, first: int, stop: int
) -> bool:
    """Gives an item a row, moving others to different rows if it must."""
    matching, count = space.matching, program.code[address, FIRST]
    matching[_QUEUE, 0], seen, done, queued = item, 1 << item, 0, 1
    while done < queued:
        seeker = matching[_QUEUE, done]
        fits = tape.fits[program.code[address + 1 + seeker, SECOND]]
        row = first_free(fits, consumed, first, stop)
        while row < stop:
            owner = 0
            space.status[STEPS] += 1
            while owner < count and matching[_ROW, owner] != row:
                owner += 1
            if owner == count:
                while seeker != item:
                    matching[_ROW, seeker], row, seeker = row, matching[_ROW, seeker], matching[_PARENT, seeker]
                matching[_ROW, item] = row
                return True
            if not seen >> owner & 1:
                matching[_QUEUE, queued], matching[_PARENT, owner] = owner, seeker
                seen, queued = seen | 1 << owner, queued + 1
            row = first_free(fits, consumed, row + 1, stop)
        done += 1
    return False
