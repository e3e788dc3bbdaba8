"""Goes through all the files once, to find how each column is to be read."""

import bisect
import warnings
from collections.abc import Iterator, Sequence

import pyarrow as pa

import temporal as tp
from adapters.files import conventions, text
from adapters.files.header import unnamed
from adapters.files.options import Options
from adapters.files.reshaping import Reshaped
from adapters.files.text import TEXT, Reading, Sighting, Survey
from temporal import hosting


def columns_of(part: Reshaped, names: Sequence[str]) -> Iterator[tuple[int, dict[str, pa.Array]]]:
    """For each batch, its length, and those of these columns that the file or its folders have."""
    missing = pa.array(part.file.options.missing, TEXT)
    constants = {n: v for n, v in part.file.location.constants.items() if n in names and n not in part.types}
    for count, columns in part.batches([name for name in names if name in part.types]):
        if len(missing):
            columns |= {name: text.without(each, missing) for name, each in columns.items() if each.type == TEXT}
        yield count, columns | {name: pa.repeat(pa.scalar(value, TEXT), count) for name, value in constants.items()}


class _Column:
    def __init__(self, survey: Survey) -> None:
        self.survey, self.rows = survey, 0
        self.parts: list[tuple[int, Reshaped]] = []
        """The files in which it is text to be interpreted, each after so many rows."""

    def place(self, sighting: Sighting) -> str:
        before, part = self.parts[bisect.bisect_right(self.parts, sighting.row, key=lambda each: each[0]) - 1]
        return part.place(sighting.row - before)


class Surveyor:
    def __init__(self, parts: list[Reshaped], options: Options, source: hosting.Declaration | None) -> None:
        self._parts, self._options, self._source = parts, options, source
        self._times = source.times if source else ()
        expected = source.schema if source and source.schema else ()
        texts = {field.name: TEXT for field in expected if field.type == TEXT and field.name not in self._times}
        self._declared = texts | dict(options.schema)

    def readings(self) -> dict[str, Reading]:
        names, columns = self._names(), dict[str, _Column]()
        for part in self._parts:
            self._survey(part, [name for name in names if self._is_interpreted(name, part)], columns)
        delimiters = {part.file.delimiter for part in self._parts}
        settled = conventions.Conventions([each.survey for each in columns.values()], self._options, delimiters)
        readings = {}
        for place, name in enumerate(names):
            reading = self._settled(name, columns[name], settled) if name in columns else Reading(pa.null())
            reading = reading._replace(type=self._type(name, reading.type))
            if self._source and reading.type == pa.null() and (name,) == self._times[:1]:  # so the query has a clock
                reading = Reading(pa.timestamp("us") if self._source.needs_timestamps else pa.int64())
            if reading.type != pa.null() or name != unnamed(place):  # left by a delimiter at the end of each line
                readings[name] = reading
        return readings

    def _is_interpreted(self, name: str, part: Reshaped) -> bool:
        if self._declared.get(name) in (TEXT, pa.binary()):
            return False
        if name in part.types:
            return bool(part.types[name] == TEXT) and not part.file.has_types
        return name in part.file.location.constants

    def _survey(self, part: Reshaped, names: list[str], columns: dict[str, _Column]) -> None:
        timezone = self._options.timezone or (self._source.timezone if self._source else None)
        for name in names:
            if name not in columns:
                is_json = name in part.types and part.has_only_strings(name)
                columns[name] = _Column(conventions.new_survey(name, self._source, timezone, is_json=is_json))
            columns[name].parts.append((columns[name].rows, part))
        names = [name for name in names if not columns[name].survey.is_text]
        for count, found in columns_of(part, names) if names else ():
            for name in names:
                columns[name].survey.see(found[name])
                columns[name].rows += count
            if not (names := [name for name in names if not columns[name].survey.is_text]):
                return

    def _settled(self, name: str, column: _Column, settled: conventions.Conventions) -> Reading:
        survey, source = column.survey, self._source
        matters = not source or source.reads_all or name in source.named
        if (reading := settled.reading(survey)) is None:
            if matters and survey.doubt:
                raise tp.DataError(f"{column.place(survey.doubt)}: {conventions.question(name, survey)}")
            return Reading(TEXT)
        if survey.misfit is None or name in self._declared:
            return reading
        value = repr(survey.misfit.value)[:80]
        if name in self._times:
            raise tp.DataError(
                f"{column.place(survey.misfit)}: {value} in the column {name!r} is no time, or is not written like "
                "those above it. Mend it, or list it in missing= to have its row rejected. If only some times have "
                "an offset, give timezone=."
            )
        if matters and not survey.was_meant_as_text:
            message = (
                f"{column.place(survey.misfit)}: the column {name!r} is read as text because of {value}. If that value "
                f"stands for none, list it in missing=. If the column is text, say so with schema={{{name!r}: str}}."
            )
            warnings.warn(message, tp.TemporalWarning, stacklevel=2)
        return reading

    def _type(self, name: str, common: pa.DataType) -> pa.DataType:
        declared = self._declared.get(name)
        # As at a source, a timestamp that is declared without a zone takes that of the data.
        if declared is not None and not is_naive(declared):
            return declared
        for part in self._parts:
            if name in part.types and not self._is_interpreted(name, part):
                schemas = [pa.schema({name: kind}) for kind in (common, part.types[name])]
                try:
                    common = pa.unify_schemas(schemas, promote_options="permissive").types[0]
                except pa.ArrowException:
                    raise part.file.location.error(
                        f"the column {name!r} is {part.types[name]} here, but {common} in other files. Give it one "
                        "type with schema=."
                    ) from None
        return common if declared is None else pa.timestamp(declared.unit, getattr(common, "tz", None))

    def _names(self) -> list[str]:
        options = self._options
        by_file = {part.file: [*part.types, *part.file.location.constants] for part in self._parts}
        known = list(dict.fromkeys(name for names in by_file.values() for name in names)) or list(options.schema)
        needed = self._times[:1] if self._source and self._source.kind == "changes" else self._times
        for name in (*(options.columns or options.schema), *needed) if self._parts else ():
            if name not in known and not (name in needed[1:] and self._parts[0].file.location.format == "jsonl"):
                raise self._parts[0].file.location.error(str(hosting.unknown_name("column", name, known)))
        wanted = list(options.columns or known)
        for file, names in by_file.items():
            # JSON leaves out a null, but a header that differs is more likely a mistake.
            if file.location.format != "jsonl" and (lacking := [name for name in wanted if name not in names]):
                message = f"{file.location} lacks the column(s) {lacking} of other files, so they are null there."
                warnings.warn(message, tp.TemporalWarning, stacklevel=2)
                break
        return wanted


def is_naive(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.tz is None)
