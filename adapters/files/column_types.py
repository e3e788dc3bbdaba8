"""Turns blocks into typed rows. A file's types fit all its rows, and a feed's all those that it has let through."""

import base64
import difflib
import json
import warnings
from collections.abc import Iterable

import attrs
import numpy as np
import pyarrow as pa

import temporal as tp
from adapters.files import epochs
from adapters.files.blocks import TEXT, Block, Unreadable
from adapters.files.column import Column
from adapters.files.conventions import Conventions
from adapters.files.header import unnamed
from adapters.files.options import Options
from adapters.files.reshaping import respelt
from adapters.files.type_inference import Reading, nulled
from temporal import hosting
from temporal.hosting import Use


class ColumnTypes:
    def __init__(self, source: hosting.Declaration | None, options: Options) -> None:
        self._source, self._options = source, options
        self.columns: dict[str, Column] = {}
        self._delimiters: set[str | None] = set()
        self._witnesses: dict[str, Column] = {}
        """Columns that the query does not read, which are typed only to settle a doubt about one that it does."""

    @property
    def schema(self) -> pa.Schema:
        types = {name: column.reading.type for name, column in self._shown().items()}
        if self._source:
            types |= dict.fromkeys(self._epochs(), pa.timestamp(self._source.resolution, "UTC"))
        return pa.schema(types)

    @property
    def is_in_doubt(self) -> bool:
        conventions = self._conventions()
        return any(column.is_in_doubt(conventions) for column in self.columns.values())

    def add(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.columns:
                self.columns[name] = Column(name, self._source, self._options)

    def see(self, block: Block) -> None:
        self._delimiters.add(block.delimiter)
        self.add(block.columns)
        for name in block.columns:
            self.columns[name].see(block)

    def see_unread(self, block: Block) -> None:
        for name in (name for name in block.columns if self.columns[name].use is Use.UNREAD):
            if name not in self._witnesses:
                self._witnesses[name] = Column(name, None, self._options)
            self._witnesses[name].see(attrs.evolve(block, columns=dict(block.columns)))

    def settle(self) -> None:
        conventions, source = self._conventions(), self._source
        for column in self.columns.values():
            column.settle(conventions)
            if (
                source and column.reading.type == pa.null() and (column.name,) == source.times[:1]
            ):  # the query needs a clock
                column.reading = Reading(pa.timestamp("us") if source.needs_timestamps else pa.int64())

    def typed(self, block: Block, problems: dict[int, str] | None = None) -> pa.RecordBatch:
        """All the block's rows. A value that does not fit is added to the `problems`, or without them is an error."""
        columns = {name: self._converted(column, block, problems) for name, column in self._shown().items()}
        for name in self._epochs():
            assert self._source is not None
            columns[name], faults = epochs.as_timestamps(name, columns[name], self._source.resolution)
            for row, problem in faults:
                note(block, row, problem, problems)
        return pa.record_batch(columns)

    def _converted(self, column: Column, block: Block, problems: dict[int, str] | None) -> pa.Array:
        kind, values = column.reading.type, block.columns.get(column.name)
        if values is None:
            return pa.nulls(len(block), kind)
        if (known := block.converted.get(column.name)) and known[0] == column.reading:
            return known[1]
        rows = []
        try:
            return column.converted(block, values)
        except pa.ArrowException:
            attempts = hosting.bisect_errors(
                lambda a, b: column.converted(block, values[a:b]), 0, len(values), (pa.ArrowException,)
            )
        for row, _ in attempts:
            rows.append(row)
            if column.use is not Use.UNREAD or problems is None:
                problem = (
                    f"{repr(values[row].as_py())[:80]} in the column {column.name!r} cannot be read as {kind}. "
                    "Mend it, list it in missing=, or give the column another type in schema=."
                )
                note(block, row, problem, problems)
        if len(rows) == len(values):
            return pa.nulls(len(values), kind)
        return column.converted(block, nulled(values, rows))

    def _shown(self) -> dict[str, Column]:
        """The columns, except an empty one that a delimiter at the end of each line leaves."""
        return {
            name: column
            for place, (name, column) in enumerate(self.columns.items())
            if name != unnamed(place) or column.reading.type != pa.null()
        }

    def _epochs(self) -> list[str]:
        source = self._source
        names = source.times if source and source.needs_timestamps and not source.times_of_day else ()
        return [
            name
            for name in dict.fromkeys(names)
            if name in self.columns and epochs.is_epoch(self.columns[name].reading.type)
        ]

    def _conventions(self) -> Conventions:
        columns = [*self.columns.values(), *self._witnesses.values()]
        return Conventions([each.candidates for each in columns if each.candidates], self._options, self._delimiters)


class FeedTypes(ColumnTypes):
    """A feed cannot be read through in advance. A blank column waits for a value, and whole numbers widen."""

    _source: hosting.Declaration

    def __init__(self, source: hosting.Declaration, options: Options, saved: str | None) -> None:
        super().__init__(source, options)
        fields = list(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved)))) if saved else []
        self.add(names := respelt([field.name for field in fields], source.named))
        for name, field in zip(names, fields, strict=True):
            _restore(self.columns[name], field)

    def save(self) -> str | None:
        """An Arrow schema, whose metadata says how each column is written."""
        fields = [_saved(column) for column in self.columns.values()]
        return base64.b64encode(pa.schema(fields).serialize()).decode() if fields else None

    def follow(self, block: Block) -> tuple[pa.RecordBatch, dict[int, str]]:
        """All the block's rows, and the reason for each that is bad."""
        if not len(block):
            return pa.record_batch({}), {}
        self._delimiters.add(block.delimiter)
        is_first = not self.columns
        self.add(block.columns)
        if is_first and block.is_json:
            self._expect_absent_fields()
        before, problems = {name: self.columns[name].checkpoint() for name in block.columns}, dict[int, str]()
        for name in sorted(block.columns, key=lambda name: -self.columns[name].use):
            if problems and block.record_at and block.columns[name].type == TEXT:  # a bad row must decide no type
                block.columns[name] = nulled(block.columns[name], list(problems))
            problems = self.columns[name].follow(block) | problems
        if self.is_in_doubt:
            self.see_unread(block)
        conventions = self._conventions()
        for name in block.columns:
            problems = self.columns[name].commit(block, conventions, before[name]) | problems
        return self.typed(block, problems), problems

    def _expect_absent_fields(self) -> None:
        """JSON leaves out what is null, so a field that the query names may be yet to come."""
        source = self._source
        times = source.times[:2] if source.kind == "changes" else source.times
        absent, unnamed_fields = (
            sorted({*source.named, *times} - self.columns.keys()),
            self.columns.keys() - source.named,
        )
        # A time, or a name that seems misspelt, is left for the engine to refuse.
        absent = [
            name
            for name in absent
            if name != times[0]
            and (name in times or source.schema or not difflib.get_close_matches(name, unnamed_fields))
        ]
        self.add(absent)
        if strange := [name for name in absent if name not in times and source.schema is None]:
            message = f"The feed's first records lack the field(s) {strange}, so they are null until they come."
            warnings.warn(message, tp.TemporalWarning, stacklevel=2)


