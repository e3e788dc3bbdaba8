"""The flags for the options of `files.read`, which several commands take."""

import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer


def _flag(kind: Any, help: str, metavar: str | None, *names: str) -> Any:
    option = typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Reading files (seldom needed)")
    return Annotated[kind | None, option]


_FLAGS = {
    "input_format": _flag(str, "The input's format: csv, tsv, jsonl, parquet, arrow or xlsx.", "FORMAT"),
    "delimiter": _flag(str, "The character between fields; 'tab' for a tab.", "CHAR"),
    "quote": _flag(str, "The character that quotes fields; '' for none.", "CHAR"),
    "encoding": _flag(str, "The text's encoding, such as cp1251.", "NAME"),
    "decimal": _flag(str, "The decimal mark: . or ,", "CHAR"),
    "day_first": _flag(bool, "Which comes first in a date such as 01/02/2024.", None, "--day-first/--month-first"),
    "time_format": _flag(str, "How times are written, in strptime's codes, such as %d/%b/%Y.", "FORMAT"),
    "timezone": _flag(str, "The zone of times without an offset.", "ZONE"),
    "repeated_hour": _flag(str, "Which pass of the autumn hour is meant.", "first|second"),
    "missing": _flag(list[str], "Another spelling of null.", "TEXT"),
    "types": _flag(list[str], "A column's type: str, int, float, bool or datetime.", "COLUMN=TYPE", "--type"),
    "skip_rows": _flag(int, "The number of lines above the header.", "N"),
    "names": _flag(str, "The columns of a table without a header.", "A,B,C"),
    "sheet": _flag(str, "The sheet to read from a workbook.", "TITLE"),
}


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer these flags in place of the command's `**` parameter, which then receives them."""
    *own, _ = inspect.signature(command).parameters.values()
    flags = [
        inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=k) for n, k in _FLAGS.items()
    ]
    command.__signature__ = inspect.Signature([*own, *flags])  # type: ignore[attr-defined]
    command.__annotations__ |= _FLAGS
    return command
