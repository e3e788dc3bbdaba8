"""The sources: how each reads its rows, and the history that it starts a plan with."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace

from tests.oracle import spans
from tests.oracle.changes import Cancel, Insert
from tests.oracle.events import OPEN, Event, History, rank
from tests.oracle.expressions import as_expression
from tests.oracle.ingress import Policy
from tests.oracle.streams import Stream


@dataclass(frozen=True)
class Source:
    policy: Policy
    as_change: Callable


def points(name, time, **options):
    def as_change(row):
        return Insert(row[time], None if row[time] is None else row[time] + 1, row)

    return _source(name, as_change, ends_are_fixed=True, **options)


def intervals(name, start, end, **options):
    return _source(name, lambda row: Insert(row[start], row[end], row), ends_are_fixed=True, **options)


def edges(name, time, by=(), delete=None, **options):
    return points(name, time, **options).then(spans.to_edges, by, delete=delete)


def upserts(name, time, id, end=None, delete=None, remember=None, **options):
    def as_change(row):
        if delete is not None and as_expression(delete).value_of(Event(0, 1, defaultdict(lambda: None, row))) is True:
            return Cancel(row)
        return Insert(row[time], row[end] if end else None if row[time] is None else row[time] + 1, row)

    remember = OPEN if remember is None else remember
    return _source(name, as_change, ends_are_fixed=end is None, id=id, remember=remember, **options)


def changes(name, clock="int", **options):
    assert clock == "int", "the oracle has only the integer clock"
    return _source(name, lambda change: change, ends_are_fixed=False, **options)


def table(name, schema=None):
    def as_static(history):
        return replace(history, cti=OPEN, is_table=True, keeps_state=True)

    rows = _source(name, lambda row: Insert(-OPEN, None, row), ends_are_fixed=True, schema=schema)
    return rows.then(as_static)


def _source(name, as_change, ends_are_fixed, schema=None, order_by=None, **policy):
    is_numbered = ends_are_fixed and "id" not in policy

    def laid_out(number, event):
        payload = {column: event.payload.get(column) for column in schema or event.payload}
        event = replace(event, behind=frozenset({(name, number, event.start, event.end, rank(payload))}))
        if order_by:
            return replace(event, payload=payload, sequence=payload[order_by])
        return replace(event, payload=payload, number=(number,) if is_numbered else None)

    def compute(ingresses):
        ingress = ingresses[name]
        events = [laid_out(*each) for each in enumerate(ingress.events())]
        watermark = max(ingress.cti, ingress.front)
        history = History(
            events=events,
            columns=tuple(schema or (ingress.entries[0].payload if ingress.entries else ())),
            horizon=ingress.horizon,
            watermark=watermark,
            least_watermark=watermark,
            cti=ingress.cti,
            ends_are_fixed=ends_are_fixed,
            has_sequence=order_by is not None,
            has_numbers=order_by is None and is_numbered,
        )
        return replace(history, keeps_state=history.has_open_event() or policy.get("remember") == OPEN)

    return Stream({name: Source(Policy(**policy), as_change)}, compute)
