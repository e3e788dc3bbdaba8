"""The span operators, each a function from a history to a history."""

from dataclasses import replace

from tests.oracle.events import OPEN, as_names, groups, in_event_order
from tests.oracle.expressions import as_expression, lit


def where(history, condition):
    condition = as_expression(condition)
    kept = [event for event in history.events if condition.value_of(event) is True]
    return replace(history, events=kept, cti=_cti_after_reading(history, [condition]))


def select(history, *names, **columns):
    return _project(history, {name: name for name in names} | columns, keeps_others=False)


def with_columns(history, **columns):
    return _project(history, columns, keeps_others=True)


def rename(history, mapping=None, /, **new_names):
    new_names = (mapping or {}) | new_names
    return _map_payloads(history, lambda row: {new_names.get(name, name): row[name] for name in row})


def drop(history, *names):
    return _map_payloads(history, lambda row: {name: row[name] for name in row if name not in names})


def explode(history, column):
    events = [
        replace(event, payload=event.payload | {column: item})
        for event in history.events
        for item in event.payload[column] or []
    ]
    return replace(history, events=events)


def unnest(history, column, prefix=""):
    """The fields are read off the values, so some event must have a struct that is not null."""
    fields = dict.fromkeys(field for event in history.events for field in event.payload[column] or ())

    def spread(row):
        struct = {prefix + field: (row[column] or {}).get(field) for field in fields}
        return {k: v for name in row for k, v in (struct if name == column else {name: row[name]}).items()}

    return _map_payloads(history, spread)


def shift_time(history, by):
    return replace(
        history,
        events=[replace(event, start=event.start + by, end=event.end + by) for event in history.events],
        horizon=history.horizon + by,
        watermark=history.watermark + by,
        least_watermark=history.least_watermark + by,
        cti=history.cti + by,
    )


def with_duration(history, duration):
    duration = lit(OPEN) if duration is None else as_expression(duration)
    events = [
        replace(event, end=event.start + length)
        for event in history.events
        if (length := duration.value_of(event)) is not None and length > 0
    ]
    return replace(history, events=events, cti=_cti_after_reading(history, [duration]), ends_are_fixed=True)


def to_points(history, at="start"):
    if at == "start":
        return with_duration(history, 1)
    events = [replace(event, start=event.end - 1) for event in history.events if event.end != OPEN]
    # An end that moves to the CTI, or away from it, has its last tick just before.
    cti = history.cti if history.ends_are_fixed else history.cti - 1
    return replace(history, events=events, cti=cti, ends_are_fixed=True)


def to_edges(history, by=(), order_by=None, delete=None):
    events = []
    for group in groups(in_event_order(history.events, order_by), as_names(by)):
        ends = [event.start for event in group[1:]] + [OPEN]
        events += [
            replace(event, end=end)
            for event, end in zip(group, ends, strict=True)
            if end > event.start and (delete is None or as_expression(delete).value_of(event) is not True)
        ]
    return replace(history, events=events, ends_are_fixed=False, keeps_state=True, knows_due=not history.is_windowed)


def _project(history, columns, keeps_others):
    columns = {name: as_expression(column) for name, column in columns.items()}

    def projected(event):
        computed = {name: column.value_of(event) for name, column in columns.items()}
        return replace(event, payload=event.payload | computed if keeps_others else computed)

    events = [projected(event) for event in history.events]
    names = tuple(dict.fromkeys(history.columns) | columns if keeps_others else columns)
    return replace(history, events=events, columns=names, cti=_cti_after_reading(history, columns.values()))


def _map_payloads(history, function):
    events = [replace(event, payload=function(event.payload)) for event in history.events]
    return replace(history, events=events, columns=tuple(function(dict.fromkeys(history.columns))))


def _cti_after_reading(history, expressions):
    return history.settled_until() if any(each.reads_end for each in expressions) else history.cti
