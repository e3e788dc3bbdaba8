"""The `match` operator: which windows are searched, how long a match lives, and the CTI that it promises."""

from dataclasses import dataclass, replace

from tests.oracle.events import OPEN, RefusedError, groups, in_event_order
from tests.oracle.more_windows import LastRows, Rows
from tests.oracle.patterns import Pattern, Search
from tests.oracle.windowing import Windowing
from tests.oracle.windows import has_expired


class Matcher:
    """The body of `match`, with or without a window before it."""

    gives_lifetimes = is_time_sensitive = True

    def __init__(self, pattern, within=None, timestamps=None, **options):
        self.pattern, self.within, self.timestamps = Pattern(pattern, **options), within, timestamps
        self.reads_end = self.pattern.reads_end

    def columns(self, input_columns):
        return tuple(self.pattern.measures)

    def results(self, group, places, consumed, end=OPEN):
        """Tries each of `places` as an opener. No match outlives `end`."""
        results = []
        for window, window_end in self._windows(group, places):
            for match in Search(self.pattern, group, window, consumed).matches:
                results.append(self.pattern.result(group, match, min(end, window_end)))
        if self.timestamps == "end":
            return [replace(result, start=result.end - 1) for result in results if result.end != OPEN]
        return results

    def earliest_undecided(self, groups, cti, expire):
        """The start of the first opener whose search needs an event at `cti` or later, or else `cti`."""
        starts = [cti]
        for group in groups:
            if cti == OPEN or has_expired(group, cti, expire):
                continue
            consumed = set()
            for window, end in self._windows(group, [place for place, event in enumerate(group) if event.start < cti]):
                is_closed = len(window) == self.within.size if isinstance(self.within, Rows) else end <= cti
                if Search(self.pattern, group, window, consumed).ran_out and not is_closed:
                    starts.append(group[window[0]].start)
                    break
        return min(starts)

    def remembers_keys(self, expire):
        return self.pattern.looks_back and expire is None

    def _windows(self, group, places):
        """The places in each opener's window, and its end."""
        for index, opener in enumerate(places):
            if isinstance(self.within, Rows):
                window = places[index : index + self.within.size]
                yield window, group[window[-1]].start + 1
            else:
                end = OPEN if self.within is None else group[opener].start + self.within
                yield [place for place in places[index:] if group[place].start < end], end


@dataclass
class Matching:
    """`match` without a window."""

    body: Matcher
    keys: tuple
    expire: int | None
    order_by: str | None

    def __post_init__(self):
        if self.body.pattern.may_cover_window and self.body.within is None:
            raise RefusedError("an absence at the end needs `within`")

    def over(self, history):
        all_groups = groups(in_event_order(history.events, self.order_by), self.keys, self.expire)
        events = [
            replace(result, payload={name: group[0].payload[name] for name in self.keys} | result.payload)
            for group in all_groups
            for result in self.body.results(group, range(len(group)), consumed=set())
        ]
        cti = history.settled_until() if self.body.reads_end else history.cti
        long_after = max((event.start for event in history.events), default=0) + 10**5
        waits_for_ever = self.body.earliest_undecided(all_groups, long_after, self.expire) < long_after
        return replace(
            history,
            events=events,
            columns=self.keys + self.body.columns(history.columns),
            has_sequence=False,
            has_numbers=False,
            cti=self.body.earliest_undecided(all_groups, cti, self.expire),
            ends_are_fixed=True,
            keeps_state=history.keeps_state or waits_for_ever or self.body.remembers_keys(self.expire),
            knows_due=not history.is_windowed,
        )


class WindowedMatching(Windowing):
    """`match` after a window, which says when its results are due."""

    def over(self, history):
        matched = super().over(history)
        keeps_state = matched.keeps_state or self.body.remembers_keys(self.expire)
        return replace(matched, ends_are_fixed=True, keeps_state=keeps_state)

    def _spans_and_results(self, group, horizon):
        # Places are found by identity, and a union can hold one object twice.
        group = [replace(event) for event in group]
        places = {id(event): place for place, event in enumerate(group)}
        consumed = set()
        for span, members in self.spec.windows(group, self.members, horizon):
            for result in self.body.results(group, [places[id(event)] for event in members], consumed, span.end):
                yield span, result

    def _promised_cti(self, history, all_groups):
        # A match starts with its opener, which may be long before the window that it is a member of.
        if self.body.pattern.looks_back:  # a new end can reorder equal events, and so change what `prev` reads
            history = replace(history, cti=history.settled_until())
        unsettled = min(history.cti, super()._promised_cti(history, all_groups))
        # An event in a gap between windows may be kept until the next window ends.
        slack = self.spec.hop if getattr(self.spec, "hop", 0) > getattr(self.spec, "size", 0) else 0
        openers = [event for event in history.events if event.end + slack >= unsettled]
        if isinstance(self.spec, LastRows) and unsettled != OPEN:
            for group in all_groups:
                if not has_expired(group, unsettled, self.expire):
                    openers += [event for event in group if event.start < unsettled][-self.spec.n :]
        return min([unsettled] + [event.start for event in openers])
