"""Modules that take parameters and a set-up, or give records and columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

import udm


class Ends(NamedTuple):
    least: int
    most: int


@dataclass
class Summary:
    size: int
    ends: Ends | None


class Neighbours(udm.UDF):
    def __init__(self, reach):
        self.reach = reach

    def setup(self):
        self.offsets = -self.reach, self.reach

    def __call__(self, value) -> Ends:
        return Ends(None, None) if value is None else Ends(*(value % 100 + offset for offset in self.offsets))


class Halves(udm.UDF):
    output, vectorized = {"half": int, "odd": bool}, True

    def setup(self):
        self.divisor = 2

    def __call__(self, values):
        return {"half": values // self.divisor, "odd": values % self.divisor == 1}


def exceeds(value, *, limit):
    return None if value is None else value > limit


class Summarise(udm.IncrementalUDA):
    """Its `remove` finds a NaN only if that is the object that was added."""

    def create_state(self):
        return []

    def add(self, state, values):
        return state + values

    def remove(self, state, values):
        for value in values:
            state.remove(value)
        return state

    def compute_result(self, state) -> Summary:
        numbers = [row["n"] for row in state if row["n"] > 1]
        return Summary(len(state), Ends(min(numbers), max(numbers)) if numbers else None)


class Tally(udm.UDO):
    output, vectorized, commutative, reads = {"value": int, "times": int}, True, True, ("n",)

    def compute_result(self, columns):
        return dict(zip(self.output, np.unique(columns["n"], return_counts=True), strict=True))


class RangeSoFar(udm.Scan):
    output = Ends

    def create_state(self):
        return None

    def step(self, state, payload):
        seen = [payload["n"], *(state or ())]
        return (ends := Ends(min(seen), max(seen))), [ends]
