"""Sources: named inputs, and how their rows become events."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, TypeAlias, get_args

import pyarrow as pa

from temporal.model.columns import RESERVED, require_columns
from temporal.model.errors import QueryError, require_choice
from temporal.model.time import Duration, DurationLike
from temporal.query.expressions import Expr, column_name, column_names, condition_term
from temporal.query.nodes import Source, ToEdges
from temporal.query.source_options import read_options, takes_options
from temporal.query.stream import Stream
from temporal.query.terms import LIFETIME
from temporal.typing import ClockKind, InvalidPolicy, LatePolicy, Resolution, TimeUnit

_CLOCKS = {"int": "int", "integer": "int", "timestamp": "timestamp", "datetime": "timestamp"}


Schema: TypeAlias = Mapping[str, Any] | pa.Schema
"""Columns and their types: `{name: Python or Arrow type}`, or an Arrow schema."""
Time: TypeAlias = str | Sequence[str]
"""The column that holds a time, or a pair of columns for its date and its time of day."""


@takes_options
def points(
    name: str,
    time: Time,
    *,
    schema: Schema | None = None,
    order_by: str | None = None,
    lateness: DurationLike | None = None,
    late: LatePolicy = "drop",
    invalid: InvalidPolicy = "drop",
    progress_by: str | None = None,
    per_key: bool = False,
    partitions: Iterable[Any] | None = None,
    idle: DurationLike | None = None,
    max_jump: DurationLike | None = None,
    unit: TimeUnit | None = None,
    timezone: str | None = None,
    resolution: Resolution = "us",
) -> Stream:
    """Rows that each happen at one time, and last one tick.

    Args:
        name: What the data is bound to when the query runs.
        time: A column, or a date and a time column.
    """
    return Stream(_source(name, "points", locals(), **_times(time=time)))


@takes_options
def intervals(
    name: str,
    start: Time,
    end: Time,
    *,
    schema: Schema | None = None,
    order_by: str | None = None,
    lateness: DurationLike | None = None,
    late: LatePolicy = "drop",
    invalid: InvalidPolicy = "drop",
    progress_by: str | None = None,
    per_key: bool = False,
    partitions: Iterable[Any] | None = None,
    idle: DurationLike | None = None,
    max_jump: DurationLike | None = None,
    unit: TimeUnit | None = None,
    timezone: str | None = None,
    resolution: Resolution = "us",
) -> Stream:
    """Rows that live over `[start, end)`.

    Args:
        name: What the data is bound to when the query runs.
        start: The column of the starts, or a date and a time column.
        end: The column or columns of the ends. A null end is open.
    """
    return Stream(_source(name, "intervals", locals(), **_times(start=start, end=end)))


@takes_options
def edges(
    name: str,
    time: Time,
    by: str | Sequence[str] | None = None,
    delete: Expr | str | None = None,
    *,
    schema: Schema | None = None,
    order_by: str | None = None,
    lateness: DurationLike | None = None,
    late: LatePolicy = "drop",
    invalid: InvalidPolicy = "drop",
    progress_by: str | None = None,
    per_key: bool = False,
    partitions: Iterable[Any] | None = None,
    idle: DurationLike | None = None,
    max_jump: DurationLike | None = None,
    unit: TimeUnit | None = None,
    timezone: str | None = None,
    resolution: Resolution = "us",
) -> Stream:
    """Rows that each hold until the next of their key.

    Args:
        name: What the data is bound to when the query runs.
        time: A column, or a date and a time column.
        by: The key's columns. Without them, each row holds until the next of all.
        delete: A condition. A row that satisfies it only ends the last of its key.
    """
    source = _source(name, "points", locals(), **_times(time=time))
    return Stream(ToEdges(source, column_names(by, "by"), delete=None if delete is None else condition_term(delete)))


@takes_options
def upserts(
    name: str,
    time: Time,
    id: str | Sequence[str],
    end: Time | None = None,
    delete: Expr | str | None = None,
    *,
    remember: DurationLike | None = None,
    schema: Schema | None = None,
    order_by: str | None = None,
    lateness: DurationLike | None = None,
    late: LatePolicy = "drop",
    invalid: InvalidPolicy = "drop",
    progress_by: str | None = None,
    per_key: bool = False,
    partitions: Iterable[Any] | None = None,
    idle: DurationLike | None = None,
    max_jump: DurationLike | None = None,
    unit: TimeUnit | None = None,
    timezone: str | None = None,
    resolution: Resolution = "us",
) -> Stream:
    """Rows that each replace the event with their id, and may move it. Amending one that began behind the CTI is late.

    Args:
        name: What the data is bound to when the query runs.
        time: The event's start: a column, or a date and a time column.
        id: The column or columns that name an event.
        end: The event's end, which is open where it is null. Without it, events are points.
        delete: A condition. A row that satisfies it cancels its id's event, and needs no other columns.
        remember: How far the CTI must pass an event's end before its id is forgotten, so that a row with that id is
            a new event. Without it, ids are kept for ever.
    """
    condition = None if delete is None else condition_term(delete)
    if condition is not None and condition.reads & LIFETIME:
        raise QueryError("delete= cannot read _start or _end, which a cancel lacks. Name the time's own column.")
    if not column_names(id, "id"):
        raise QueryError("upserts needs id=, the column or columns by which a row names its event.")
    times = _times(time=time) if end is None else _times(time=time, end=end)
    return Stream(_source(name, "upserts", locals(), delete=condition, **times, **_identity(id, remember)))


@takes_options
def changes(
    name: str,
    id: str | Sequence[str] | None = None,
    clock: ClockKind | type[int] | type[datetime] | None = None,
    *,
    remember: DurationLike | None = None,
    schema: Schema | None = None,
    order_by: str | None = None,
    lateness: DurationLike | None = None,
    late: LatePolicy = "drop",
    invalid: InvalidPolicy = "drop",
    progress_by: str | None = None,
    per_key: bool = False,
    partitions: Iterable[Any] | None = None,
    idle: DurationLike | None = None,
    max_jump: DurationLike | None = None,
    unit: TimeUnit | None = None,
    timezone: str | None = None,
    resolution: Resolution = "us",
) -> Stream:
    """`Insert`, `Retract`, `Cancel` and `Cti` items, or tables laid out like `Changes.table`.

    Args:
        name: What the data is bound to when the query runs.
        id: The column or columns that name an event. A retraction then needs only the id and the new end, a `Cancel`
            only the id, and an insert with a live id replaces that event.
        clock: "int" or "timestamp". Without it, the first time that arrives decides.
        remember: As for `upserts`, whose rule for late amendments then holds too. Without it, an id is free again
            once the CTI has passed its event's end.
    """
    kind = None if clock is None else _CLOCKS.get(getattr(clock, "__name__", str(clock)), clock)
    if kind is not None:
        require_choice("clock", kind, get_args(ClockKind))
    return Stream(_source(name, "changes", locals(), clock=kind, **_identity(id, remember)))


def table(name: str, schema: Schema | None = None) -> Stream:
    """Static rows, valid for all time, for the right side of a join. Push them before the other side.

    Args:
        name: What the data is bound to when the query runs.
        schema: The columns and their types. Without it they come from the first rows.
    """
    return Stream(_source(name, "table", locals()))


def _identity(id: str | Sequence[str] | None, remember: DurationLike | None) -> dict[str, Any]:
    """The fields of a `Source` for its ids."""
    names = column_names(id, "id")
    if remember is not None and not names:
        raise QueryError("remember= says how long ids are kept. Name their column with id=.")
    kept_for = None if remember is None else Duration.of(remember, "remember", least=0)
    return {"id": names[0] if len(names) == 1 else names or None, "remember": kept_for}


def _times(**given: Any) -> dict[str, Any]:
    """The fields of a `Source` for its start and its end, each a column or a pair of them."""
    times = []
    for role, value in given.items():
        names = tuple(column_name(each, role) for each in (value if isinstance(value, list | tuple) else [value]))
        if not 1 <= len(set(names)) == len(names) <= 2:
            raise QueryError(f"{role} takes a column's name, or those of a date and a time column, not {value!r}.")
        times.append(names)
    if times[0][0] == times[-1][0] and len(times[0]) != len(times[-1]):
        raise QueryError(f"start and end share the column {times[0][0]!r}, so give each its time of day.")
    fields = dict(zip(("start", "end"), (names[0] for names in times), strict=False))
    return fields | {"times_of_day": tuple(names for names in times if len(names) == 2)}


def _source(name: str, kind: str, arguments: Mapping[str, Any], **fields: Any) -> Source:
    if not isinstance(name, str) or not name:
        raise QueryError(f"A source's first argument is its name, not {type(name).__name__}. Data comes later.")
    given = read_options(arguments)
    source = Source(name, kind, **fields, **given)
    if source.schema is not None:
        for reserved in set(source.schema.names).intersection(RESERVED) - {source.start, source.end}:
            raise QueryError(f"schema= lists the payload's columns, and {reserved!r} is the engine's own.")
        require_columns(source.own_columns, source.schema.names)
    return source
