"""Partial results of the numeric built-ins, one row of a table for each slot."""

import decimal
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.casts import exact_cast
from temporal.model.columns import float_code
from temporal.model.compiled import Floats, Ints, IntTable, MutableFloatTable, MutableIntTable, grown, helper, kernel
from temporal.model.errors import DataError
from temporal.operators.aggregates.programs import Fold
from temporal.operators.aggregates.running_sums import sweep_counts, sweep_floats
from temporal.operators.base import Saved
from temporal.operators.failures import fail
from temporal.operators.user_code import ErrorLocator


class Partials:
    """The partial results of one aggregate, or of several that can be read from the same ones."""

    def reserve(self, slots: int) -> None:
        raise NotImplementedError

    def clear(self, slots: Ints) -> None:
        """Makes these slots stand for no events."""
        raise NotImplementedError

    def release(self, slots: Ints) -> None:
        """These slots will not be read until they are cleared, so what only they refer to is garbage."""

    def add(self, slots: Ints, events: Batch, place: ErrorLocator) -> None:
        """Folds each event into its slot."""
        raise NotImplementedError

    def add_counted(self, slots: Ints, events: Batch, place: ErrorLocator, distinct: Ints, sizes: Ints) -> None:
        """As `add`, where the caller knows the distinct slots, and how many of the events each gets."""
        self.add(slots, events, place)

    def run(self, steps: IntTable, place: ErrorLocator) -> None:
        """For each `(target, left, right)` in turn, puts the combination of two slots into a third.

        For aggregates that are invertible, a step `(target, left, ~right)` takes the one out of the other instead.
        """
        raise NotImplementedError

    def condense(self, slots: Ints) -> None:
        """For distinct slots that go on taking in others: lets go of the parts that they were combined from."""

    def fold(self, fold: Fold, place: ErrorLocator) -> Ints:
        """Combines each window's slots, and returns the slots that hold the outcomes."""
        program = fold.program
        self.reserve(program.slots)
        self.run(program.steps, lambda slot: place(program.window_fed_by(slot)))
        return program.results

    def result(self, function: str, slots: Ints, place: ErrorLocator) -> pa.Array:
        raise NotImplementedError

    def collect_garbage(self, live_slots: int) -> None:
        """Frees what only the slots from `live_slots` on refer to."""

    @property
    def nbytes(self) -> int:
        raise NotImplementedError

    def save(self, slots: Ints) -> Saved:
        raise NotImplementedError

    def load(self, slots: Ints, saved: Saved) -> None:
        """Into slots that are clear."""
        raise NotImplementedError


