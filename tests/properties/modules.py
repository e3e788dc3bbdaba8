"""One module of each kind. Each spells out what it was given, so that nothing wrong can cancel out."""

from collections import Counter

import udm


def is_small(value: int | None) -> bool:
    return value is None or value < 3


def countdown(value: int | None) -> list[int]:
    return None if value is None else list(range(value % 4))


def _time(ticks):
    return "open" if ticks == udm.INFINITY else ticks


def _describe(start, end, value, window):
    return f"{value}@{start}..{_time(end)} in {window.start}..{_time(window.end)}"


def _added(bag, items):
    bag.update(items)
    return bag


def _removed(bag, items):
    items = Counter(items)
    assert items <= bag, f"{items - bag} is removed but was never added"
    return bag - items


def _restamped(start, end, value, window, style):
    """An output event for an input event, as freely as a `timestamps` policy allows."""
    if style == "time_bound":
        # The payload must not mention an end, or a retraction would alter the past.
        return udm.Event(max(start, window.start), end, {"seen": f"{value}@{start}"})
    payload = {"seen": _describe(start, end, value, window)}
    later_end = end if end == udm.INFINITY else end + 2
    if style == "keep":
        return udm.Event(max(start, window.start) + 1, later_end, payload)
    # Some of these start before the window, and some lie wholly after it.
    return udm.Event(start + 1 if value == 2 else start - 1, later_end, payload)


class Listing(udm.UDA):
    output = str

    def __init__(self, separator=" "):
        self.separator = separator

    def compute_result(self, values):
        return self.separator.join(map(str, values))


class SortedListing(udm.UDA):
    output = str
    commutative = True

    def compute_result(self, values):
        return " ".join(sorted(map(str, values)))


class VectorizedListing(udm.UDA):
    output = str
    vectorized = True

    def compute_result(self, values):
        return " ".join(map(str, values.tolist()))


class Concatenation(udm.AlgebraicUDA):
    output = str

    def lift(self, value):
        return f"{value};"

    def combine(self, a, b):
        return a + b

    def lower(self, partial):
        return partial


class Checksum(udm.AlgebraicUDA):
    output = int
    commutative = True

    def lift(self, value):
        return (value % 1009, 1)

    def combine(self, a, b):
        return (a[0] + b[0], a[1] + b[1])

    def invert(self, a, b):
        return (a[0] - b[0], a[1] - b[1])

    def lower(self, partial):
        return partial[0] * 100 + partial[1]


class CompiledChecksum(Checksum):
    compiled = True


class ExactChecksum(CompiledChecksum):
    exact_invert = True


class ExactBag(udm.AlgebraicUDA):
    output = str
    commutative = exact_invert = True

    def lift(self, value):
        return Counter([value])

    def combine(self, a, b):
        return a + b

    def invert(self, whole, first):
        return _removed(whole, first.elements())

    def lower(self, partial):
        return " ".join(sorted(map(str, partial.elements())))


class ExactConcatenation(Concatenation):
    exact_invert = True

    def invert(self, whole, first):
        assert whole.startswith(first)
        return whole[len(first) :]


class CompiledHash(udm.AlgebraicUDA):
    """A polynomial hash, so any change of order shows."""

    output = int
    compiled = True

    def __init__(self, base=31):
        self.base = base

    def lift(self, value):
        return (value % 1009 + 1, self.base)

    def combine(self, a, b):
        return ((a[0] * b[1] + b[0]) % 1000003, a[1] * b[1] % 1000003)

    def lower(self, partial):
        return partial[0]


class IncrementalListing(udm.IncrementalUDA):
    output = str

    def create_state(self):
        return Counter()

    def add(self, state, values):
        return _added(state, values)

    def remove(self, state, values):
        return _removed(state, values)

    def compute_result(self, state):
        return " ".join(sorted(map(str, state.elements())))


class MergedListing(udm.MergeableUDA):
    """Changes its state in place, so one that is shared or merged twice shows."""

    output = str

    def create_state(self):
        return []

    def add(self, state, values):
        state += map(str, values)
        return state

    def merge(self, state, other):
        state += other
        return state

    def compute_result(self, state):
        return " ".join(sorted(state))


class Timeline(udm.TimeSensitiveUDA):
    output = str

    def compute_result(self, events, window):
        return ", ".join(_describe(event.start, event.end, event.payload, window) for event in events)


