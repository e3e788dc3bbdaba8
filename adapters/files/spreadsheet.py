"""A sheet of an xlsx workbook. Its cells are read as the text that a CSV would have, and typed in the same way."""

import contextlib
import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa

import temporal as tp
from adapters.files.base import File
from adapters.files.blocks import TEXT
from adapters.files.header import SAMPLE_ROWS, Record, folded, header_among, names_in
from temporal import hosting

MOST_SHARED_TEXT = 1 << 28
"""A workbook's distinct texts are held in memory."""
_ROWS_AT_ONCE = 1 << 13
_UNCALCULATED = "has a formula without a saved value. Open the workbook in a spreadsheet program, and save it"


class _Fault(str):
    """A cell without a value: an error such as `#DIV/0!`, or, as empty text, a formula that was never calculated."""


class Spreadsheet(File):
    def stored_types(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(self._names, TEXT)

    def batches(self, names: Sequence[str]) -> Iterator[pa.RecordBatch]:
        width, records = len(self._names), self._data(list(map(self._names.index, names)))
        while part := list(itertools.islice(records, _ROWS_AT_ONCE)):
            columns = itertools.zip_longest(self._names, *(record.fields[:width] for record in part))
            yield pa.record_batch([pa.array([c or None for c in each[1:]], TEXT) for each in columns], self._names)

    def place(self, row: int) -> str:
        return f"{self.location}, line {next(itertools.islice(self._data(()), row, None)).line}"

    def _data(self, read: Sequence[int]) -> Iterator[Record]:
        """The rows that are not blank. The columns at the places in `read` must have no faults."""
        (title, sample), width = self._sheet, len(self._names)
        header = (self.options.skip_rows or 0) if self.options.names else sample[0].line
        with self._workbook() as workbook:
            for record in itertools.dropwhile(lambda each: each.line <= header, self._records(workbook[title])):
                self._require_values(record, read)
                if any(record.fields[width:]):
                    raise self.location.error("a cell is to the right of the table. Name its column.", record.line)
                if any(record.fields):
                    yield record

    def _require_values(self, record: Record, places: Iterable[int]) -> None:
        from openpyxl.utils import get_column_letter

        for place in places:
            field = record.fields[place] if place < len(record.fields) else ""
            if isinstance(field, _Fault) and not (field and field in self.options.missing):
                problem = f"has the error {field}. Mend its formula, or list it in missing=" if field else _UNCALCULATED
                raise self.location.error(f"the cell {get_column_letter(place + 1)}{record.line} {problem}.")

    @cached_property
    def _names(self) -> list[str]:
        _, sample = self._sheet
        if not sample or self.options.names:
            return list(self.options.names or ()) if sample else []
        line, fields = sample[0]
        width = max(max(record.filled) + 1 for record in sample)
        self._require_values(sample[0], range(width))
        return names_in(Record(line, [*fields, *[""] * width][:width]))

    @cached_property
    def _sheet(self) -> tuple[str, list[Record]]:
        """The chosen sheet's title, and its header and first rows."""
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
        filled = (each for each in self._records(sheet) if each.line > (skipped or 0) and any(each.fields))
        records = list(itertools.islice(filled, SAMPLE_ROWS))
        return records if self.options.names or skipped is not None else records[header_among(records, self.expected) :]

    def _records(self, sheet: Any) -> Iterator[Record]:
        # openpyxl gives either values or formulas, so a second reader goes as far as there are cells in doubt.
        formulas = self._formula_rows(sheet.title)
        for line, cells in _rows(sheet):
            fields = list(map(_text, cells))
            if in_doubt := [place for place, cell in enumerate(cells) if self._may_be_uncalculated(cell)]:
                written = next(row for number, row in formulas if number == line)
                for place in in_doubt:
                    fields[place] = _Fault() if written[place].data_type == "f" else fields[place]
            yield Record(line, fields)

    def _formula_rows(self, title: str) -> Iterator[tuple[int, Any]]:
        with self._workbook(data_only=False) as workbook:
            yield from _rows(workbook[title])

    def _may_be_uncalculated(self, cell: Any) -> bool:
        if cell.value is None:  # a gap has no coordinate, and a formula that gave empty text has the type "str"
            return hasattr(cell, "coordinate") and (cell.data_type != "str" or self._awaits_calculation)
        return bool(cell.value == 0 and self._awaits_calculation)

    @cached_property
    def _awaits_calculation(self) -> bool:
        """Libraries that cannot calculate set this flag, and XlsxWriter saves 0 as the value of every formula."""
        with self.location.open() as stream, zipfile.ZipFile(io.BytesIO(stream.read())) as archive:
            return bool(re.search(rb'fullCalcOnLoad="(1|true)"', archive.read("xl/workbook.xml")))

    @contextlib.contextmanager
    def _workbook(self, *, data_only: bool = True) -> Iterator[Any]:
        import openpyxl

        try:
            with self.location.open() as stream:
                content = io.BytesIO(stream.read())
            with zipfile.ZipFile(content) as archive:
                size = sum(each.file_size for each in archive.infolist() if "worksheets/" not in each.filename)
            if size > MOST_SHARED_TEXT:
                raise self.location.error(f"its texts pass the limit of {MOST_SHARED_TEXT >> 20} MB. Save it as CSV.")
            with warnings.catch_warnings(action="ignore", category=UserWarning):  # of styles that it passes over
                workbook = openpyxl.load_workbook(content, read_only=True, data_only=data_only)
            with contextlib.closing(workbook):
                yield workbook
        except tp.TemporalError:
            raise
        except Exception as error:  # openpyxl lets out whatever its XML and zip readers raise
            raise self.explain(error) from None


def _rows(sheet: Any) -> Iterator[tuple[int, Any]]:
    sheet.reset_dimensions()  # some programs write a wrong size
    return enumerate(sheet.iter_rows(), 1)


def _text(cell: Any) -> str:
    value = cell.value
    if cell.data_type == "e" and value != "#N/A":  # which stands for a missing value
        return _Fault(value or "")
    if isinstance(value, datetime.datetime):
        is_date = value.time() == datetime.time() and "h" not in cell.number_format.lower()
        return value.date().isoformat() if is_date else value.isoformat()
    if type(value) is int and re.fullmatch("00+", cell.number_format):  # shown with leading zeros
        return f"{value:0{len(cell.number_format)}}"
    if isinstance(value, float) and re.search(r"\.\d{3}$", str(value)):  # which could pass for thousands
        return f"{value}0"
    return "" if value is None else str(value).strip()
