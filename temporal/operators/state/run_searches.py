"""Searches of runs in place. Each takes a `RunView`'s times and a time for each of its keys."""

import numpy as np

from temporal.model.compiled import Ints, helper, kernel
from temporal.model.time import INFINITY

_NEAR = 4


@helper
def first_from(times: Ints, first: int, stop: int, time: int) -> int:
    while first < stop:
        middle = (first + stop) >> 1
        if times[middle] < time:
            first = middle + 1
        else:
            stop = middle
    return first


@helper
def gallop(times: Ints, first: int, stop: int, time: int) -> int:
    """As `first_from`, but quick where the answer is near `first`."""
    if first + _NEAR < stop and times[np.uint64(first + _NEAR)] >= time:
        passed = 0  # counting so few costs less than a branch that is mispredicted
        for ahead in range(_NEAR):
            passed += times[np.uint64(first + ahead)] < time
        return first + passed
    step = 1
    while first + step <= stop and times[np.uint64(first + step - 1)] < time:
        first, step = first + step, 2 * step
    return first_from(times, first, min(first + step - 1, stop), time)


@kernel
def first_start_reaching(start: Ints, end: Ints, head: Ints, tail: Ints, times: Ints) -> Ints:
    """The earliest start of a row that ends at or after the time, or `INFINITY`."""
    found = np.full(len(times), INFINITY)
    for group in range(len(times)):
        for at in range(head[group], tail[group]):
            if end[at] >= times[group]:
                found[group] = start[at]
                break
    return found


@kernel
def next_endpoint(start: Ints, end: Ints, head: Ints, tail: Ints, times: Ints) -> Ints:
    """The first start or end after the time, or `INFINITY`. A start at the time counts as a tick later."""
    found = np.full(len(times), INFINITY)
    for group in range(len(times)):
        time, best = times[group], INFINITY
        stop = first_from(start, head[group], tail[group], time)
        if stop < tail[group]:
            best = max(start[stop], time + 1)
        for at in range(head[group], stop):
            best = min(best, end[np.uint64(at)] if end[np.uint64(at)] > time else INFINITY)
        found[group] = best
    return found


@kernel
def last_endpoint(start: Ints, end: Ints, head: Ints, tail: Ints, times: Ints) -> Ints:
    """The last start or end at or before the time, if some row is alive then, else `INFINITY`."""
    found = np.full(len(times), INFINITY)
    for group in range(len(times)):
        time = min(times[group], INFINITY - 1)
        stop = first_from(start, head[group], tail[group], time + 1)
        best, alive = start[stop - 1] if stop > head[group] else time, False
        for at in range(head[group], stop):
            best = max(best, end[np.uint64(at)] if end[np.uint64(at)] <= time else best)
            alive |= end[np.uint64(at)] > time
        if alive:
            found[group] = best
    return found


@kernel
def distinct_starts_back(start: Ints, head: Ints, tail: Ints, times: Ints, count: int) -> Ints:
    """The `count`th distinct start before the time, or the earliest if there are fewer, or `INFINITY`."""
    found = np.full(len(times), INFINITY)
    for group in range(len(times)):
        at = first_from(start, head[group], tail[group], times[group])
        for _ in range(count):
            if at == head[group]:
                break
            found[group] = start[at - 1]
            at = first_from(start, head[group], at, found[group])
    return found


@kernel
def rows_between(start: Ints, head: Ints, tail: Ints, low: int, high: int) -> tuple[Ints, Ints, Ints]:
    """The first row that starts at or after each of two times, or the tail, and the latter's start, or `INFINITY`."""
    first, stop, following = np.empty_like(head), np.empty_like(head), np.empty_like(head)
    for group in range(len(head)):
        first[group] = first_from(start, head[group], tail[group], low)
        stop[group] = at = first_from(start, first[group], tail[group], high)
        following[group] = start[at] if at < tail[group] else INFINITY
    return first, stop, following


@kernel
def first_rows_from(values: Ints, head: Ints, tail: Ints, probes: Ints, group: Ints) -> Ints:
    """For each probe, its group's first row with at least that value, or the tail.

    Without `group`, there is a probe for each group.
    """
    found, at = np.empty_like(probes), 0
    for probe in range(len(probes)):
        own = group[probe] if len(group) else probe
        if len(group) and probe and own == group[probe - 1] and probes[probe] >= probes[probe - 1]:
            at = gallop(values, at, tail[own], probes[probe])
        else:
            at = first_from(values, head[own], tail[own], probes[probe])
        found[probe] = at
    return found
