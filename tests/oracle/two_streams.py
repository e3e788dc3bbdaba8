"""Union and the joins, which try every pair of events."""

from dataclasses import replace

from tests.oracle.events import OPEN, RefusedError, also_from, as_names, in_event_order, joined_up, rank
from tests.oracle.expressions import as_expression, lit


class Pairing:
    """Which events are partners, and the row that two of them make."""

    def __init__(self, left, right, on, where=None, how="inner"):
        if how not in ("inner", "left", "right", "full", "semi", "anti"):
            raise RefusedError(f"there is no {how} join")
        self.keys = on if isinstance(on, dict) else {name: name for name in as_names(on)}
        self.condition = lit(True) if where is None else as_expression(where)
        assert not self.condition.reads_end, "the oracle does not say what a join's `where` sees of an end"
        self.how, self.keeps_right = {"right": "inner", "full": "left"}.get(how, how), how in ("right", "full")
        if self.keeps_right and right.is_table:
            raise RefusedError("a table's rows cannot come out alone")
        self.new_names = {
            name: f"{name}_right" if name in left.columns else name
            for name in right.columns
            if name not in self.keys.values()
        }
        self.left_columns = left.columns

    def columns(self):
        added = tuple(self.new_names.values()) if self.how in ("inner", "left") else ()
        columns = self.left_columns + added
        assert len(set(columns)) == len(columns), "the oracle has no name for a column that clashes twice"
        return columns

    def has_equal_keys(self, event, other):
        return all(
            event.payload[left] is not None and rank(event.payload[left]) == rank(other.payload[right])
            for left, right in self.keys.items()
        )

    def pairs(self, event, others, lifetime_of):
        """A left event's inner join. `lifetime_of` gives an empty lifetime where the times do not fit."""
        pairs = []
        for other in others:
            start, end = lifetime_of(event, other)
            if start < end and self.has_equal_keys(event, other):
                added = {new: other.payload[old] for old, new in self.new_names.items()}
                pairs.append(also_from(replace(event, start=start, end=end, payload=event.payload | added), [other]))
        return [pair for pair in pairs if self.condition.value_of(pair) is True]

    def results(self, event, pairs, with_partner, without_partner):
        """What a left event gives, from its pairs and its lifetimes with and without a partner."""

        def pieces(lifetimes, payload):
            return [replace(event, start=start, end=end, payload=payload) for start, end in lifetimes]

        if self.how == "inner":
            return pairs
        if self.how == "left":
            return pairs + pieces(without_partner, event.payload | dict.fromkeys(self.new_names.values()))
        if self.how == "anti":
            return pieces(without_partner, event.payload)
        # A left event has several pieces only in an overlap join, where each pair lies within one.
        return [
            also_from(
                piece, [pair for pair in pairs if len(with_partner) == 1 or piece.start <= pair.start < piece.end]
            )
            for piece in pieces(with_partner, event.payload)
        ]

    def partners_of(self, other, events, lifetime_of):
        """The pairs that a right event is in."""
        return [pair for event in events for pair in self.pairs(event, [other], lifetime_of)]

    def alone(self, other, lifetimes):
        """What a right event gives for its lifetimes without a partner. It has no place in the left's order."""
        names = self.keys | {new: old for old, new in self.new_names.items()}
        payload = {name: other.payload[names[name]] if name in names else None for name in self.columns()}
        return [replace(other, start=s, end=e, payload=payload, sequence=None, number=None) for s, e in lifetimes]


def union(left, right, diagonal=False):
    # Without a schema, a source that has had no rows has no columns yet.
    columns = left.columns or right.columns
    if diagonal:
        columns = (*columns, *(name for name in right.columns if name not in columns))
    elif right.columns and set(columns) != set(right.columns):
        raise RefusedError("the sides of a union have different columns")
    events = [
        replace(
            event,
            payload={name: event.payload.get(name) for name in columns},
            number=event.number and (port, *event.number),
        )
        for port, side in enumerate((left, right))
        for event in side.events
    ]
    history = _combined(
        left,
        right,
        events=events,
        columns=columns,
        ends_are_fixed=left.ends_are_fixed and right.ends_are_fixed,
        knows_due=left.knows_due and right.knows_due,
    )
    if left.has_numbers or right.has_numbers:
        return replace(history, has_numbers=True)
    return history if left.has_sequence and right.has_sequence else history.without_sequence()


