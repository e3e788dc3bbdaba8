"""`ewm_mean`: each value moves the mean a share of the way towards itself. A null leaves it as it is."""

import math

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.columns import Columns
from temporal.model.compiled import Bools, Floats, Ints, MutableIntTable, grown, kernel
from temporal.model.errors import QueryError
from temporal.model.time import BEGINNING, Clock
from temporal.operators.aggregates.partials import as_floats
from temporal.operators.base import Saved, saved_ints
from temporal.operators.sequences.figures.calculator import Calculator
from temporal.operators.sequences.figures.frames import Frame, Source, Stretch
from temporal.query.figure_terms import Smoothed

_MEAN, _TIME = range(2)
_NO_VALUE = BEGINNING


class ExponentialMeans(Calculator):
    """Keeps for each member the mean so far, and the time of the last value in it."""

    frame = Frame(-1, 0, counts_rows=True)
    has_slots = True

    def __init__(self, name: str, figure: Smoothed, column: pa.Field, clock: Clock) -> None:
        if not (columns.is_number(column.type) or column.type in (pa.bool_(), pa.null())):
            raise QueryError(
                f"Wrong type in {figure}: {figure.operand} is {column.type}, not a number. "
                "Convert it with .cast(float)."
            )
        self.schema, self._column, self._alpha = pa.schema({name: pa.float64()}), column.name, figure.alpha or 0.0
        self._rate = math.log(2) / clock.ticks(figure.half_life, "ewm_mean's half_life") if figure.half_life else 0.0
        self._table = np.zeros((0, 2), np.int64)

    @property
    def nbytes(self) -> int:
        return self._table.nbytes

    def admit(self, members: Stretch) -> None:
        self._table, view = grown(self._table, members.source.pool.capacity, 0), members.view
        values = members.events.payload[self._column]
        places = view.start, members.source.slot_of, view.head, members.first, members.stop
        _smooth(self._table, *places, as_floats(values), columns.validity(values), self._alpha, self._rate)

    def compute(self, subjects: Stretch, members: Source) -> Columns:
        mean, time = (columns.gather_field(self._table, field, subjects.slots) for field in (_MEAN, _TIME))
        return {self.schema.names[0]: columns.from_numpy(mean, pa.float64(), time != _NO_VALUE)}

    def save(self, slots: Ints) -> Saved:
        mean, time = self._table[slots].T.copy()
        return {"means": pa.table({"mean": mean.view(np.float64), "time": time})}

    def load(self, slots: Ints, capacity: int, saved: Saved | None) -> None:
        assert saved is not None
        self._table = grown(self._table, capacity, 0)
        self._table[slots, _MEAN] = np.array(saved["means"]["mean"], np.float64).view(np.int64)
        self._table[slots, _TIME] = saved_ints(saved["means"], "time")


@kernel
def _smooth(
    table: MutableIntTable,
    start: Ints,
    slot_of: Ints,
    head: Ints,
    first: Ints,
    stop: Ints,
    values: Floats,
    valid: Bools,
    alpha: float,
    rate: float,
) -> None:
    """A value's share is `alpha`, or with a `rate` what has decayed since the last value."""
    means, row = table.view(np.float64), 0
    for group in range(len(first)):
        mean, time = 0.0, _NO_VALUE
        if head[group] < first[group] < stop[group]:
            mean, time = means[slot_of[first[group] - 1], _MEAN], table[slot_of[first[group] - 1], _TIME]
        for place in range(first[group], stop[group]):
            if valid[row]:
                share = -math.expm1(-rate * (np.uint64(start[place]) - np.uint64(time))) if rate else alpha
                if time == _NO_VALUE or share == 1:
                    mean = values[row]
                elif share and mean != values[row]:
                    mean = (1 - share) * mean + share * values[row]
                time = start[place]
            means[slot_of[place], _MEAN], table[slot_of[place], _TIME], row = mean, time, row + 1
