"""Remembers the states that a search has tried, so that it tries none twice and takes polynomial time.

A state is the place in the program and on the tape, and all that conditions know of the bound events. What was
learnt holds until a match consumes something or the window changes; then a new generation begins.
"""

from typing import NamedTuple

import numpy as np

from temporal.model.compiled import helper
from temporal.model.fingerprints import mix
from temporal.operators.patterns.tape import GENERATION, NO_ROW, REMEMBERED, Workspace


class State(NamedTuple):
    address: int
    row: int
    """The first row after those that are bound."""
    depth: int
    forbidden: int
    """The absences in force."""
    permuted: int
    """The items of permutations that are used."""
    empty: int
    """The loops whose current iteration has bound nothing."""
    resume: int
    """When an instruction is tried again: the row or the item to go on from."""


@helper
def identity(space: Workspace, state: State) -> int:
    # A match must begin at its opener, so having bound nothing is a state of its own.
    place = mix(2 * state.address + (state.depth == 0), state.row ^ state.resume << 32)
    if state.forbidden | state.permuted | state.empty:
        place = mix(mix(mix(place, state.forbidden), state.permuted), state.empty)
    for each in range(space.held.shape[1]):
        place = mix(place, space.held[state.depth, each])
    return place


@helper
def _slot(space: Workspace, key: int) -> np.uint64:
    memory, mask = space.memory, np.uint64(len(space.memory) - 1)
    at = np.uint64(key) & mask
    while memory[at, 1] >> 32 == space.status[GENERATION] and memory[at, 0] != key:
        at = (at + np.uint64(1)) & mask
    return at


@helper
def recall(space: Workspace, key: int) -> int:
    """The row that was noted under this key, or `NO_ROW`."""
    entry = space.memory[_slot(space, key), 1]
    return entry & 0xFFFFFFFF if entry >> 32 == space.status[GENERATION] else NO_ROW


@helper
def note(space: Workspace, key: int, row: int) -> bool:
    """Notes a row under a key, and returns whether the key is new."""
    at = _slot(space, key)
    is_new = bool(space.memory[at, 1] >> 32 != space.status[GENERATION])
    space.memory[at, 0], space.memory[at, 1] = key, space.status[GENERATION] << 32 | row
    space.status[REMEMBERED] += is_new
    return is_new


@helper
def forget_all(space: Workspace) -> None:
    space.status[GENERATION] += 1
    space.status[REMEMBERED] = 0


@helper
def is_crowded(space: Workspace) -> bool:
    return bool(2 * space.status[REMEMBERED] > len(space.memory))
