"""The columns of a feed. It cannot be surveyed in advance, so its source and its first records settle them."""

import base64
from collections import Counter
from collections.abc import Mapping

import pyarrow as pa

import temporal as tp
from adapters.files import conventions, epochs, spellings, text
from adapters.files.options import Options
from adapters.files.reshaping import respelt
from temporal import hosting

FAULTS = (pa.ArrowException, ValueError, OverflowError)
_VOTERS = 21


class Types:
    """`schema` has the feed's own names, and the spelling of each column as its metadata."""

    def __init__(self, source: hosting.Declaration, saved: str | None, options: Options | None = None) -> None:
        self._source, self._options = source, options or Options()
        self.schema = None if saved is None else pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved)))

    def save(self) -> str | None:
        return None if self.schema is None else base64.b64encode(self.schema.serialize()).decode()

    def survey(self, sample: Mapping[str, pa.Array], delimiter: str | None) -> None:
        """Settles on what most of the first values suggest. Without a delimiter, they are from JSON."""
        wanted = dict(zip(sample, respelt(list(sample), self._source.named), strict=True))
        texts = {name: column for name, column in sample.items() if column.type == text.TEXT}
        surveys = {name: self._surveyed(wanted[name], each, is_json=not delimiter) for name, each in texts.items()}
        settled, fields = conventions.Conventions(surveys.values(), self._options, [delimiter]), []
        for name, column in sample.items():
            reading = settled.reading(surveys[name]) if name in surveys else text.Reading(column.type)
            if reading is None and (self._source.reads_all or wanted[name] in self._source.named):
                raise tp.DataError(f"Among the feed's first records, {conventions.question(name, surveys[name])}")
            kind, spelling = reading or text.Reading(text.TEXT)
            fields.append(pa.field(name, kind, metadata={"spelling": spelling.name}))
        self.settle(pa.schema(fields))

    def settle(self, found: pa.Schema) -> None:
        source = self._source
        fields = dict(zip(respelt(found.names, source.named), found, strict=True))
        heads = ("_kind", *source.times) if "_kind" in fields else ("_start", "_end")
        if source.kind == "changes":
            fields = {name: pa.field(name, pa.null()) for name in heads} | fields
        # An end is often null at first, and is then written like the start.
        known = [fields[name] for name in source.times if name in fields and fields[name].type != pa.null()]
        for name in source.times if known else ():
            if fields[name].type == pa.null() if name in fields else source.kind != "changes":
                fields[name] = known[0].with_name(fields[name].name if name in fields else name)
        if source.schema is not None:
            layout = {name: fields[name] for name in heads} if source.kind == "changes" else {}
            fields = layout | {each.name: self._declared(each, fields.get(each.name)) for each in source.schema}
        self.schema = pa.schema(
            each.with_type(text.TEXT) if each.type == pa.null() else each for each in fields.values()
        )

    def conformed(self, rows: pa.Table) -> pa.Table:
        """Raises one of `FAULTS` for a value that does not fit."""
        assert self.schema is not None
        source, columns = self._source, {}
        for name, field in zip(respelt(self.schema.names, source.named), self.schema, strict=True):
            column = rows[field.name].combine_chunks() if field.name in rows.schema.names else pa.nulls(len(rows))
            spelling = spellings.BY_NAME[(field.metadata or {}).get(b"spelling", b"plain").decode()]
            try:
                columns[name] = text.converted(column, text.Reading(field.type, spelling))
            except pa.ArrowException:
                raise ValueError(f"the value of {name!r} cannot be read as {field.type}") from None
            if name in source.times and source.needs_timestamps and epochs.is_epoch(field.type):
                columns[name] = epochs.as_timestamps(name, columns[name], source.resolution)
        return pa.table(columns)

    def _surveyed(self, name: str, column: pa.Array, *, is_json: bool) -> text.Survey:
        """One garbled time must not make a column of times text. Anything else that looks odd may be meant."""

        def surveyed(values: pa.Array) -> text.Survey:
            survey = conventions.new_survey(name, self._source, None, is_json=is_json)
            survey.see(values)
            return survey

        if not (whole := surveyed(column)).is_text:
            return whole
        voters = column.drop_null()[:_VOTERS]
        votes = [surveyed(voters[row : row + 1]).readings[0].type for row in range(len(voters))]
        ((commonest, count),) = Counter(votes).most_common(1)
        if 2 * count > len(votes) and (pa.types.is_temporal(commonest) or name in self._source.times):
            return surveyed(voters.filter([vote == commonest for vote in votes]))
        return whole

    def _declared(self, field: pa.Field, found: pa.Field | None) -> pa.Field:
        """As at a source, a timestamp that is declared without a zone takes that of the data, or its epoch numbers."""
        if found is None:
            return field
        is_naive = pa.types.is_timestamp(field.type) and field.type.tz is None
        is_epoch = field.name in self._source.times and epochs.is_epoch(found.type)
        return found if is_naive and (pa.types.is_timestamp(found.type) or is_epoch) else found.with_type(field.type)
