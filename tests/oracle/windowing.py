"""The window operator: groups, clipping, output lifetimes and the CTI that it promises."""

from dataclasses import dataclass, replace

from tests.oracle.events import OPEN, Due, Event, RefusedError, also_from, groups, in_event_order
from tests.oracle.modules import Aggregation, Application
from tests.oracle.windows import Hopping, Span, WindowType, has_expired


@dataclass
class Windowing:
    spec: WindowType
    body: Aggregation | Application
    keys: tuple
    expire: int | None
    members: str | None = None
    clip: str = "full"
    timestamps: str | None = None
    order_by: str | None = None

    def __post_init__(self):
        self.timestamps = self.timestamps or ("keep" if self.body.gives_lifetimes else "window")
        if self.members is not None and not self.spec.takes_members:
            raise RefusedError("this window picks its own members")
        if self.timestamps == "time_bound" and (not self.spec.takes_time_bound or self.members == "end"):
            raise RefusedError("this window cannot be time-bound")

    def over(self, history):
        all_groups = groups(in_event_order(history.events, self.order_by), self.keys, self.expire)
        events = []
        for group in all_groups:
            key = {name: group[0].payload[name] for name in self.keys}
            for span, result in self._spans_and_results(group, history.horizon):
                due = self._due(result, span, group, history)
                events.append(Event(result.start, result.end, key | result.payload, due=due, behind=result.behind))
        long_after = max((event.start for event in history.events), default=0) + 10**5
        return replace(
            history,
            events=events,
            columns=tuple(dict.fromkeys(self.keys + self.body.columns(history.columns))),
            has_sequence=False,
            has_numbers=False,
            cti=self._promised_cti(history, all_groups),
            ends_are_fixed=self.timestamps == "end" or not self._speaks_early(),
            keeps_state=history.keeps_state or self.spec.may_hold_state(all_groups, long_after, self.expire),
            is_windowed=True,
            knows_due=not history.is_windowed,
        )

    def can_be_filled(self):
        is_aggregate = isinstance(self.body, Aggregation)
        return isinstance(self.spec, Hopping) and is_aggregate and self.timestamps != "time_bound"

    def _spans_and_results(self, group, horizon):
        for span, members in self.spec.windows(group, self.members, horizon):
            for result in self._results(span, members) if members else []:
                known_until = result.start if self.timestamps == "time_bound" else OPEN
                yield span, also_from(result, [event for event in members if event.start <= known_until])

    def _results(self, span, members):
        if self.timestamps == "time_bound" and not self.body.gives_lifetimes:
            return self._running_results(span, members)
        results = self.body.results(members, [self._clipped(event, span) for event in members], span)
        if self.timestamps == "window":
            return [Event(span.start, span.end, result.payload) for result in results]
        if self.timestamps == "end":
            return [Event(span.end - 1, span.end, result.payload) for result in results if span.end != OPEN]
        if self.timestamps == "clip":
            cut = [Event(max(r.start, span.start), min(r.end, span.end), r.payload) for r in results]
            return [result for result in cut if result.start < result.end]
        if any(result.start < span.start for result in results):
            raise RefusedError("a module's output starts before its window")
        return results

    def _running_results(self, span, members):
        cuts = {max(event.start, span.start) for event in members}
        if self.body.is_time_sensitive:
            cuts |= {event.end for event in members if event.end < span.end}
        # A snapshot's end lies after its start, of which a piece knows nothing.
        whole = Span(span.start, OPEN) if self.spec.speaks_early else span
        cuts, results = sorted(cuts), []
        for piece in map(Span, cuts, [*cuts[1:], span.end]):
            started = [event for event in members if event.start <= piece.start]
            seen = [self._clipped(Span(e.start, e.end if e.end <= piece.start else whole.end), whole) for e in started]
            results += [Event(piece.start, piece.end, each.payload) for each in self.body.results(started, seen, whole)]
        return results

    def _clipped(self, event, span):
        return Span(
            max(event.start, span.start) if self.clip in ("left", "full") else event.start,
            min(event.end, span.end) if self.clip in ("right", "full") else event.end,
        )

    def _speaks_early(self):
        return self.spec.speaks_early or self.timestamps == "time_bound"

    def _due(self, result, span, group, history):
        due = self._due_at(result, span, history.watermark)
        if due is Due.NO and self.spec.expires_open and has_expired(group, history.watermark, self.expire):
            # The watermark never reaches its end, yet it has to come out before the CTI passes its start.
            return Due.EITHER
        return due if due is self._due_at(result, span, history.least_watermark) else Due.EITHER

    def _due_at(self, result, span, watermark):
        if span.end <= watermark:
            return Due.YES
        if self._speaks_early() and span.start <= watermark:
            return Due.YES if result.start <= watermark else Due.EITHER
        return Due.NO

    def _promised_cti(self, history, all_groups):
        if self.spec.stops_at_horizon and history.has_open_event():
            history = replace(history, cti=min(history.cti, history.horizon))
        if self.timestamps == "time_bound":
            return history.cti
        sees_ends = self.body.reads_end or (self.body.is_time_sensitive and self.clip in ("left", "none"))
        cti = history.settled_until() if sees_ends or self.spec.reads_end else history.cti
        if self.members == "end" and not history.ends_are_fixed:
            cti = min(cti, history.cti - 1)
        unsettled = self.spec.earliest_unsettled(all_groups, cti, self.expire)
        if self.timestamps == "end" and self.spec.end_can_move:
            # As with a snapshot, a window that ends at the CTI is unsettled, and its last tick is before it.
            return min(unsettled, cti - 1)
        if not self.spec.speaks_early:
            return unsettled
        # A snapshot's end is open to change. That alters only the end of a result that does not depend on it.
        if self.body.is_time_sensitive or self.members == "end":
            cti = unsettled
        return cti - 1 if self.timestamps == "end" else cti
