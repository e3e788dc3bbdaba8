"""Turns a source's chunks into columns of ticks and payload, learning its types as they come.

Without a declared schema, the first rows give the columns. A later value that does not fit its column widens the
column's type if a query reads it, and is otherwise left out.
"""

import contextlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.casts import wider_type
from temporal.model.columns import HIDDEN, RESERVED, SEQUENCE, Columns
from temporal.model.compiled import Ints
from temporal.model.errors import DataError, TemporalError
from temporal.model.time import Clock
from temporal.query.nodes import Source
from temporal.runtime.categories import marked
from temporal.runtime.ingress.arrivals import NO_COLUMNS, Arrivals
from temporal.runtime.ingress.bare_dates import bare_dates
from temporal.runtime.ingress.conform import column_from_values, columns_from_rows, conformed
from temporal.runtime.ingress.data import Chunk
from temporal.runtime.ingress.demand import Demand, respelled
from temporal.runtime.ingress.time_of_day import at_time_of_day
from temporal.runtime.ingress.times import TimeReader
from udm.errors import suggest


class Decoder:
    """`schema` and `clock` are None until they are known. Copy a decoder to try a push on it."""

    def __init__(self, source: Source, demand: Callable[[], Demand] = Demand) -> None:
        self.source, self._times, self._demand = source, TimeReader(source), demand
        self.clock = self._times.declared_clock()
        self.schema: pa.Schema | None = None
        self.left_out: frozenset[str] = frozenset()
        """Columns that turned up after the schema was inferred."""
        self.latest_times: dict[str, int] = {}
        """The greatest value so far of each column that gives times of day as numbers."""
        self.bare_dates = bare_dates(source, columns.empty_columns(source.schema)) if source.schema else None
        """What `bare_dates` has said of the source's times."""
        self._time_names = list(dict.fromkeys(name for name in (source.start, source.end) if name))
        self._types: tuple[pa.Schema | None, dict[str, pa.DataType]] = None, {}
        self._declared = declared = _declared_schema(source)
        # A timestamp that is declared without a zone, as `datetime` is, takes that of the first data.
        if declared is not None and not any(map(_is_naive, declared.types)):
            self.schema = declared
        if declared is not None and source.start and not self.clock and not source.times_of_day:
            kind = declared.field(source.start).type
            if not _is_naive(kind) and not pa.types.is_string(kind):
                self.clock = self._times.clock_of(source.start, pa.nulls(0, kind))

    def copy(self) -> "Decoder":
        twin = object.__new__(type(self))  # several times faster than copy.copy, and every push makes one
        twin.__dict__ = self.__dict__.copy()
        return twin

    @property
    def shape(self) -> Shape | None:
        return (
            None if self.schema is None or self.clock is None else Shape(self.payload_schema(self.schema), self.clock)
        )

    def possible_shapes(self) -> list[Shape]:
        """What the declarations alone allow, so that a query can be checked before any data."""
        schema = self._expected
        if schema is None:
            return []
        timestamps = [Clock(self.source.resolution), Clock(self.source.resolution, "UTC")]
        is_timestamp = self.source.start or self.source.clock == "timestamp"
        clocks = [self.clock] if self.clock else timestamps if is_timestamp else [Clock(), *timestamps]
        return [Shape(self.payload_schema(_zoned(schema, clock.timezone)), clock) for clock in clocks]

    def assume(self, shape: Shape) -> None:
        """Settles on one of `possible_shapes`, when no data came to choose."""
        self.clock = shape.clock
        if self.schema is None:
            self.schema = _zoned(self._declared or shape.visible.schema, shape.clock.timezone)

    @contextlib.contextmanager
    def widening_from(self, earlier: pa.Schema | None) -> Iterator[bool]:
        """Tells whether a column has widened. If so, an error within refuses the push by that column's name."""
        pairs = zip(earlier or (), self.schema or (), strict=False)
        widened = [
            f"column {old.name!r} is {new.type} here, but earlier rows made it {old.type}"
            for old, new in pairs
            if old.type != new.type
        ]
        try:
            yield bool(widened)
        except (TemporalError, pa.ArrowException) as error:
            if not widened:
                raise
            raise DataError(
                f"Source {self.source.name!r}: {'; '.join(widened)}, and it cannot be widened: "
                f"{str(error).rstrip('.')}. Mend the row, or declare the type with schema=."
            ) from error

    def time(self, value: Any) -> int:
        return int(self._ticks(["the CTI"], {"the CTI": cti_column(value)})[0][0])

    def decode(self, chunk: Chunk) -> Arrivals:
        return self._from_rows(self._row_columns(chunk))

    def _row_columns(self, chunk: Chunk) -> Columns:
        if isinstance(chunk, list) and not all(issubclass(kind, Mapping) for kind in set(map(type, chunk))):
            kind = f"{'a' if self.source.kind == 'points' else 'an'} {self.source.kind}"
            raise DataError(f"{kind} source takes rows. Use tp.changes for Insert, Retract and Cancel items")
        given = self._columns(chunk)
        if isinstance(chunk, list) and self.source.end and self.schema is not None:
            given.setdefault(self.source.end, pa.nulls(len(chunk)))
        return given

    def _from_rows(self, given: Columns) -> Arrivals:
        require(names := self._time_names, given)
        ticks = self._paired_ticks(given) if self.source.times_of_day else self._ticks(names, given)
        if self.bare_dates is None:
            self._note_bare_dates(given)
        if self.source.unit and self._declared is not None and self.clock and not self.source.times_of_day:
            for name, times in zip(names, ticks, strict=True):
                if pa.types.is_timestamp(self._declared.field(name).type):
                    given[name] = self.clock.column(times)
        end = ticks[-1] if self.source.end else None
        if self._expected is None:
            if pa.types.is_null(given[names[-1]].type):
                given[names[-1]] = given[names[-1]].cast(columns.plain_type(given[names[0]].type))
            # Without a single time there is no event, and so nothing that may settle the types.
            if pa.types.is_null(given[names[0]].type):
                return Arrivals(Batch(ticks[0], end, None, given))
        return self._arrivals(ticks[0], end, None, given)

    @property
    def _expected(self) -> pa.Schema | None:
        return self._declared if self.schema is None else self.schema

    def _note_bare_dates(self, given: Columns) -> None:
        self.bare_dates = bare_dates(self.source, given)
        if self.bare_dates and self.schema is not None:
            self.schema = pa.schema(self.schema)  # another object, which has the running queries checked again

    def _is_read(self, name: str) -> bool:
        return self._declared is not None or self._demand().reads(name)

    def _columns(self, chunk: Chunk) -> Columns:
        if (expected := self._expected) is None:
            chunk = respelled(chunk, self._demand().named or self.source.own_columns)
            for field in () if isinstance(chunk, list) else chunk.schema:
                if self._is_read(field.name):
                    _require_meaning(field)
        if isinstance(chunk, list):
            given = columns_from_rows(chunk, expected, declared=self._declared is not None, is_read=self._is_read)
        else:
            given = _named_columns(chunk)
        if given.keys() == self._types[1].keys() or self._declared is not None or self.schema is None:
            return given
        if new := given.keys() - self._types[1] - self.left_out - set(RESERVED):
            if (other := respelled(chunk, self.schema.names)) is not chunk:
                return self._columns(other)
            self.left_out |= new.difference(self.schema.names)
        return given

    def payload_schema(self, schema: pa.Schema) -> pa.Schema:
        fields = [field for field in schema if field.name not in RESERVED]
        if self.source.order_by:
            fields.append(schema.field(self.source.order_by).with_name(SEQUENCE))
        return pa.schema(fields)

    def _ticks(self, names: Sequence[str], given: Columns) -> list[Ints]:
        for name in () if self.clock else names:
            self.clock = self.clock or self._times.clock_of(name, given[name])
        return [self._times.ticks(name, given[name], self.clock) for name in names]

    def _paired_ticks(self, given: Columns) -> list[Ints]:
        require((time for _, time in self.source.times_of_day), given)
        times = [
            (time or name, self._joined(name, time, given) if time else given[name])
            for name, time in self.source.time_columns
        ]
        return [self._ticks([name], {name: column})[0] for name, column in times]

    def _joined(self, date: str, time: str, given: Columns) -> pa.Array:
        latest, times = self.latest_times.get(time, 0), columns.plain(given[time])
        joined = at_time_of_day(time, given[date], times, latest)
        if columns.is_number(times.type):
            greatest = pc.max(times.filter(joined.is_valid())).as_py() or 0
            self.latest_times = self.latest_times | {time: max(latest, int(greatest))}
        return joined

    def _arrivals(
        self, start: Ints, end: Ints | None, was: Ints | None, given: Columns, kinds: Ints | None = None
    ) -> Arrivals:
        source = self.source
        if self.schema is None:
            self.schema = self._inferred(given)
        if self.schema is not self._types[0]:  # Arrow makes new objects whenever it is asked for a schema's parts
            self._types = self.schema, dict(zip(self.schema.names, self.schema.types, strict=True))
        payload, unfitted = {}, NO_COLUMNS
        for name, kind in self._types[1].items():
            if name in RESERVED:
                continue
            if (column := given.get(name)) is not None and column.type == kind:
                payload[name] = column
                continue
            try:
                require([name], given)
                payload[name] = self._conformed(name, column, kind)
            except DataError:
                if self._is_read(name):
                    raise
                payload[name] = pa.nulls(len(start), kind)
                unfitted = unfitted if column is None else unfitted | {name: columns.plain(column)}
        if source.order_by:
            payload[SEQUENCE] = payload[source.order_by]
        return Arrivals(Batch(start, end, was, payload), kinds, unfitted)

    def _conformed(self, name: str, column: pa.Array, kind: pa.DataType) -> pa.Array:
        if column.type.num_fields or isinstance(column.type, pa.DictionaryType | pa.BaseExtensionType):
            self._keep_meaning(name, column)
        try:
            return conformed(name, column, kind, declared=self._declared is not None)
        except DataError:
            if self._declared is not None or not self._is_read(name):
                raise
        assert self.schema is not None
        field = self.schema.field(name).with_type(wider_type(kind, columns.plain_type(column.type)))
        column = conformed(name, column, field.type, declared=False)
        self.schema = self.schema.set(self.schema.get_field_index(name), field)
        return column

    def _keep_meaning(self, name: str, column: pa.Array) -> None:
        """Refuses a foreign extension type, and marks ordered categories in the schema."""
        assert self.schema is not None
        if self._declared is None:
            _require_meaning(pa.field(name, column.type))
        field = self.schema.field(name)
        if (found := marked(field, column)) is not field:
            self.schema = self.schema.set(self.schema.get_field_index(name), found)

    def _inferred(self, given: Columns) -> pa.Schema:
        source = self.source
        if self._declared is not None:
            require(self._declared.names, given)
            return pa.schema([_with_zone(f, self._zone_of(f.name, given[f.name])) for f in self._declared])
        require([name for name in (*source.ids, source.order_by) if name], given)
        for name in given:
            if name.startswith(HIDDEN) or (name in RESERVED and name not in (source.start, source.end)):
                raise DataError(f"the column name {name!r} is the engine's own. Rename it, or leave it out of schema=")
        types = {name: columns.plain_type(column.type) for name, column in given.items()}
        if source.progress_by and types.get(source.progress_by) == pa.null():
            types[source.progress_by] = column_from_values(source.progress_by, list(source.partitions)).type
        return pa.schema(types)

    def _zone_of(self, name: str, column: pa.Array) -> str | None:
        """A time column that is text, or all null, has the zone that the clock found."""
        source = self.source
        follows_clock = name in (source.start, source.end) and not (source.timezone or source.times_of_day)
        fallback = self.clock.timezone if self.clock and follows_clock else None
        return getattr(column.type, "tz", None) or fallback


