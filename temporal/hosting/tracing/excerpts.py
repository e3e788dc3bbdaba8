"""The part of a run that a trace shows: some keys, and a range of time. The query itself is always fed every row."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.columns import Columns
from temporal.model.compiled import NO_INTS, Bools, Ints
from temporal.model.errors import DataError, QueryError
from temporal.model.fingerprints import fingerprint
from temporal.model.time import BEGINNING, INFINITY, Clock
from temporal.query.nodes import Source
from temporal.runtime.ingress.arrivals import CTI, INSERT, Arrivals
from temporal.runtime.ingress.decoder import Decoder


class Excerpt:
    """`key` gives each of its columns a value, or a list of values of which any will do. None is null."""

    def __init__(self, key: Mapping[str, Any], since: Any, until: Any) -> None:
        self.key = {name: list(each) if isinstance(each, list | tuple | set) else [each] for name, each in key.items()}
        self.since, self.until = since, until
        self.first, self.stop = BEGINNING, INFINITY
        """The range in ticks, once there is a `clock`."""
        self.clock: Clock | None = None

    def take_clock(self, decoder: Decoder) -> None:
        """Reads the range as the first source to have a clock would read a CTI."""
        if self.clock or not decoder.clock or decoder.source.is_static:
            return
        self.clock = decoder.clock
        self.first = BEGINNING if self.since is None else _ticks(decoder, "since", self.since)
        self.stop = INFINITY if self.until is None else _ticks(decoder, "until", self.until)
        if self.first >= self.stop:
            raise QueryError(f"The range since {self.since} until {self.until} is empty. Give an earlier start.")

    @property
    def has_range(self) -> bool:
        return self.since is not None or self.until is not None

    def overlaps(self, start: Ints, end: Ints) -> Bools:
        return (start < self.stop) & (end > self.first)

    def has_key(self, payload: Columns, count: int) -> Bools:
        """Which rows have the key, in those of its columns that they have."""
        chosen = np.ones(count, np.bool_)
        for name in self.key.keys() & payload.keys():
            chosen &= _is_among(payload[name], self.key[name])
        return chosen

    def require_fit(self, payload: Columns) -> None:
        """A value that its column cannot hold is a mistake. Beside None, text for a null need not fit."""
        for name in self.key.keys() & payload.keys():
            kind, values = payload[name].type, self.key[name]
            for value in values if kind != pa.null() else ():
                if _equal(payload[name][:0], value) is None and not (None in values and value in ("", "null")):
                    raise QueryError(f"The key {value!r} does not fit the column {name!r}, which is {kind}.")

    def changes_among(self, changes: Batch) -> Batch:
        """Those whose events have the key, and overlap the range before or after the change."""
        if not self.key and not self.has_range:
            return changes
        reach = np.maximum(changes.end, changes.was)
        return changes.where(self.overlaps(changes.start, reach) & self.has_key(changes.payload, len(changes)))


class RowChooser:
    """Finds one source's rows in an excerpt. A row that names an id is in it if an earlier row of that id was."""

    def __init__(self, excerpt: Excerpt, source: Source) -> None:
        self._excerpt, self._source, self._ids = excerpt, source, NO_INTS

    def choose(self, arrivals: Arrivals) -> tuple[Bools, Bools]:
        """The rows that are in it, and those that may be, which includes the rows whose time does not tell."""
        excerpt, rows, kinds = self._excerpt, arrivals.rows, arrivals.kinds
        chosen = possible = excerpt.has_key(rows.payload, len(rows))
        if not excerpt.key and not excerpt.has_range:
            return chosen, possible
        excerpt.require_fit(rows.payload)
        kinds = np.full(len(rows), INSERT) if kinds is None else kinds
        if excerpt.has_range:
            ends = np.where(kinds == INSERT, rows.end if arrivals.kinds is None else rows.was, rows.end)
            reach = np.maximum.reduce([ends, rows.was, rows.start + 1])  # an empty lifetime lies at its start
            chosen = chosen & excerpt.overlaps(rows.start, reach)
            possible = chosen | (possible & (rows.start == INFINITY))
        if self._source.ids and rows.payload:
            ids = fingerprint([rows.payload[name] for name in self._source.ids], len(rows))
            chosen = self._with_later_rows(ids, chosen & (kinds == INSERT))
        is_cti = (kinds == CTI) & excerpt.overlaps(rows.start, rows.start)
        return np.where(kinds == CTI, is_cti, chosen), possible | chosen

    def _with_later_rows(self, ids: Ints, chosen: Bools) -> Bools:
        distinct, numbers = np.unique(ids, return_inverse=True)
        first_row = np.where(np.isin(distinct, self._ids), 0, len(ids))
        np.minimum.at(first_row, numbers[chosen], np.flatnonzero(chosen))
        self._ids = np.union1d(self._ids, ids[chosen])
        return np.asarray(np.arange(len(ids)) >= first_row[numbers])


def _ticks(decoder: Decoder, option: str, time: Any) -> int:
    try:
        return decoder.copy().time(time)
    except DataError:
        source = decoder.source.name
        raise QueryError(f"{option} is {time!r}, but source {source!r} counts {decoder.clock}.") from None


def _is_among(column: pa.Array, values: list[Any]) -> Bools:
    found = np.zeros(len(column), np.bool_)
    for value in values:
        if (is_equal := _equal(column, value)) is not None:
            found |= is_equal
    return found


def _equal(column: pa.Array, value: Any) -> Bools | None:
    """None if the column cannot hold the value."""
    if value is None:
        return ~columns.validity(column)
    try:
        return columns.truth(pc.equal(column, pa.scalar(value).cast(column.type)))
    except (pa.ArrowException, OverflowError):
        return None
