"""A sheet of an xlsx workbook. Its cells are read as the text that a CSV would have, and typed in the same way."""

import contextlib
import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

import temporal as tp
from adapters.files.base import File
from adapters.files.header import SAMPLE_ROWS, Record, folded, header_among, names_in
from adapters.files.text import TEXT
from temporal import hosting

MOST_SHARED_TEXT = 1 << 28
"""A workbook's distinct texts are held in memory."""
_ROWS_AT_ONCE = 1 << 13


class Spreadsheet(File):
    def stored_types(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(self._names, TEXT)

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        width, records = len(self._names), self._data()
        while part := list(itertools.islice(records, _ROWS_AT_ONCE)):
            for record in part:
                if any(record.fields[width:]):
                    raise self.location.error("a cell is to the right of the table. Give it a header.", record.line)
            columns = itertools.zip_longest(self._names, *(record.fields[:width] for record in part))
            yield pa.record_batch([pa.array([c or None for c in each[1:]], TEXT) for each in columns], self._names)

    def place(self, row: int) -> str:
        return f"{self.location}, line {next(itertools.islice(self._data(), row, None)).line}"

    def _data(self) -> Iterator[Record]:
        title, sample = self._sheet
        with self._workbook() as workbook:
            yield from (record for record in _records(workbook[title]) if record.line > sample[0].line)

    @cached_property
    def _names(self) -> list[str]:
        _, sample = self._sheet
        if not sample:
            return []
        line, fields = sample[0]
        width = max(max(record.filled) + 1 for record in sample)
        return names_in(Record(line, [*fields, *[""] * width][:width]), self.location)

    @cached_property
    def _sheet(self) -> tuple[str, list[Record]]:
        """Its title, and its header and first rows."""
        chosen = self.options.sheet
        with self._workbook() as workbook:
            if chosen and chosen not in workbook.sheetnames:
                raise self.location.error(str(hosting.unknown_name("sheet", chosen, workbook.sheetnames)))
            sheets = [workbook[chosen]] if chosen else [s for s in workbook.worksheets if s.sheet_state == "visible"]
            samples = {sheet.title: sample for sheet in sheets if (sample := self._sample(sheet))}
        wanted = set(map(folded, self.expected))
        tables = [title for title, rows in samples.items() if len(rows) > 1 and len(rows[0].filled) > 1]
        tables = [title for title in tables if wanted <= set(map(folded, samples[title][0].fields))] or tables
        if len(tables) > 1:
            raise self.location.error(f"the sheets {tables} all hold tables. Choose one with sheet=.")
        title = next(iter(tables or samples), "")
        return title, samples.get(title, [])

    def _sample(self, sheet: Any) -> list[Record]:
        skipped = self.options.skip_rows
        records = list(itertools.islice((each for each in _records(sheet) if each.line > (skipped or 0)), SAMPLE_ROWS))
        return records[header_among(records, self.expected) :] if skipped is None else records

    @contextlib.contextmanager
    def _workbook(self) -> Iterator[Any]:
        import openpyxl

        try:
            with self.location.open() as stream:
                content = io.BytesIO(stream.read())
            with zipfile.ZipFile(content) as archive:
                size = sum(each.file_size for each in archive.infolist() if "worksheets/" not in each.filename)
            if size > MOST_SHARED_TEXT:
                raise self.location.error(f"its texts pass the limit of {MOST_SHARED_TEXT >> 20} MB. Save it as CSV.")
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # of styles that it passes over
                workbook = openpyxl.load_workbook(content, read_only=True, data_only=True)
            with contextlib.closing(workbook):
                yield workbook
        except tp.TemporalError:
            raise
        except Exception as error:  # openpyxl lets out whatever its XML and zip readers raise
            raise self.explain(error) from None


def _records(sheet: Any) -> Iterator[Record]:
    sheet.reset_dimensions()  # some programs write a wrong size
    for line, cells in enumerate(sheet.iter_rows(), 1):
        if any(fields := list(map(_text, cells))):
            yield Record(line, fields)


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.datetime):
        is_date = value.time() == datetime.time() and "h" not in cell.number_format.lower()
        return value.date().isoformat() if is_date else value.isoformat()
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # shown with leading zeros
        return f"{value:0{len(cell.number_format)}}"
    if isinstance(value, float) and re.search(r"\.\d{3}$", str(value)):  # which could pass for thousands
        return f"{value}0"
    return "" if value is None else str(value).strip()