class TablePartials(Partials):
    """Field 0 counts the values that are not null."""

    empty: ClassVar[dict[str, Any]]
    """Each field's name, and its value for no events."""

    def __init__(self, column: str | None, kind: pa.DataType) -> None:
        self._column, self._kind = column, kind
        self._nothing = np.array(list(self.empty.values()))
        self._table = np.empty((0, len(self._nothing)), self._nothing.dtype)

    def reserve(self, slots: int) -> None:
        if slots > len(self._table):  # with some to spare, or a step with a little more scratch would double it again
            self._table = grown(self._table, slots + slots // 4, 0)

    def clear(self, slots: Ints) -> None:
        _fill(self._table.view(np.int64), slots, self._nothing.view(np.int64))

    def add(self, slots: Ints, events: Batch, place: ErrorLocator) -> None:
        values = events.payload[self._column] if self._column else None
        if values is not None and values.null_count:
            slots, values = slots[columns.validity(values)], values.drop_null()
        if len(slots):
            self._add(slots, values)

    def _add(self, slots: Ints, values: pa.Array) -> None:
        raise NotImplementedError

    def _fields(self, slots: Ints) -> list[Any]:
        """An array of its own for each field, since a result keeps the one that it is read from alive."""
        words = self._table.view(np.int64)
        return [columns.gather_field(words, field, slots).view(self._table.dtype) for field in range(len(self.empty))]

    @property
    def nbytes(self) -> int:
        return self._table.nbytes

    def save(self, slots: Ints) -> Saved:
        fields = self._fields(slots)
        return {"fields": pa.table(dict(zip(self.empty, fields, strict=True)))}

    def load(self, slots: Ints, saved: Saved) -> None:
        fields = {name: np.asarray(saved["fields"][name]) for name in saved["fields"].column_names}
        if fields.keys() != self.empty.keys():  # sums, of a column that has another type now
            has_values = fields["count"] > 0
            if has_values.any():
                self._add(slots[has_values], exact_cast(_totals(fields).filter(has_values), self._kind))
            self._table[slots, 0] = fields["count"]
            return
        for field, name in enumerate(self.empty):
            self._table[slots, field] = fields[name]


class Counts(TablePartials):
    empty = {"count": 0}

    def _add(self, slots: Ints, values: pa.Array) -> None:
        _count(self._table, slots)

    def add_counted(self, slots: Ints, events: Batch, place: ErrorLocator, distinct: Ints, sizes: Ints) -> None:
        if self._column and events.payload[self._column].null_count:
            self.add(slots, events, place)
        else:
            self._table[:, 0][distinct] += sizes

    def run(self, steps: IntTable, place: ErrorLocator) -> None:
        _combine_counts(self._table, steps)

    def fold(self, fold: Fold, place: ErrorLocator) -> Ints:
        self.reserve(fold.scratch + fold.windows + 1)
        sweep_counts(self._table, fold.slots, fold.first, fold.stop, fold.windows, fold.scratch)
        return np.arange(fold.scratch, fold.scratch + fold.windows)

    def result(self, function: str, slots: Ints, place: ErrorLocator) -> pa.Array:
        return columns.from_numpy(columns.gather_field(self._table, 0, slots), pa.int64())


class FloatSums(TablePartials):
    empty = {"count": 0.0, "sum": 0.0}

    def _add(self, slots: Ints, values: pa.Array) -> None:
        _sum_floats(self._table, slots, as_floats(values))

    def run(self, steps: IntTable, place: ErrorLocator) -> None:
        _combine_floats(self._table, steps)

    def fold(self, fold: Fold, place: ErrorLocator) -> Ints:
        self.reserve(fold.scratch + fold.windows)
        if not sweep_floats(self._table, fold.slots, fold.first, fold.stop, fold.windows, fold.scratch):
            return super().fold(fold, place)
        return np.arange(fold.scratch, fold.scratch + fold.windows)

    def result(self, function: str, slots: Ints, place: ErrorLocator) -> pa.Array:
        values, is_whole = _read_sums(self._table, slots, function == "mean")
        return columns.from_numpy(values, pa.float64(), None if is_whole else self._table[slots, 0] > 0)


class ExactSums(TablePartials):
    """Sums of integers or durations in 128 bits, so that only a window's own total can overflow."""

    empty = {"count": 0, "low": 0, "high": 0}

    def _add(self, slots: Ints, values: pa.Array) -> None:
        if pa.types.is_uint64(values.type):
            _sum_wide(self._table, 1, slots, columns.raw_values(values, np.int64), False)
        else:
            _sum_wide(self._table, 1, slots, columns.order_codes(values), True)

    def run(self, steps: IntTable, place: ErrorLocator) -> None:
        _combine_wide(self._table, steps)

    def result(self, function: str, slots: Ints, place: ErrorLocator) -> pa.Array:
        count, low, high = self._fields(slots)
        carried = high - (low >> 63)  # the multiples of 2**64 that `low`, read as signed, leaves out
        kind = self._kind if pa.types.is_duration(self._kind) else None
        if function == "mean":
            mean = (low + carried * 2.0**64) / np.maximum(count, 1)
            if kind:
                return columns.from_numpy(np.rint(mean).astype(np.int64), kind, count > 0)
            return columns.from_numpy(mean, pa.float64(), count > 0)
        for row in carried.nonzero()[0].tolist():
            fail(_overflow(place(row), "a 64-bit integer", int(low[row]) + (int(carried[row]) << 64)))
            count[row] = 0
        return columns.from_numpy(low, kind or pa.int64(), count > 0)


class DecimalSums(ExactSums):
    """The two words of a decimal are summed apart, and joined for each result."""

    empty = {"count": 0, "low": 0, "high": 0, "upper_low": 0, "upper_high": 0}

    def _add(self, slots: Ints, values: pa.Array) -> None:
        words = columns.raw_values(values.cast(pa.decimal128(38, self._kind.scale)), np.int64, width=2)
        _sum_wide(self._table, 1, slots, words[::2].copy(), False)
        _sum_wide(self._table, 3, slots, words[1::2].copy(), True)

    def result(self, function: str, slots: Ints, place: ErrorLocator) -> pa.Array:
        sums: list[decimal.Decimal | None] = []
        for count, low, high, upper_low, upper_high in self._table[slots].tolist():
            total = low % 2**64 + ((high + upper_low % 2**64 + (upper_high << 64)) << 64)
            exact, fits = decimal.Decimal(f"{total}e{-self._kind.scale}"), abs(total) < 10**38
            if not fits:
                fail(_overflow(place(len(sums)), "38 decimal digits", exact))
            sums.append(exact if count and fits else None)
        return pa.array(sums, pa.decimal128(38, self._kind.scale))


class Maxima(TablePartials):
    empty = {"count": 0, "code": -(2**63)}
    _flip: ClassVar[int] = 0

    def _add(self, slots: Ints, values: pa.Array) -> None:
        if values.type == pa.float64():
            _maximise_floats(self._table, slots, columns.raw_values(values, np.int64), self._flip)
        else:
            _maximise(self._table, slots, columns.order_codes(values), self._flip)

    def run(self, steps: IntTable, place: ErrorLocator) -> None:
        _combine_maxima(self._table, steps)

    def result(self, function: str, slots: Ints, place: ErrorLocator) -> pa.Array:
        codes, is_whole = _read_maxima(self._table, slots, self._flip)
        return columns.from_order_codes(codes, self._kind, None if is_whole else self._table[slots, 0] > 0)

    def save(self, slots: Ints) -> Saved:
        return {"fields": pa.table({"value": self.result("", slots, str)})}

    def load(self, slots: Ints, saved: Saved) -> None:
        if "fields" in saved:  # else the column was blank, and so had no order codes
            values = exact_cast(saved["fields"]["value"].combine_chunks(), self._kind)
            self._add(slots[columns.validity(values)], values.drop_null())


class Minima(Maxima):
    _flip = -1  # inverting every bit reverses the order


class Moments(TablePartials):
    """Welford's and Chan's updates, which a large mean does not ruin as it would a sum of squares."""

    empty = {"count": 0.0, "mean": 0.0, "squared_deviations": 0.0}

    def _add(self, slots: Ints, values: pa.Array) -> None:
        _add_moments(self._table, slots, as_floats(values))

    def run(self, steps: IntTable, place: ErrorLocator) -> None:
        _combine_moments(self._table, steps)

    def result(self, function: str, slots: Ints, place: ErrorLocator) -> pa.Array:
        count, _, deviations = self._fields(slots)
        variance = deviations / np.maximum(count - 1, 1)
        return columns.from_numpy(variance if function == "variance" else np.sqrt(variance), pa.float64(), count > 1)


def as_floats(values: pa.Array) -> Floats:
    floats = values if values.type == pa.float64() else pc.cast(values, pa.float64(), safe=False)
    return columns.raw_values(floats, np.float64)


def _totals(fields: dict[str, Any]) -> pa.Array:
    """The sums in the saved fields of `FloatSums` or `ExactSums`."""
    if "upper_low" in fields or ("low" in fields and (fields["high"] != fields["low"] >> 63).any()):
        raise DataError("a sum so far would be rounded")
    return pa.array(fields["sum" if "sum" in fields else "low"])


def _overflow(place: str, room: str, total: object) -> DataError:
    return DataError(f"A sum overflows {room} {place}: it is {total}. Cast the values to float if they may be rounded.")


@helper
def _step(steps: IntTable, row: int) -> tuple[np.uint64, np.uint64, np.uint64]:
    """Unsigned, which spares each use the check for a negative index."""
    return np.uint64(steps[row, 0]), np.uint64(steps[row, 1]), np.uint64(steps[row, 2])


@kernel
def _fill(table: MutableIntTable, slots: Ints, fields: Ints) -> None:
    for slot in slots:
        for field in range(len(fields)):
            table[np.uint64(slot), field] = fields[field]


@kernel
def _count(table: MutableIntTable, slots: Ints) -> None:
    for slot in slots:
        table[np.uint64(slot), 0] += 1


@kernel
def _combine_counts(table: MutableIntTable, steps: IntTable) -> None:
    for row in range(len(steps)):
        (target, left, right), sign = _step(steps, row), steps[row, 2] >> 63 | 1
        table[target, 0] = table[left, 0] + sign * table[right if sign > 0 else ~right, 0]


@kernel
def _sum_floats(table: MutableFloatTable, slots: Ints, values: Floats) -> None:
    for row in range(len(slots)):
        slot = np.uint64(slots[row])
        table[slot, 0] += 1
        table[slot, 1] += values[row]


@kernel
def _combine_floats(table: MutableFloatTable, steps: IntTable) -> None:
    for row in range(len(steps)):
        target, left, right = _step(steps, row)
        table[target, 0], table[target, 1] = (table[left, 0] + table[right, 0], table[left, 1] + table[right, 1])


@kernel
def _read_sums(table: MutableFloatTable, slots: Ints, as_means: bool) -> tuple[Floats, bool]:
    """Also tells whether every slot has a value."""
    values, is_whole = np.empty(len(slots)), True
    for row in range(len(slots)):
        count, total = table[slots[row], 0], table[slots[row], 1]
        values[row], is_whole = total / max(count, 1.0) if as_means else total, is_whole & (count > 0)
    return values, is_whole


@kernel
def _sum_wide(table: MutableIntTable, field: int, slots: Ints, values: Ints, signed: bool) -> None:
    for row in range(len(slots)):
        slot, value = np.uint64(slots[row]), np.uint64(values[row])
        low = np.uint64(table[slot, field]) + value
        table[slot, 0] += 1
        table[slot, field] = low
        table[slot, field + 1] += np.int64(low < value) - np.int64(signed and values[row] < 0)


@kernel
def _combine_wide(table: MutableIntTable, steps: IntTable) -> None:
    for row in range(len(steps)):
        target, left, right = _step(steps, row)
        table[target, 0] = table[left, 0] + table[right, 0]
        for field in range(1, table.shape[1], 2):
            low = np.uint64(table[left, field]) + np.uint64(table[right, field])
            carry = np.int64(low < np.uint64(table[right, field]))
            table[target, field + 1] = table[left, field + 1] + table[right, field + 1] + carry
            table[target, field] = low


@kernel
def _maximise(table: MutableIntTable, slots: Ints, codes: Ints, flip: int) -> None:
    for row in range(len(slots)):
        slot = np.uint64(slots[row])
        table[slot, 0] += 1
        table[slot, 1] = max(table[slot, 1], codes[row] ^ flip)


@kernel
def _maximise_floats(table: MutableIntTable, slots: Ints, bits: Ints, flip: int) -> None:
    for row in range(len(slots)):
        slot = np.uint64(slots[row])
        table[slot, 0] += 1
        table[slot, 1] = max(table[slot, 1], float_code(bits[row]) ^ flip)


@kernel
def _combine_maxima(table: MutableIntTable, steps: IntTable) -> None:
    for row in range(len(steps)):
        target, left, right = _step(steps, row)
        table[target, 0], table[target, 1] = (table[left, 0] + table[right, 0], max(table[left, 1], table[right, 1]))


@kernel
def _read_maxima(table: IntTable, slots: Ints, flip: int) -> tuple[Ints, bool]:
    """Also tells whether every slot has a value."""
    codes, is_whole = np.empty_like(slots), True
    for row in range(len(slots)):
        codes[row], is_whole = table[slots[row], 1] ^ flip, is_whole & (table[slots[row], 0] > 0)
    return codes, is_whole


@kernel
def _add_moments(table: MutableFloatTable, slots: Ints, values: Floats) -> None:
    for row in range(len(slots)):
        slot = np.uint64(slots[row])
        deviation = values[row] - table[slot, 1]
        table[slot, 0] += 1
        table[slot, 1] += deviation / table[slot, 0]
        table[slot, 2] += deviation * (values[row] - table[slot, 1])


@kernel
def _combine_moments(table: MutableFloatTable, steps: IntTable) -> None:
    for row in range(len(steps)):
        target, left, right = _step(steps, row)
        count, gap = table[left, 0] + table[right, 0], table[right, 1] - table[left, 1]
        share = table[right, 0] / max(count, 1.0)
        deviations = table[left, 2] + table[right, 2] + gap * (share * table[left, 0]) * gap
        table[target, 0], table[target, 1], table[target, 2] = count, table[left, 1] + gap * share, deviations
