"""Sorting by group and time, and event order."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import attrs
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.compiled import Bools, Ints, MutableInts, helper, kernel
from temporal.model.time import BEGINNING, INFINITY

SortKey: TypeAlias = tuple[pa.Array, bool]
"""A column, and whether it sorts descending."""


def sort_with_ties(groups: Ints, times: Ints, tie_breakers: Callable[[Ints], Iterable[SortKey]]) -> Ints:
    """`sort_order`, with ties settled by columns that are fetched for the tied rows alone."""
    order = sort_order(groups, times)
    places, runs = _ties(groups, times, order)
    if not len(places):
        return order
    rows = order[places]
    tied = np.arange(len(rows))  # of those rows, the ones that still tie, in their order so far
    for column, descending in tie_breakers(rows):
        for codes in _sort_codes(column):
            codes = ~codes[tied] if descending else codes[tied]
            within = sort_order(runs, codes)
            order[places] = rows[tied[within]]
            still, runs = _ties(runs, codes, within)
            if not len(still):
                return order
            places, tied = places[still], tied[within[still]]
    return order


@attrs.frozen
class EventOrder:
    """By start, then by `order_by` or the source's row number, then by the whole row, then by end."""

    sequence: tuple[str, ...]
    row: tuple[str, ...]

    @classmethod
    def of(cls, schema: pa.Schema, order_by: str | None) -> "EventOrder":
        columns.require_columns([order_by] if order_by else [], schema.names)
        inherited = tuple(name for name in columns.TIE_BREAKERS if name in schema.names)
        return cls((order_by,) if order_by else inherited, tuple(columns.visible(schema.names)))

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.sequence, *self.row)

    def sort(self, groups: Ints, events: Batch) -> Ints:
        return sort_with_ties(groups, events.start, lambda rows: self.tie_breakers(events.take(rows)))

    def tie_breakers(self, events: Batch, descending: bool = False) -> list[SortKey]:
        keys = [events.payload[name] for name in self.columns]
        return [(key, descending) for key in (*keys, pa.array(events.end))]


def run_starts(*sorted_columns: Ints) -> Bools:
    """Marks each row that differs from the row before it."""
    column, *others = sorted_columns
    first = np.empty(len(column), np.bool_)
    first[:1] = True
    np.not_equal(column[1:], column[:-1], first[1:])
    for column in others:
        first[1:] |= column[1:] != column[:-1]
    return first


def _sort_codes(column: pa.Array) -> Iterator[Ints]:
    """Integers that sort as the column does, the most significant first. Nulls come first and NaN last."""
    kind = column.type
    if column.null_count == len(column):
        return
    if column.null_count:
        yield columns.validity(column).astype(np.int64)
    if pa.types.is_struct(kind):
        for field in column.flatten():
            yield from _sort_codes(field)
    elif pa.types.is_nested(kind):
        # Arrow cannot sort lists. Only rows that tie on time come here.
        values = [_comparable(value) for value in column.to_pylist()]
        ranks = {value: rank for rank, value in enumerate(sorted(set(values)))}
        yield np.array([ranks[value] for value in values])
    elif columns.has_codes(kind):
        codes = columns.order_codes(column)
        yield np.where(columns.validity(column), codes, 0) if column.null_count else codes
    else:
        yield columns.raw_values(pc.rank(column, tiebreaker="dense"), np.int64)


def _comparable(value: Any) -> tuple[Any, ...]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return (1, tuple(map(_comparable, value)))
    return (0,) if value is None else (2,) if value != value else (1, value)


@helper
def _bit_length(value: np.uint64) -> int:
    bits = 0
    while bits < 64 and value >> np.uint64(bits):
        bits += 1
    return bits


@helper
def _finite_extent(values: Ints) -> tuple[int, int]:
    least, most = INFINITY, BEGINNING - 1
    for row in range(len(values)):
        least, most = min(least, values[row]), max(most, values[row] if values[row] != INFINITY else BEGINNING - 1)
    return least, most


@helper
def _is_sorted(values: Ints, order: Ints) -> bool:
    for place in range(1, len(values)):
        before, row = (order[place - 1], order[place]) if len(order) else (place - 1, place)
        if values[np.uint64(row)] < values[np.uint64(before)]:
            return False
    return True


@helper
def _distribute(digits: NDArray[np.uint16], places: MutableInts, order: Ints, into: MutableInts) -> None:
    """One stable counting sort. `places` has a zero for each digit value. An empty `order` is the rows as they lie."""
    for digit in digits:
        places[digit] += 1
    total = 0
    for value in range(len(places)):
        places[value], total = total, total + places[value]
    for place in range(len(digits)):
        row = order[place] if len(order) else place
        digit = digits[np.uint64(row)]
        at = places[digit]
        into[np.uint64(at)], places[digit] = row, at + 1


@kernel
def sort_order(groups: Ints, times: Ints) -> Ints:
    """The stable permutation that sorts rows by group, and then by time. Empty `groups` are all one.

    It is a radix sort. NumPy's own are several times slower for this, and much more so on some processors.
    """
    count, in_order = len(times), len(groups) > 0
    for row in range(1, len(groups)):
        if groups[row] < groups[row - 1] or (groups[row] == groups[row - 1] and times[row] < times[row - 1]):
            in_order = False
            break
    if in_order:
        return np.arange(count)
    order, digits = np.empty(0, np.int64), np.empty(count, np.uint16)  # which fit the cache where the values do not
    widest = min(max(_bit_length(np.uint64(count)) - 1, 4), 16)
    for values in (times, groups):
        if _is_sorted(values, order):
            continue
        least, most = _finite_extent(values)
        most += 1  # open ends sort as this, so that they cost no further digits
        bits = _bit_length(np.uint64(most) - np.uint64(least))
        passes = (bits + widest - 1) // widest
        width = (bits + passes - 1) // passes
        for shift in range(0, bits, width):
            by, mask, into = np.uint64(shift), np.uint64((1 << width) - 1), np.empty(count, np.int64)
            for row in range(count):
                digits[row] = (np.uint64(min(values[row], most)) - np.uint64(least)) >> by & mask
            _distribute(digits, np.zeros(1 << width, np.int64), order, into)
            order = into
    return order if len(order) else np.arange(count)


@kernel
def _ties(groups: Ints, times: Ints, order: Ints) -> tuple[Ints, Ints]:
    """The places in `order` whose row ties with a neighbour, and where each one's run of ties begins."""
    places, runs = np.empty(len(order), np.int64), np.empty(len(order), np.int64)
    count, run = 0, 0
    for place in range(1, len(order)):
        row, previous = order[place], order[place - 1]
        if times[row] != times[previous] or groups[row] != groups[previous]:
            run = place
            continue
        if run == place - 1:
            places[count], runs[count] = run, run
            count += 1
        places[count], runs[count] = place, run
        count += 1
    return places[:count], runs[:count]
