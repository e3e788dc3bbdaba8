"""The operators that relate the events of one stream to each other, without a window."""

from dataclasses import replace

import udm
from tests.oracle.events import OPEN, Due, Event, also_from, as_names, groups, in_event_order, joined_up, rank
from tests.oracle.expressions import as_expression
from tests.oracle.records import column_names, rows_of


def distinct(history, on=None, within=None):
    assert (on is None) == (within is None), "the oracle takes `on` and `within` only together"
    if on is None:
        twins = _alike(history.events, lambda event: [event.start, event.payload])
        longest = [also_from(max(group, key=lambda event: event.end), group) for group in twins]
        return _related(history, longest).without_sequence()
    events = [
        event
        for group in groups(in_event_order(history.events), as_names(on))
        for place, event in enumerate(group)
        if not any(event.start - earlier.start < within for earlier in group[:place])
    ]
    return _related(history, events)


def merge_adjacent(history):
    events = [
        also_from(Event(start, end, group[0].payload), [event for event in group if start <= event.start < end])
        for group in _alike(history.events, lambda event: event.payload)
        for start, end in joined_up((event.start, event.end) for event in group)
    ]
    return _related(history, events, ends_are_fixed=False, has_sequence=False, has_numbers=False)


def sustained(history, duration):
    merged = merge_adjacent(history)
    delayed = [replace(event, start=event.start + duration) for event in merged.events]
    return replace(merged, events=[event for event in delayed if event.start < event.end])


def top(history, k, by, per=None, **options):
    place = options.get("rank")
    by = [as_expression(each) for each in (by if isinstance(by, list | tuple) else [by])]
    events = []
    for group in groups(in_event_order(history.events), as_names(per)):
        for rivals in _alike(group, lambda event: [event.start, event.end]):
            # A reversed sort is still stable, so ties stay in event order.
            best = sorted(rivals, key=lambda event: [rank(each.value_of(event)) for each in by], reverse=True)[:k]
            events += [replace(e, payload=e.payload | {place: n}) if place else e for n, e in enumerate(best, 1)]
    columns = (*history.columns, place) if place else history.columns
    return _related(history, events, cti=history.settled_until(), columns=columns)


def scan(history, module, keys, expire, order_by):
    events = []
    for group in groups(in_event_order(history.events, order_by), keys, expire):
        key = {name: group[0].payload[name] for name in keys}
        state = module.create_state()
        for seen, event in enumerate(group, 1):
            state, rows = module.step(state, dict(event.payload))
            payloads = [key | {name: row.get(name) for name in column_names(module.output)} for row in rows_of(rows)]
            events += [also_from(Event(event.start, event.start + 1, payload), group[:seen]) for payload in payloads]
    return _related(
        history,
        events,
        columns=(*keys, *column_names(module.output)),
        ends_are_fixed=True,
        has_sequence=False,
        has_numbers=False,
        keeps_state=history.keeps_state or expire is None,
    )


def timed_scan(history, module, keys, expire, order_by):
    events = []
    for group in groups(in_event_order(history.events, order_by), keys, expire):
        key = {name: group[0].payload[name] for name in keys}
        last = min(history.horizon, OPEN if expire is None else group[-1].start + expire)
        for cause, seen, (start, end, row) in _with_timers(module, group, last):
            due = Due.YES if cause <= max(group[-1].start, history.least_watermark) else Due.NO
            due = Due.EITHER if due is Due.NO and cause <= history.watermark else due
            payload = key | {name: row.get(name) for name in module.output}
            events.append(also_from(Event(start, OPEN if end == udm.INFINITY else end, payload, due=due), group[:seen]))
    fields = {"ends_are_fixed": True, "has_sequence": False, "has_numbers": False, "has_timers": True}
    fields |= {"keeps_state": history.keeps_state or expire is None, "is_windowed": True}
    return _related(
        history, events, columns=(*keys, *column_names(module.output)), cti=history.settled_until(), **fields
    )


def _with_timers(module, group, last):
    """Each event that a group gives, with the time of its cause and how many events the scan has seen by then.

    Of the timers after `last`, only a first one fires.
    """
    state, now, clock = module.create_state(), None, udm.Clock()
    for count, (event, following) in enumerate(zip(group, [*group[1:], None], strict=True), 1):
        seen = udm.Event(event.start, udm.INFINITY if event.end == OPEN else event.end, dict(event.payload))
        state, given = module.step(state, seen, clock)
        now, until = event.start, following.start if following else OPEN
        yield from ((now, count, each) for each in given)
        while (timer := module.next_timer(state)) is not None and timer <= until:
            now = max(timer, now)
            until = following.start if following else max(last, now)
            state, given = module.on_timer(state, now, clock)
            yield from ((now, count, each) for each in given)


def _alike(events, value_of):
    by_value = {}
    for event in events:
        by_value.setdefault(rank(value_of(event)), []).append(event)
    return by_value.values()


def _related(history, events, **fields):
    return replace(history, events=events, knows_due=not history.is_windowed, **fields)
