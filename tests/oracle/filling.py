"""Rows for the empty windows that follow a hopping aggregate's results."""

from dataclasses import replace

from tests.oracle.events import OPEN, Event, also_from, groups, in_event_order


def fill(history, windowing, value, limit):
    size, hop = windowing.spec.size, windowing.spec.hop
    events = list(history.events)
    given = value if isinstance(value, dict) else dict.fromkeys(windowing.body.aggregates, value)
    for results in groups(in_event_order(history.events), windowing.keys):
        # A result ends with its window, whether it is stamped with all of it or with its last tick.
        starts = [result.end - size for result in results]
        for result, start, after in zip(results, starts, [*results[1:], None], strict=True):
            following = after.end - size if after else OPEN
            is_near = after is not None and (limit is None or following - start <= (limit + 1) * hop)
            shifts = range(hop, min(following, history.horizon) - start, hop)[:limit]
            for shift in shifts if is_near or set(map(repr, given.values())) != {"'linear'"} else ():
                payload = dict(result.payload)
                for name in windowing.body.aggregates:
                    if given.get(name) == "linear":
                        ends = result.payload[name], after.payload[name] if is_near else None
                        payload[name] = (
                            None if None in ends else _along(*ends, shift // hop, (following - start) // hop)
                        )
                    elif given.get(name) != "forward":
                        payload[name] = given.get(name)
                neighbours = [result, after] if is_near and "linear" in given.values() else [result]
                events.append(also_from(Event(result.start + shift, result.end + shift, payload), neighbours))
    linear = [name for name, each in given.items() if each == "linear"]
    events = [replace(each, payload=each.payload | _as_floats(each.payload, linear)) for each in events]
    # Nothing is promised about progress, nor about when speculative output shows a filled row.
    keeps_state = history.keeps_state or limit is None
    return replace(history, events=events, cti=-OPEN, knows_due=False, keeps_state=keeps_state)


def _along(first, last, steps, length):
    return float(first) + (float(last) - float(first)) * steps / length


def _as_floats(payload, names):
    return {name: float(payload[name]) for name in names if payload[name] is not None}
