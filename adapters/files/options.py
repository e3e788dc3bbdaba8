"""The options of `files.read`."""

import codecs
import re
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeAlias, TypedDict, get_args

import attrs
import pyarrow as pa

import temporal as tp
from temporal import hosting

WrittenFormat: TypeAlias = Literal["csv", "tsv", "jsonl", "parquet", "arrow"]
"""A format that can be written."""
Format: TypeAlias = Literal[WrittenFormat, "xlsx"]
"""A format that can be read."""
FORMATS = get_args(Format)


class ReadOptions(TypedDict, total=False):
    """The keyword options of `files.read`."""

    format: Format | None
    """The files' format. Without it, the extension decides, and then the first bytes."""
    columns: Sequence[str] | None
    """The only columns to read, in this order."""
    names: Sequence[str] | None
    """The columns' names, for a table that has no header."""
    schema: Mapping[str, Any] | pa.Schema | None
    """The types of some or all columns. The others are inferred."""
    batch_size: int | None
    """The most rows in a batch, 65,536 by default."""
    encoding: str | None
    """A text file's encoding. Without it, Unicode and the European code pages of Windows are recognised."""
    delimiter: str | None
    """The character between fields. Without it, the comma, semicolon, tab or bar that divides the first rows evenly."""
    quote: str | None
    """The character that quotes a field, or "" if none does."""
    missing: Sequence[str] | None
    """More spellings of null, in columns of any type."""
    skip_rows: int | None
    """The number of lines above the header, if it is not found by itself."""
    decimal: Literal[".", ","] | None
    """The decimal mark, for a column whose values leave it open."""
    day_first: bool | None
    """Whether a date such as 01/02/2024 has its day first, for a column whose values leave it open."""
    time_format: str | None
    """How times are written, in the codes of `datetime.strptime`, if they are not recognised."""
    timezone: str | None
    """The zone of the times that have no offset. A query's source can give it instead."""
    repeated_hour: Literal["first", "second"] | None
    """Which pass of the autumn hour is meant by local times that come twice. Without it, the rows' order must tell."""
    sheet: str | None
    """The title of a workbook's sheet."""
    explode: str | None
    """A column of lists, each item of which is to be a row. A query whose time is in a list needs none."""


@attrs.frozen
class Options:
    format: str | None = None
    columns: tuple[str, ...] | None = None
    names: tuple[str, ...] | None = None
    schema: Mapping[str, pa.DataType] = attrs.field(factory=dict)
    batch_size: int = 1 << 16
    encoding: str | None = None
    delimiter: str | None = None
    quote: str = '"'
    missing: tuple[str, ...] = ()
    skip_rows: int | None = None
    decimal: str | None = None
    day_first: bool | None = None
    time_format: str | None = None
    timezone: str | None = None
    repeated_hour: str | None = None
    sheet: str | None = None
    explode: str | None = None


def read_options(given: ReadOptions) -> Options:
    readers: dict[str, Any] = {
        "format": format_name,
        "columns": lambda value: _texts("columns", value, least=1),
        "names": _names,
        "time_format": _time_format,
        "schema": _schema,
        "batch_size": lambda value: _count("batch_size", value, least=1),
        "encoding": _encoding,
        "delimiter": lambda value: character("delimiter", value),
        "quote": lambda value: value if value == "" else character("quote", value),
        "missing": lambda value: _texts("missing", value, least=0),
        "skip_rows": lambda value: _count("skip_rows", value, least=0),
        "decimal": lambda value: _choice("decimal", value, (".", ",")),
        "day_first": lambda value: _choice("day_first", value, (True, False)),
        "timezone": _timezone,
        "repeated_hour": lambda value: _choice("repeated_hour", value, ("first", "second")),
        "sheet": str,
        "explode": str,
    }
    for name in given:
        if name not in readers:
            raise hosting.unknown_name("option", name, readers)
    return Options(**{name: readers[name](value) for name, value in given.items() if value is not None})


def format_name(value: str) -> str:
    if value not in FORMATS:
        raise hosting.unknown_name("format", value, FORMATS)
    return value


def character(option: str, value: object) -> str:
    if not isinstance(value, str) or len(value) != 1 or not value.isascii() or value in "\r\n":
        raise tp.QueryError(f"{option} must be one ASCII character other than a line break, not {value!r}.")
    return value


def _choice(option: str, value: object, choices: tuple[object, object]) -> object:
    if value not in choices:
        raise tp.QueryError(f"{option} must be {choices[0]!r} or {choices[1]!r}, not {value!r}.")
    return value


def _timezone(name: str) -> str:
    tp.points("any", time="any", timezone=name)  # refuses a zone that is unknown
    return name


def _count(option: str, value: object, least: int) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value < least:
        raise tp.QueryError(f"{option} must be a whole number, at least {least}, not {value!r}.")
    return value


def _texts(option: str, value: object, least: int) -> tuple[str, ...]:
    texts = [value] if isinstance(value, str) else value
    if not isinstance(texts, Sequence) or len(texts) < least or not all(isinstance(t, str) for t in texts):
        raise tp.QueryError(f"{option} must be a list of strings, not {value!r}.")
    return tuple(dict.fromkeys(texts))


def _names(value: Any) -> tuple[str, ...]:
    if len(names := _texts("names", value, least=1)) < len([value] if isinstance(value, str) else value):
        raise tp.QueryError(f"names must all differ, but they are {value!r}.")
    return names


def _time_format(value: object) -> str:
    if (
        not isinstance(value, str)
        or "%" not in value
        or set(re.findall("%(.?)", value)) - set("aAbBcdfGHIjmMpSuUVwWxXyYzZ%")
    ):
        raise tp.QueryError(
            f"time_format takes the codes of datetime.strptime, such as '%d/%m/%Y %H:%M', not {value!r}."
        )
    return value


def _schema(declared: object) -> dict[str, pa.DataType]:
    if isinstance(declared, pa.Schema):
        declared = dict(zip(declared.names, declared.types, strict=True))
    if not isinstance(declared, Mapping):
        raise tp.QueryError(f"schema must be a dict such as {{'k': str}} or an Arrow schema, not {declared!r}.")
    return {name: hosting.arrow_type(kind, f"Column {name!r}") for name, kind in declared.items()}


def _encoding(name: str) -> str:
    try:
        "".encode(name)
        return codecs.lookup(name).name
    except (LookupError, TypeError):
        raise tp.QueryError(f"Unknown encoding {name!r}. Use a name such as 'utf-8' or 'cp1252'.") from None
