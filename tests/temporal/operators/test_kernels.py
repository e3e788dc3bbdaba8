"""Kernels whose arithmetic changes with the size of their input, against NumPy."""

import numpy as np
import pytest

from temporal.model.compiled import NO_INTS
from temporal.model.ordering import sort_order
from temporal.model.time import BEGINNING, INFINITY
from temporal.operators.windows.assigners.edges import refined


@pytest.mark.parametrize("length", [1, 3, 7, 1000, 2**20, 2**20 + 1, 268_435_455, 268_435_457, 2**31 - 2, 10**12])
@pytest.mark.parametrize("steps", [[0], [0, 1], [0, 1, 2, 3, 4, 5, 6, 7], [0, 1, 3], [0, 2, 3, 4]])
@pytest.mark.parametrize("overhang", [1, 3])
def test_each_time_is_counted_in_its_cell(length, steps, overhang):
    cells = np.array(steps) * length - 12345
    most = int(cells[-1]) + overhang * length - 1
    times = np.clip(np.concatenate([cells - 1, cells, cells + 1, [most]]), cells[0], most)
    times, cells = np.append(times, INFINITY), np.append(cells, INFINITY)
    keys, counts = np.arange(len(times)) % 3, np.zeros((4, 3 * len(cells)), np.int64)
    expected = keys * len(cells) + np.searchsorted(cells, times, "right") - 1
    assert refined(keys, times, cells, int(cells[0]), most, counts).tolist() == expected.tolist()
    assert counts.sum(axis=0).tolist() == np.bincount(expected, minlength=counts.shape[1]).tolist()


@pytest.mark.parametrize("count", [0, 1, 50, 140_000])
@pytest.mark.parametrize("spread", [1, 9, 70_000, INFINITY])
def test_rows_are_sorted_stably_by_group_and_time(count, spread):
    random = np.random.default_rng(count)
    groups, times = random.integers(0, 5, count), random.integers(max(-spread, BEGINNING), spread, count)
    times[::7] = INFINITY
    assert np.array_equal(sort_order(groups, times), np.lexsort((times, groups)))
    assert np.array_equal(sort_order(NO_INTS, times), times.argsort(kind="stable"))
    assert np.array_equal(sort_order(groups, np.sort(times)), groups.argsort(kind="stable"))