def _declared_schema(source: Source) -> pa.Schema | None:
    """A time column that is declared as `datetime` has the source's resolution."""
    if source.schema is None:
        return None
    times = [name for name in (source.start, source.end) if name]
    finer = {name for name in times if source.schema.field(name).type == pa.timestamp("us")}
    kind = pa.timestamp(source.resolution)
    return pa.schema([field.with_type(kind) if field.name in finer else field for field in source.schema])


def cti_column(value: Any) -> pa.Array:
    """NaN and NaT, such as the maximum of an empty frame, must not pass for the end of time."""
    time = column_from_values("the CTI", [value])
    if value is not None and pc.is_null(time, nan_is_null=True).true_count:
        raise DataError(f"the CTI is {value!r}, which is no time. Only None ends a source")
    return time


def _named_columns(table: pa.RecordBatch) -> Columns:
    given = columns.columns_of(table)
    if len(given) < table.num_columns:
        names = table.schema.names
        raise DataError(f"two columns are named {next(n for n in names if names.count(n) > 1)!r}. Rename one")
    return given


def _require_meaning(field: pa.Field) -> None:
    if extension := columns.foreign_extension(field):
        raise DataError(
            f"column {field.name!r} has the extension type {extension}, whose meaning the engine would lose. "
            "Convert it first, or give a schema= that leaves it out or declares the type of its storage"
        )


def require(names: Iterable[str], given: Columns) -> None:
    for name in names:
        if name not in given:
            listing = ", ".join(map(repr, given)) or "none"
            raise DataError(f"the data has no column {name!r}.{suggest(name, given)} Its columns are {listing}")


def _is_naive(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.tz is None)


def _with_zone(field: pa.Field, timezone: str | None) -> pa.Field:
    return field.with_type(pa.timestamp(field.type.unit, timezone)) if _is_naive(field.type) else field


def _zoned(schema: pa.Schema, timezone: str | None) -> pa.Schema:
    return pa.schema([_with_zone(field, timezone) for field in schema])