def note(block: Block, row: int, problem: str, problems: dict[int, str] | None) -> None:
    if problems is None:
        raise block.refusal(row, problem).error()
    problems.setdefault(row, problem)


def good_rows(rows: pa.RecordBatch, problems: dict[int, str]) -> pa.RecordBatch:
    return rows.take(np.delete(np.arange(len(rows)), list(problems))) if problems else rows


def refusals(block: Block, problems: dict[int, str]) -> list[Unreadable]:
    return block.unreadable + [block.refusal(row, problem) for row, problem in sorted(problems.items())]


def _saved(column: Column) -> pa.Field:
    fitting = column.candidates.readings if column.candidates else []
    others = json.dumps({format.name: str(kind) for kind, format in fitting})
    metadata = {"spelling": column.reading.format.name, "fitting": others, "words": str(column.surplus_of_words)}
    metadata |= {"unread": ""} if column.use is Use.UNREAD and column.reading.type == TEXT else {}
    return pa.field(column.name, column.reading.type, metadata=metadata)


def _restore(column: Column, field: pa.Field) -> None:
    """Without "fitting", only the format that the column is read in is known to fit."""
    metadata = field.metadata or {}
    if b"unread" in metadata and column.use is not Use.UNREAD:  # it was text only because nothing looked at it
        return
    name = metadata.get(b"spelling", b"plain").decode()
    fitting = json.loads(metadata[b"fitting"]) if b"fitting" in metadata else {name: str(field.type)}
    column.resume(field.type, name, fitting)
    column.surplus_of_words = int(metadata.get(b"words", 0))
