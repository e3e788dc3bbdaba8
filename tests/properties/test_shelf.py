"""The shelf is for thousands of overlapping events. Here it is made to take the first few."""

import pytest

from temporal.operators.windows import slicers, slices
from tests.properties.harness import assert_matches_oracle

AGGREGATES = 'n=agg.count(), s=agg.sum("x"), hi=agg.max("v"), f=agg.first("v")'


@pytest.mark.parametrize("window", ["tp.Snapshot()", "tp.Hopping(12, 1)", "tp.Hopping(7, 3)", "tp.Tumbling(2)"])
def test_shelved_slices_change_no_result(window, monkeypatch):
    shelved = []
    put = slices.Shelf.put
    monkeypatch.setattr(slices, "SHELVE_FROM", 1)
    monkeypatch.setattr(slices, "SHELVE_FOR_STEPS", 0)
    monkeypatch.setattr(slices.Shelf, "put", lambda *arguments: shelved.append(put(*arguments)))
    assert_matches_oracle(f"a.window({window}).aggregate({AGGREGATES})", examples=40)
    assert shelved


@pytest.mark.parametrize("shelves", [False, True])
@pytest.mark.parametrize("window", ["tp.Tumbling(2)", "tp.Hopping(8, 1)", "tp.Hopping(5, 2, 1)", "tp.Hopping(1, 3)"])
def test_halved_slices_change_no_result(window, shelves, monkeypatch):
    monkeypatch.setattr(slicers, "HALVE_FROM", 2)
    if shelves:
        monkeypatch.setattr(slices, "SHELVE_FROM", 1)
        monkeypatch.setattr(slices, "SHELVE_FOR_STEPS", 0)
    query = f"a.group_by('k').window({window}).aggregate({AGGREGATES})"
    assert_matches_oracle(query, examples=50, kinds=("intervals",), emit="final", optimize=True)
