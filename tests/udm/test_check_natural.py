"""`check` on UDF classes, records and columns."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import strategies as st

import udm
from tests.properties import natural_modules as modules
from udm.testing import LawError, check


class Doubled(udm.UDO):
    def compute_result(self, frame: pd.DataFrame):
        return frame.assign(n=2 * frame["n"])


class Stretched(udm.TimeSensitiveUDO):
    vectorized = True

    def compute_result(self, events, window):
        return udm.Event(events.start, events.end + 1, events.payload)


def ends(frame: pd.DataFrame) -> modules.Ends:
    return modules.Ends(frame.min(axis=1), frame.max(axis=1))


class Numbered(udm.UDF):
    def setup(self):
        self.numbers = itertools.count()

    def __call__(self, value) -> int:
        return next(self.numbers)


class Centred(udm.UDF):
    vectorized = True

    def __call__(self, values):
        return values - np.mean(values)


class Editing(udm.UDO):
    def compute_result(self, frame: pd.DataFrame):
        frame["n"] += 1
        return frame


def halves(value) -> modules.Ends:
    return modules.Ends(value / 2, value)


ROWS = {"n": st.integers(0, 5)}


@pytest.mark.parametrize(
    ("module", "values", "params"),
    [
        (modules.Neighbours, None, {"reach": 1}),
        (modules.Halves, None, {}),
        (modules.exceeds, None, {"limit": 1}),
        (modules.Summarise, ROWS, {}),
        (modules.Tally, None, {}),
        (modules.RangeSoFar, None, {}),
        (Doubled, ROWS, {}),
        (Stretched, ROWS, {}),
        (ends, ROWS | {"m": st.integers(0, 5)}, {}),
    ],
)
def test_sound_modules_pass(module, values, params):
    check(module, values, params=params, examples=8)


@pytest.mark.parametrize(
    ("module", "values", "law"),
    [(Numbered, None, "deterministic"), (Centred, None, "rows"), (halves, None, "output"), (Editing, ROWS, "input")],
)
def test_a_broken_law_is_named(module, values, law):
    with pytest.raises(LawError) as caught:
        check(module, values, examples=20)
    assert caught.value.law == law