class IncrementalTimeline(udm.IncrementalTimeSensitiveUDA):
    output = str

    def create_state(self, window):
        return Counter()

    def add(self, state, events, window):
        return _added(state, [_describe(event.start, event.end, event.payload, window) for event in events])

    def remove(self, state, events, window):
        return _removed(state, [_describe(event.start, event.end, event.payload, window) for event in events])

    def compute_result(self, state, window):
        return ", ".join(sorted(state.elements()))


class Numbered(udm.UDO):
    """Yields nothing for a null, so a window with members may have no rows."""

    output = {"place": int, "v": int}

    def compute_result(self, values):
        return [{"place": place, "v": row["v"]} for place, row in enumerate(values) if row["v"] is not None]


class Earliest(udm.UDO):
    """Declares no output, so it keeps its input's columns."""

    def __init__(self, n):
        self.n = n

    def compute_result(self, values):
        return values[: self.n]


class IncrementalEcho(udm.IncrementalUDO):
    """Equal values give equal rows, which the output must keep apart."""

    output = {"v": int}

    def create_state(self):
        return Counter()

    def add(self, state, values):
        return _added(state, [row["v"] for row in values])

    def remove(self, state, values):
        return _removed(state, [row["v"] for row in values])

    def compute_result(self, state):
        return [{"v": value} for value in state.elements()]


class Restamp(udm.TimeSensitiveUDO):
    output = {"seen": str, "place": int}

    def __init__(self, style):
        self.style = style

    def compute_result(self, events, window):
        for place, event in enumerate(events):
            result = _restamped(event.start, event.end, event.payload["v"], window, self.style)
            yield udm.Event(result.start, result.end, result.payload | {"place": place})


class IncrementalRestamp(udm.IncrementalTimeSensitiveUDO):
    output = {"seen": str}

    def __init__(self, style):
        self.style = style

    def create_state(self, window):
        return Counter()

    def add(self, state, events, window):
        return _added(state, [(event.start, event.end, event.payload["v"]) for event in events])

    def remove(self, state, events, window):
        return _removed(state, [(event.start, event.end, event.payload["v"]) for event in events])

    def compute_result(self, state, window):
        return [_restamped(*member, window, self.style) for member in state.elements()]


class Trail(udm.Scan):
    """Each row shows every value so far, so any change in the past alters all that follows."""

    output = {"trail": str}

    def __init__(self, column="v"):
        self.column = column

    def create_state(self):
        return ""

    def step(self, state, payload):
        state = f"{state}{payload[self.column]};"
        return state, [{"trail": state}]


class Previous(udm.Scan):
    """Forgets all but the last value, so a replay soon meets its old states again."""

    output = {"v": int, "n": int}

    def create_state(self):
        return None

    def step(self, state, payload):
        return payload["v"], [{"v": state, "n": payload["n"]}]


class Bursts(udm.Scan):
    """Yields no row, one, or two equal ones."""

    output = {"v": int, "n": int}

    def create_state(self):
        return 0

    def step(self, state, payload):
        state = (state * 3 + (payload["v"] or 0)) % 11
        return state, ({"v": state, "n": payload["n"]} for _ in range(state % 3))


class Silence(udm.TimeSensitiveScan):
    """Times out once, and then is as it began."""

    output = {"v": int, "n": int}

    def create_state(self):
        return None

    def step(self, state, event, clock):
        return (event.start, event.payload["v"]), []

    def next_timer(self, state):
        return state and state[0] + 3

    def on_timer(self, state, time, clock):
        return None, [udm.Event(time, time + 2, {"v": state[1], "n": state[0]})]


class Pulse(udm.TimeSensitiveScan):
    """Beats for ever, at a pace that each event sets. Its output shows each event's end and all that came before."""

    output = {"v": int, "n": int}

    def create_state(self):
        return 0, None

    def step(self, state, event, clock):
        count, v = (state[0] * 3 + 1) % 101, event.payload["v"] or 0
        return (count, event.start + v % 7 - 2), [udm.Event(event.start, event.end, {"v": v, "n": count})]

    def next_timer(self, state):
        return state[1]

    def on_timer(self, state, time, clock):
        count = (state[0] + 1) % 101
        beat = udm.Event(time + count % 2, time + 2 + count % 3, {"v": None, "n": count})
        return (count, time + 2 * (count % 3)), [beat] * (count % 4 > 0)


class WholeRows(udm.Scan):
    """Shows every column that it is given, so none may be pruned, added or moved."""

    output = {"place": int, "row": str}

    def create_state(self):
        return 0

    def step(self, state, payload):
        return state + 1, [{"place": state, "row": str(dict(payload))}]
