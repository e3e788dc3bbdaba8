"""Parking is for thousands of overlapping events. Here it is made to take the first few."""

import pytest

from temporal.operators.windows import slicing
from temporal.operators.windows.slices.long_intervals import LongIntervals
from tests.properties.harness import assert_matches_oracle

AGGREGATES = 'n=agg.count(), s=agg.sum("x"), hi=agg.max("v"), f=agg.first("v")'


@pytest.mark.parametrize("window", ["tp.Snapshot()", "tp.Hopping(12, 1)", "tp.Hopping(7, 3)", "tp.Tumbling(2)"])
def test_parked_slices_change_no_result(window, monkeypatch):
    parked, park = [], LongIntervals.park
    monkeypatch.setattr(slicing, "PARK_FROM", 1)
    monkeypatch.setattr(slicing, "PARK_FOR_STEPS", 0)
    monkeypatch.setattr(LongIntervals, "park", lambda *arguments: parked.append(park(*arguments)))
    assert_matches_oracle(f"a.window({window}).aggregate({AGGREGATES})", examples=60)
    assert parked
