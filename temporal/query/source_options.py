"""The options that every source takes. Each source spells them out in its signature, for editors and type checkers."""

import functools
import inspect
import textwrap
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, get_args

import pyarrow as pa

from temporal.model.columns import arrow_type
from temporal.model.errors import QueryError, require_choice
from temporal.model.time import ZERO, Duration, timezone_name
from temporal.query.expressions import column_name
from temporal.query.near_misses import unknown_option
from temporal.query.stream import Stream
from temporal.typing import InvalidPolicy, LatePolicy, Resolution, TimeUnit

_Arguments = ParamSpec("_Arguments")

_MEANINGS = """
schema: The payload's columns and their types. Without it they come from the first rows.
order_by: A column of sequence numbers that orders events with equal starts.
lateness: Before each row, the CTI is the greatest start so far minus this.
late: What becomes of a change behind the CTI: "drop", "adjust" or "error".
invalid: What becomes of an impossible row: "drop" or "error".
progress_by: A column whose values are feeds of their own: the CTI is that of the slowest.
per_key: Gives each value of `progress_by` a CTI of its own, which judges its rows and settles its groups.
partitions: The values of `progress_by` to wait for, even before they have spoken.
idle: Leaves out a value of `progress_by` that is more than this behind the newest.
max_jump: Holds back a row that is more than this ahead, and rejects it unless the next ten are too.
unit: Reads numbers as times since the epoch, in "s", "ms", "us" or "ns".
timezone: The zone of times that name none, and of the results.
resolution: The timestamp clock's tick: "us" or "ns".
"""


def takes_options(source: Callable[_Arguments, Stream]) -> Callable[_Arguments, Stream]:
    """Adds the options to the `Args` that end a source's docstring, and has a misspelt one refused with a hint."""
    known = inspect.signature(source).parameters

    @functools.wraps(source)
    def checked(*arguments: _Arguments.args, **options: _Arguments.kwargs) -> Stream:
        for option in options.keys() - known.keys():
            raise unknown_option(source.__name__, option, known)
        return source(*arguments, **options)

    checked.__doc__ = (inspect.getdoc(source) or "") + textwrap.indent(_MEANINGS, "    ")
    return checked


def read_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The options among a source's arguments, checked, as fields of a `Source`."""
    choices = {"late": LatePolicy, "invalid": InvalidPolicy, "unit": TimeUnit, "resolution": Resolution}
    readers: dict[str, Any] = {
        "schema": _schema,
        "order_by": lambda value: column_name(value, "order_by"),
        "lateness": lambda value: Duration.of(value, "lateness", least=0),
        "progress_by": lambda value: column_name(value, "progress_by"),
        "partitions": lambda values: tuple(sorted([values] if isinstance(values, str) else values, key=repr)),
        "idle": lambda value: Duration.of(value, "idle", least=0),
        "max_jump": lambda value: Duration.of(value, "max_jump", least=1),
        "timezone": timezone_name,
    }
    given = {option: arguments[option] for option in choices | readers if arguments.get(option) is not None}
    for option in choices.keys() & given.keys():
        require_choice(option, given[option], get_args(choices[option]))
    given |= {option: readers[option](given[option]) for option in readers.keys() & given.keys()}
    if not isinstance(per_key := arguments.get("per_key", False), bool):
        raise QueryError(f"per_key is True or False, not {per_key!r}. Name the column with progress_by=.")
    given |= {"per_key": True} if per_key else {}
    for option in given.keys() & {"partitions", "idle", "per_key"} if "progress_by" not in given else ():
        raise QueryError(f"{option}= is about the values of a column. Name it with progress_by=.")
    if "progress_by" in given:
        given.setdefault("lateness", ZERO)
    return given


def _schema(declared: Any) -> pa.Schema:
    if isinstance(declared, pa.Schema):
        declared = dict(zip(declared.names, declared.types, strict=True))
    if not isinstance(declared, Mapping) or not all(isinstance(name, str) for name in declared):
        raise QueryError(f"schema must be a dict such as {{'k': str}} or an Arrow schema, not {declared!r}.")
    return pa.schema({name: arrow_type(kind, f"Column {name!r}") for name, kind in declared.items()})
