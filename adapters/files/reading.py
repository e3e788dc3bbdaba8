"""Reads any number of files as one table, whose types fit all of their rows."""

import warnings
from collections.abc import Iterator, Sequence

import pyarrow as pa

import temporal as tp
from adapters.batches import BatchData
from adapters.files import text
from adapters.files.base import File, TextFile
from adapters.files.columnar import ArrowFile, ParquetFile
from adapters.files.delimited import DelimitedFile
from adapters.files.json_lines import JsonLinesFile
from adapters.files.locating import Location
from adapters.files.options import Options
from temporal import hosting

_READERS: dict[str, type[File]] = {
    "csv": DelimitedFile,
    "tsv": DelimitedFile,
    "jsonl": JsonLinesFile,
    "parquet": ParquetFile,
    "arrow": ArrowFile,
}


class FileData(BatchData):
    """The engine takes a source's types from its first rows, so the last rows are looked at beforehand."""

    def __init__(self, locations: list[Location], options: Options) -> None:
        self._locations, self._options = locations, options
        self._files: list[File] = []
        self._schema, self._versions = pa.schema([]), list[tuple[int, int]]()

    def __repr__(self) -> str:
        more = f" and {len(self._locations) - 1} more" if len(self._locations) > 1 else ""
        return f"<data of {self._locations[0]}{more}>"

    @property
    def schema(self) -> pa.Schema:
        versions = list(map(_version, self._locations))
        if versions != self._versions:
            files = [_READERS[each.format](each, self._options) for each in self._locations]
            # Spark writes a file without even a header for an empty partition.
            self._files = [file for file in files if file.stored_types()]
            self._schema, self._versions = self._surveyed(), versions
        return self._schema

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        size = self._options.batch_size
        for file in self._files:
            for first_row, count, columns in self._columns(file, schema.names):
                arrays = [
                    _typed(columns[field.name], field, file, first_row)
                    if field.name in columns
                    else pa.nulls(count, field.type)
                    for field in schema
                ]
                batch = pa.RecordBatch.from_arrays(arrays, schema=schema)
                yield from (batch.slice(first, size) for first in range(0, count, size))

    def _columns(self, file: File, names: Sequence[str]) -> Iterator[tuple[int, int, dict[str, pa.Array]]]:
        """For each batch, its first row, its length, and those of these columns that the file has."""
        stored, missing = file.stored_types(), pa.array(self._options.missing, text.TEXT)
        present, first_row = [name for name in names if name in stored], 0
        constants = {n: v for n, v in file.location.constants.items() if n in names and n not in stored}
        for batch in file.batches(present or list(stored)[:1]):
            columns = {name: batch[name] for name in present}
            if len(missing):
                columns |= {n: text.without(c, missing) for n, c in columns.items() if c.type == text.TEXT}
            columns |= {name: pa.repeat(pa.scalar(v, text.TEXT), len(batch)) for name, v in constants.items()}
            yield first_row, len(batch), columns
            first_row += len(batch)

    def _surveyed(self) -> pa.Schema:
        names, declared = self._names(), self._options.schema
        # As at a source, a timestamp that is declared without a zone takes that of the data.
        open_names = [name for name in names if name not in declared or _is_naive(declared[name])]
        found: dict[str, list[tuple[pa.DataType, File]]] = {name: [] for name in open_names}
        surveys: dict[tuple[str, bool], tuple[text.Survey, File]] = {}
        for file in self._files:
            stored, running = file.stored_types(), {}
            for name in open_names:
                is_text = isinstance(file, TextFile) and stored.get(name) == text.TEXT
                if is_text or (name in file.location.constants and name not in stored):
                    # JSON has numbers and booleans of its own, so its strings can only be times.
                    only_times = is_text and isinstance(file, JsonLinesFile)
                    fresh = text.Survey(only_times=only_times), file
                    running[name] = surveys.setdefault((name, only_times), fresh)[0]
                elif name in stored:
                    found[name].append((stored[name], file))
            self._survey(file, running)
        for (name, _), (survey, file) in surveys.items():
            found[name].append((survey.type, file))
        inferred = {name: _common_type(name, kinds) for name, kinds in found.items()}
        return pa.schema({name: _chosen(declared.get(name), inferred.get(name)) for name in names})

    def _survey(self, file: File, surveys: dict[str, text.Survey]) -> None:
        if all(survey.is_settled for survey in surveys.values()):
            return
        for first_row, _, columns in self._columns(file, list(surveys)):
            for name, survey in surveys.items():
                row = None if survey.is_settled else survey.see(columns[name])
                if row is not None and name not in self._options.schema:
                    message = (
                        f"{file.place(first_row + row)}: the column {name!r} is read as text because of "
                        f"{repr(columns[name][row].as_py())[:80]}. Numbers must be plain, with a decimal "
                        "point, and times ISO 8601. If that value stands for none, list it in missing=. If "
                        f"the column is text, say so with schema={{{name!r}: str}}."
                    )
                    warnings.warn(message, tp.TemporalWarning, stacklevel=2)
            if all(survey.is_settled for survey in surveys.values()):
                return

    def _names(self) -> list[str]:
        options = self._options
        by_file = {file: [*file.stored_types(), *file.location.constants] for file in self._files}
        known = list(dict.fromkeys(name for names in by_file.values() for name in names))
        if not known and not (known := list(options.schema)):
            raise self._locations[0].error("it has no columns to read. If it may be empty, give schema=.")
        for name in (*(options.columns or ()), *(() if options.columns else options.schema)):
            if name not in known:
                raise self._locations[0].error(str(hosting.unknown_name("column", name, known)))
        wanted = list(options.columns or known)
        for file, names in by_file.items():
            # JSON leaves out a null, but a header that differs is more likely a mistake.
            if not isinstance(file, JsonLinesFile) and (lacking := [n for n in wanted if n not in names]):
                message = f"{file.location} lacks the column(s) {lacking} of other files, so they are null there."
                warnings.warn(message, tp.TemporalWarning, stacklevel=2)
                break
        return wanted


def _version(location: Location) -> tuple[int, int]:
    try:
        status = location.path.stat()
    except OSError as error:
        raise location.error(f"it can no longer be read: {error.strerror}.") from None
    return status.st_size, status.st_mtime_ns


def _typed(column: pa.Array, field: pa.Field, file: File, first_row: int) -> pa.Array:
    try:
        return text.converted(column, field.type)
    except pa.ArrowException:
        row = text.first_misfit(column, field.type)
    raise tp.DataError(
        f"{file.place(first_row + row)}: {repr(column[row].as_py())[:80]} in the column {field.name!r} "
        f"cannot be read as {field.type}. Mend it, list it in missing=, or give the column another type in "
        "schema=."
    )


def _common_type(name: str, found: list[tuple[pa.DataType, File]]) -> pa.DataType:
    common = pa.schema({name: pa.null()})
    for kind, file in found:
        try:
            common = pa.unify_schemas([common, pa.schema({name: kind})], promote_options="permissive")
        except pa.ArrowException:
            raise file.location.error(
                f"the column {name!r} is {kind} here, but {common.types[0]} in other files, such as "
                f"{found[0][1].location}. Give it one type with schema=."
            ) from None
    return common.types[0]


def _chosen(declared: pa.DataType | None, inferred: pa.DataType | None) -> pa.DataType:
    if declared is None:
        return inferred
    return pa.timestamp(declared.unit, getattr(inferred, "tz", None)) if _is_naive(declared) else declared


def _is_naive(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.tz is None)
