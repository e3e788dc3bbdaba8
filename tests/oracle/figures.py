"""A figure for each event, worked out afresh from its whole group, and `window_join`."""

from collections import namedtuple
from dataclasses import dataclass, replace

from tests.oracle import statistics
from tests.oracle.events import Event, also_from, groups, in_event_order
from tests.oracle.expressions import Expression
from tests.oracle.more_windows import Rows
from tests.oracle.records import plain
from tests.oracle.two_streams import Pairing, _combined

Span = namedtuple("Span", "start end")
Needs = namedtuple("Needs", "order_by lead is_unbounded frame")


@dataclass(frozen=True)
class Placed(Event):
    """An event that knows its group, in event order, and its own place there."""

    group: list = ()
    place: int = 0


def lag(x, n=1, order_by=None):
    return _shifted(x, -n, order_by)


def lead(x, n=1, order_by=None):
    return _shifted(x, n, order_by)


def ewm_mean(x, alpha=None, half_life=None, order_by=None):
    def share(elapsed):
        if isinstance(half_life, str):
            return 1 - 0.5 ** (elapsed / int(half_life.removesuffix("i")))
        return alpha or 1 - 0.5 ** (1 / half_life)

    def frame(event):
        return event.group[: event.place + 1]

    def value_of(event):
        values = [(each.start, x.value_of(each)) for each in frame(event)]
        values = [(time, float(value)) for time, value in values if value is not None]
        if not values:
            return None
        (last, mean), size = values[0], sum(abs(value) for _, value in values)
        for time, value in values[1:]:
            weight, last = share(time - last), time
            mean = value if weight == 1 else mean if weight == 0 else (1 - weight) * mean + weight * value
        return statistics.Approximate(mean, size)

    return _figure(value_of, x, Needs(order_by, 0, True, frame))


def over(aggregate, size=None, closed="right", order_by=None):
    def frame(event):
        if isinstance(size, int):
            return [each for each in event.group if _is_within(each.start, event.start - size, event.start, closed)]
        earliest = event.place - size.size if isinstance(size, Rows) else -1
        return [each for each in event.group if _is_within(each.place, earliest, event.place, closed)]

    def value_of(event):
        members = frame(event)
        if isinstance(size, int):
            span = Span(event.start - size + (closed in ("right", "none")), event.start + (closed in ("right", "both")))
            return _aggregated(aggregate, members, span)
        return _aggregated(aggregate, members, members and Span(members[0].start, members[-1].start + 1))

    figure = _figure(value_of, aggregate, Needs(order_by, 0, not isinstance(size, int), frame))
    figure.reads_end |= aggregate.is_time_sensitive
    return figure


def with_figures(history, step, keys, expire, /, *arguments, **options):
    """Runs `where`, `select` or `with_columns` over events that know their groups."""
    given = [each for each in (*arguments, *options.values()) if isinstance(each, Expression)]
    needs = [need for each in given for need in each.figures]
    if not needs:
        return step(history, *arguments, **options)
    order_by = next((need.order_by for need in needs if need.order_by), None)
    runs, placed = groups(in_event_order(history.events, order_by), keys, expire), []
    for run in runs:
        group = []
        group += [Placed(**vars(event), group=group, place=place) for place, event in enumerate(run)]
        placed += [also_from(event, [each for need in needs for each in need.frame(event)]) for event in group]
    result = step(replace(history, events=placed), *arguments, **options)
    cti = result.cti
    for need in needs:
        waiting = [run for run in runs if need.lead and (expire is None or run[-1].start + expire >= cti)]
        cti = min([cti] + [event.start for run in waiting for event in [e for e in run if e.start < cti][-need.lead :]])
    is_kept = expire is None and any(need.is_unbounded or need.lead for need in needs)
    return replace(
        result,
        events=[Event(*(getattr(event, name) for name in Event.__dataclass_fields__)) for event in result.events],
        cti=cti,
        keeps_state=history.keeps_state or is_kept,
        knows_due=not history.is_windowed,
    )


def window_join(left, right, aggregates, on=None, before=0, after=0, closed="both"):
    pairing, events = Pairing(left, right, on), []
    for event in left.events:
        low, high = event.start - before, event.start + after
        members = [
            other
            for other in in_event_order(right.events)
            if pairing.has_equal_keys(event, other) and _is_within(other.start, low, high, closed)
        ]
        span = Span(low + (closed in ("right", "none")), high + (closed in ("right", "both")))
        points = [Span(other.start, other.start + 1) for other in members]
        results = {name: plain(each.of(members, points, span)) for name, each in aggregates.items()}
        events.append(also_from(replace(event, payload=event.payload | results), members))
    known = right.settled_until() if any(each.reads_end for each in aggregates.values()) else right.cti
    waiting = [event.start for event in left.events if event.start + after - (closed in ("left", "none")) >= known]
    columns = tuple(dict.fromkeys([*left.columns, *aggregates]))
    return _combined(left, right, events=events, columns=columns, cti=min([left.cti, *waiting]))


def _shifted(x, by, order_by):
    def frame(event):
        return [event.group[event.place + by]] if 0 <= event.place + by < len(event.group) else []

    def value_of(event):
        return next(map(x.value_of, frame(event)), None)

    return _figure(value_of, x, Needs(order_by, max(by, 0), by <= 0, frame))


def _figure(value_of, x, needs):
    return Expression(value_of, reads_end=x.reads_end, figures=(*x.figures, needs))


def _is_within(value, low, high, closed):
    is_after_low = value >= low if closed in ("left", "both") else value > low
    return is_after_low and (value <= high if closed in ("right", "both") else value < high)


def _aggregated(aggregate, members, span):
    return plain(aggregate.of(members, [Span(each.start, min(each.end, span.end)) for each in members], span))


Expression.lag, Expression.lead, Expression.ewm_mean, Expression.over = lag, lead, ewm_mean, over
