"""Rows for the empty windows that follow a hopping aggregate's results."""

from dataclasses import replace

from tests.oracle.events import OPEN, Event, groups, in_event_order


def fill(history, windowing, value, limit):
    size, hop = windowing.spec.size, windowing.spec.hop
    events = list(history.events)
    for results in groups(in_event_order(history.events), windowing.keys):
        # A result ends with its window, whether it is stamped with all of it or with its last tick.
        starts = [result.end - size for result in results]
        for result, start, following in zip(results, starts, [*starts[1:], OPEN], strict=True):
            payload = result.payload
            if value != "forward":
                payload = payload | dict.fromkeys(windowing.body.aggregates, value)
            shifts = range(hop, min(following, history.horizon) - start, hop)[:limit]
            events += [Event(result.start + shift, result.end + shift, payload) for shift in shifts]
    # Nothing is promised about progress, nor about when speculative output shows a filled row.
    keeps_state = history.keeps_state or limit is None
    return replace(history, events=events, cti=-OPEN, knows_due=False, keeps_state=keeps_state)