def join(left, right, on=None, where=None, how="inner"):
    pairing = Pairing(left, right, on, where, how)
    events = []
    for event in left.events:
        pairs = pairing.pairs(event, right.events, _overlap)
        covered = joined_up((pair.start, pair.end) for pair in pairs)
        events += pairing.results(event, pairs, covered, _gaps(event, covered))
    for other in right.events if pairing.keeps_right else ():
        pairs = pairing.partners_of(other, left.events, _overlap)
        events += pairing.alone(other, _gaps(other, joined_up((pair.start, pair.end) for pair in pairs)))
    # A partner that is still to come can cut or extend a piece that began long ago.
    is_fixed = left.ends_are_fixed and right.ends_are_fixed and (how == "inner" or right.is_table)
    return _combined(left, right, events=events, columns=pairing.columns(), ends_are_fixed=is_fixed)


def band_join(left, right, on=None, where=None, before=0, after=0, time="later", how="inner"):
    def lifetime_of(event, other):
        start = {"later": max(event.start, other.start), "left": event.start, "right": other.start}[time]
        is_in_band = event.start - before <= other.start <= event.start + after
        return start, start + 1 if is_in_band else start

    pairing = Pairing(left, right, on, where, how)
    events = []
    for event in left.events:
        pairs = pairing.pairs(event, right.events, lifetime_of)
        point = [(event.start, event.start + 1)]
        events += pairing.results(event, pairs, point if pairs else [], [] if pairs else point)
    for other in right.events if pairing.keeps_right else ():
        if not pairing.partners_of(other, left.events, lifetime_of):
            events += pairing.alone(other, [(other.start, other.start + 1)])
    ctis = {
        "later": min(left.cti, right.cti),
        "left": min(left.cti, right.cti - after),
        "right": min(right.cti, left.cti - before),
    }
    alone = {"inner": [], "right": ["right"], "full": ["left", "right"]}.get(how, ["left"])
    cti = min(ctis[each] for each in (time, *alone))
    return _combined(left, right, events=events, columns=pairing.columns(), cti=cti, ends_are_fixed=True)


def asof_join(left, right, on=None, tolerance=None, direction="backward", strict=False, how="left"):
    pairing, sign = Pairing(left, right, on, how=how), 1 if direction == "forward" else -1
    reach, cti = OPEN if tolerance is None else tolerance, min(left.cti, right.cti)
    events = []
    for event in left.events:
        near = [
            other
            for other in in_event_order(right.events)[::sign]
            if strict <= sign * (other.start - event.start) <= reach and pairing.has_equal_keys(event, other)
        ]
        pairs = pairing.pairs(event, near[:1], lambda event, _: (event.start, event.end))
        events += pairing.results(event, pairs, [], [] if pairs else [(event.start, event.end)])
        # Looking forward, a nearer partner may come until the right's CTI has passed this one, or the tolerance.
        if sign == 1 and (near[0].start if near else event.start + reach) >= right.cti != OPEN:
            cti = min(cti, event.start)
    history = _combined(left, right, events=events, columns=pairing.columns(), cti=cti)
    return replace(history, keeps_state=history.keeps_state or tolerance is None)


def clip_by(left, right, on=None):
    pairing = Pairing(left, right, on)

    def clipped(event):
        later = [other for other in right.events if pairing.has_equal_keys(event, other) and other.start > event.start]
        end = min([event.end] + [other.start for other in later])
        return also_from(replace(event, end=end), [other for other in later if other.start == end])

    return _combined(left, right, events=[clipped(event) for event in left.events], ends_are_fixed=False)


def _overlap(event, other):
    return max(event.start, other.start), min(event.end, other.end)


def _gaps(event, covered):
    starts = [event.start] + [end for _, end in covered]
    ends = [start for start, _ in covered] + [event.end]
    return [(start, end) for start, end in zip(starts, ends, strict=True) if start < end]


def _combined(left, right, **fields):
    """What holds after any operator with two inputs, unless `fields` says otherwise."""
    inputs = [left] if right.is_table else [left, right]
    is_windowed = left.is_windowed or right.is_windowed
    usual = {
        "horizon": max(each.horizon for each in inputs),
        "watermark": max(each.watermark for each in inputs),
        "least_watermark": min(each.least_watermark for each in inputs),
        "cti": min(each.cti for each in inputs),
        "keeps_state": left.keeps_state or right.keeps_state,
        "is_windowed": is_windowed,
        "has_timers": left.has_timers or right.has_timers,
        "knows_due": not is_windowed,
    }
    return replace(left, **usual | fields)
