"""The incremental decoder, through which go a whole file, a growing one and a pipe.

    bytes -> lines -> records -> columns as they are stored -> typed rows
             lines.py  delimited.py, json_records.py           column_types.py

It keeps no bytes: it says how many it has used, and is given the rest again with whatever has come since. So a feed
can go on from an offset and the decoder's saved state.
"""

from typing import Any

import numpy as np
import pyarrow as pa

import temporal as tp
from adapters.files.blocks import Block, Unreadable
from adapters.files.delimited import DelimitedSplitter, Layout
from adapters.files.json_documents import SURE_DOCUMENT, too_long
from adapters.files.json_records import JsonSplitter
from adapters.files.lines import Transcoder
from adapters.files.options import Options
from temporal import hosting


class Decoder:
    """`name` is how messages speak of the bytes."""

    def __init__(
        self,
        name: str,
        format: str,
        options: Options,
        source: hosting.Declaration | None,
        saved: dict[str, Any] | None = None,
    ) -> None:
        saved, self._name = saved or {}, name
        self._line, self._is_in_long_line = saved.get("line", 1), saved.get("in_long_line", False)
        self._text = Transcoder(options.encoding, saved.get("encoding"))
        self._splitter: DelimitedSplitter | JsonSplitter = JsonSplitter(name, declared_decimals(options, source))
        if format != "jsonl":
            self._splitter = DelimitedSplitter(name, format, options, expected_names(options, source))
            if saved.get("header"):
                self._splitter.layout = Layout(*(saved[field] for field in Layout._fields if field in saved))
        self.limit = self._splitter.limit
        """The longest record. Given more bytes than this, it always uses some."""

    def save(self) -> dict[str, Any]:
        layout = getattr(self._splitter, "layout", None)
        own = {"line": self._line, "in_long_line": self._is_in_long_line, "encoding": self._text.encoding}
        return own | (layout._asdict() if layout else {})

    def decode(self, raw: bytes, *, is_final: bool, most: int = 1 << 62) -> tuple[Block | None, int]:
        """Up to `most` of the whole records that the bytes begin with, and how many bytes it has used."""
        is_start = self._line == 1 and not self._is_in_long_line
        lines = self._text.lines(raw, is_start=is_start, is_final=is_final) if raw else None
        if lines is None or not (lines.size or len(raw) > self.limit):
            return None, 0
        if is_start and isinstance(self._splitter, JsonSplitter) and SURE_DOCUMENT.match(lines.data):
            raise tp.DataError(
                f"{self._name} is a JSON array, or has objects that span several lines, so it cannot be read as it "
                "grows. Write one object on each line, or read it whole: with files.read, or from a Folder."
            )
        is_long = np.diff(lines.raw_bounds) > self.limit
        if self._is_in_long_line or not lines.size or is_long[0]:
            return self._pass_long_line(raw, int(lines.raw_bounds[1]) if lines.size else None)
        if is_long.any():
            lines, is_final = lines.until(int(is_long.argmax())), True
        block, count = self._splitter.split(lines, self._line, most, self._text.complaint, is_final=is_final)
        if not count and len(raw) > self.limit:
            block, count = self._splitter.split(lines, self._line, 1, self._text.complaint, is_final=True)
        self._line += count
        return block if count else None, int(lines.raw_bounds[count])

    def _pass_long_line(self, raw: bytes, end: int | None) -> tuple[Block, int]:
        """Makes part of a line that is too long a bad record, so that the line is never in memory whole."""
        used = end or len(raw) - len(raw) % 4  # no character of any width is cut
        fault = Unreadable.of(f"{self._name}, line {self._line}", too_long(self.limit), raw[:used])
        self._line, self._is_in_long_line = self._line + (end is not None), end is None
        return Block({}, np.arange(0), str, unreadable=[fault]), used


def expected_names(options: Options, source: hosting.Declaration | None) -> tuple[str, ...]:
    """The names by which a header can be told."""
    return (source.times[:1] if source else ()) or options.columns or ()


def declared_decimals(options: Options, source: hosting.Declaration | None) -> dict[str, pa.DataType]:
    declared = {field.name: field.type for field in (source and source.schema) or ()} | dict(options.schema)
    return {name: kind for name, kind in declared.items() if pa.types.is_decimal(kind)}
