"""Reads any number of files as one table, whose types fit all of their rows."""

import copy
import warnings
from collections.abc import Iterator

import attrs
import pyarrow as pa

import temporal as tp
from adapters.batches import BatchData
from adapters.files.blocks import Block
from adapters.files.column_types import ColumnTypes
from adapters.files.file_blocks import blocks_of
from adapters.files.local_times import TypedBlock, localised, localised_schema
from adapters.files.locating import Location
from adapters.files.options import Options
from temporal import hosting

KEPT_BYTES = 1 << 28
"""Text that takes no more memory than this is split only once."""


class FileData(BatchData):
    """All its batches have one schema, so the last rows are looked at before the first are given."""

    def __init__(self, locations: list[Location], options: Options, source: hosting.Declaration | None = None) -> None:
        self.locations, self.options, self._source = locations, options, source
        self._types = ColumnTypes(source, options)
        self._kept: dict[int, list[Block]] = {}
        self._versions: list[object] = []
        self._fitted: FileData | None = None

    def __repr__(self) -> str:
        more = f" and {len(self.locations) - 1} more" if len(self.locations) > 1 else ""
        return f"<data of {self.locations[0]}{more}>"

    def fitted_to(self, source: hosting.Declaration) -> "FileData":
        if source == self._source:
            return self
        if self._fitted is None or self._fitted._source != source:
            self._fitted = FileData(self.locations, self.options, source)
        return self._fitted

    def by_file(self) -> list["FileData"]:
        """The data of each file, in the types that fit them all, for other processes to read."""
        self.schema  # noqa: B018 (it settles the types)
        parts = [copy.copy(self) for _ in self.locations]
        for part, location, version in zip(parts, self.locations, self._versions, strict=True):
            part.locations, part._versions, part._kept, part._fitted = [location], [version], {}, None
        return parts

    @property
    def schema(self) -> pa.Schema:
        versions: list[object] = [location.version() for location in self.locations]
        if versions != self._versions:
            self._find_types()
            self._versions = versions
        return localised_schema(self._types.schema, self._source, self.options)

    def _batches(self, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        size, types, (kept, self._kept) = self.options.batch_size, self._types, (self._kept, {})
        for number, location in enumerate(self.locations):
            blocks = filter(len, kept.pop(number, None) or self._blocks(location))
            for _, rows, _ in localised(
                (TypedBlock(each, types.typed(each)) for each in blocks), self._source, self.options
            ):
                yield from (rows.slice(first, size) for first in range(0, len(rows), size))

    def _blocks(self, location: Location) -> Iterator[Block]:
        for block in blocks_of(location, str(location), self.options, self._source):
            if block.unreadable:
                raise block.unreadable[0].error()
            yield attrs.evolve(block, record_at=None)

    def _find_types(self) -> None:
        self._types, self._kept = types, kept = ColumnTypes(self._source, self.options), dict[int, list[Block]]()
        names, size = dict[str, list[str]](), 0
        types.add(self.options.columns or ())
        for number, location in enumerate(self.locations):
            blocks: list[Block] = []
            for block in self._blocks(location):
                types.see(block)
                names[str(location)] = list(dict.fromkeys([*names.get(str(location), ()), *block.columns]))
                if block.typed and block.typed == block.columns.keys():  # the file's own schema has told all
                    break
                size += sum(
                    each.nbytes for each in (*block.columns.values(), *(v for _, v in block.converted.values()))
                )
                blocks = [*blocks, block] if size <= KEPT_BYTES else []
            else:
                kept[number] = blocks
        # Spark writes a file without even a header for an empty partition.
        self._require_columns({location: found for location, found in names.items() if found})
        if types.is_in_doubt and self._source:
            for block in (block for location in self.locations for block in self._blocks(location)):
                types.see_unread(block)
        types.settle()
        if not types.schema:
            raise self.locations[0].error("it has no columns to read. If it may be empty, give schema=.")

    def _require_columns(self, names: dict[str, list[str]]) -> None:
        options, source, is_json = self.options, self._source, self.locations[0].format == "jsonl"
        known = list(dict.fromkeys(name for found in names.values() for name in found))
        self._types.add(() if known else options.schema)
        needed = source.times[: 1 if is_json or source.kind == "changes" else None] if source else ()
        has_columns = bool(known or (options.columns and not options.schema))
        for name in (*(options.columns or options.schema), *needed) if has_columns else ():
            if name not in known:
                every = next(blocks_of(self.locations[0], "", attrs.evolve(options, columns=None), source), None)
                raise self.locations[0].error(
                    str(hosting.unknown_name("column", name, [*known, *(every.columns if every is not None else ())]))
                )
        # JSON leaves out a null, but a header that differs is more likely a mistake.
        for location, found in names.items() if not is_json else ():
            if lacking := [name for name in known if name not in found]:
                message = f"{location} lacks the column(s) {lacking} of other files, so they are null there."
                warnings.warn(message, tp.TemporalWarning, stacklevel=2)
                break
