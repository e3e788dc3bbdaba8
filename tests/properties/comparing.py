"""Comparing multisets of events whose floats may differ by rounding."""

import math
from collections import defaultdict
from dataclasses import replace

from tests.oracle.events import rank
from tests.oracle.statistics import PRECISION


def assert_same(found, expected, what):
    missing = without_partner(expected, found)
    # With nothing missing and equal counts, nothing can be extra.
    extra = without_partner(found, expected) if missing or len(found) != len(expected) else []
    assert not missing + extra, f"{what}\n  missing: {_listed(missing)}\n  extra: {_listed(extra)}"


def assert_between(least, found, most, what):
    missing, extra = without_partner(least, found), without_partner(found, most)
    assert not missing + extra, f"{what}\n  missing: {_listed(missing)}\n  extra: {_listed(extra)}"


def before(time, events):
    """The part of a history that a CTI at `time` has fixed."""
    return [replace(event, end=min(event.end, time)) for event in events if event.start < time]


def without_partner(events, others):
    """What is left of `events` after pairing as many as possible with distinct, close `others`."""
    by_lifetime = defaultdict(list)
    for index, other in enumerate(others):
        by_lifetime[other.start, other.end].append(index)
    partners = {}

    # Closeness is not transitive, so an earlier pair may have to make way.
    def pair(event, tried):
        for index in sorted(by_lifetime[event.start, event.end], key=partners.__contains__):
            if index not in tried and is_close(event.payload, others[index].payload):
                tried.add(index)
                if index not in partners or pair(partners[index], tried):
                    partners[index] = event
                    return True
        return False

    return [event for event in events if not pair(event, set())]


def is_close(left, right):
    """Types and the order of columns count: 2 is not 2.0."""
    if isinstance(left, float) and isinstance(right, float):
        if not (math.isfinite(left) and math.isfinite(right)):
            return rank(left) == rank(right)
        tolerance = max(getattr(left, "tolerance", 0), getattr(right, "tolerance", 0))
        return math.isclose(left, right, rel_tol=PRECISION, abs_tol=tolerance)
    if type(left) is not type(right):
        return False
    if isinstance(left, dict):
        return list(left) == list(right) and all(map(is_close, left.values(), right.values()))
    if isinstance(left, list):
        return len(left) == len(right) and all(map(is_close, left, right))
    return left == right


def _listed(events):
    return "".join(f"\n    [{event.start}, {event.end}) {event.payload}" for event in events) or "nothing"
