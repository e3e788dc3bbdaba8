"""What a source makes of its rows, one at a time: lateness, invalid rows, corrections and the horizon."""

from dataclasses import dataclass, replace

from tests.oracle.changes import Cancel, Cti, Insert, Retract, ticks
from tests.oracle.events import OPEN, Event, RefusedError, as_names, rank

# A report is the set of reasons that the engine may give for one row. None stands for giving none.
LATE = frozenset({"late"})
INVALID = frozenset({"invalid"})
LATE_OR_INVALID = LATE | INVALID
LATE_OR_SILENT = LATE | {None}


@dataclass(frozen=True)
class Policy:
    lateness: int | None = None
    progress_by: str | None = None
    per_key: bool = False
    partitions: tuple | list = ()
    late: str = "drop"
    invalid: str = "drop"
    id: str | list | None = None
    remember: float | None = None


@dataclass(frozen=True)
class Entry:
    """An admitted row. Lateness can leave its lifetime different from the one that its sender knows."""

    start: int
    end: float
    payload: dict
    # None once the sender has deleted or replaced it.
    named: tuple | None


class Ingress:
    """Its attributes are never changed in place, so a shallow copy is a checkpoint."""

    def __init__(self, policy):
        self.policy = policy
        self.entries = ()
        self.reports = ()
        self.cti = self.horizon = self.front = -OPEN
        # The longest step that `front` has taken, and the starts of the latest rows if they were all far ahead.
        self.longest_step, self.strays = 0, ()

    def events(self):
        return [Event(e.start, e.end, e.payload) for e in self.entries if e.start < e.end]

    def cti_of(self, payload):
        return self.cti

    def take(self, change):
        if isinstance(change, Cti):
            self._advance(ticks(change.time))
        elif isinstance(change, Insert):
            self._insert(change.start, ticks(change.end), change.payload)
        elif isinstance(change, Cancel):
            self._cancel(change)
        else:
            self._retract(change)

    def is_ambiguous(self, retraction):
        """Whether more than one outcome of this retraction would be right."""
        matches = self._matches(retraction)
        if not matches and (self.policy.late == "error") != (self.policy.invalid == "error"):
            return self._report_for_unmatched(retraction) == LATE_OR_INVALID
        lookalikes = [
            entry
            for entry in self.entries
            if (entry.start, entry.end) == (retraction.start, ticks(retraction.end))
            and rank(entry.payload) == rank(retraction.payload)
        ]
        if self.policy.id is None and any(entry.named != (entry.start, entry.end) for entry in lookalikes):
            return True
        return len({(entry.start, entry.end) for entry in matches}) > 1

    def _advance(self, time):
        self.cti = max(self.cti, time)
        # After the end of time every CTI goes backwards, and is ignored.
        if self.cti != OPEN:
            self.horizon = max(self.horizon, time)

    def _insert(self, start, end, payload):
        if start is None or end <= start:
            self._report(INVALID)
            return
        is_stray = self._is_stray(start)
        self.strays = (*self.strays, start) if is_stray else ()
        adjusts = self.policy.late == "adjust"
        is_in_time = start >= self.cti or (adjusts and end > self.cti)
        earlier = self._with_id(payload) if self.policy.remember is not None else []
        begun = next((entry for entry in earlier if entry.start < self.cti_of(entry.payload)), None)
        goes_on = begun is not None and begun.end > self.cti_of(begun.payload)
        if is_in_time and (begun is None or (goes_on and adjusts)):
            self._admit(Entry(max(start, self.cti), end, payload, named=(start, end)))
        elif goes_on and (adjusts or (start == begun.named[0] and end < begun.end == OPEN)):
            self._report(LATE_OR_SILENT if adjusts else LATE)
            self._change(begun, end=max(end, self.cti_of(begun.payload)))
        else:
            self._report(LATE)
            if is_in_time:
                self._follow(max(start, self.cti))

    def _cancel(self, cancel):
        matches = self._with_id(cancel.payload)
        if not matches:
            self._report(INVALID)
        elif matches[0].start < self.cti and matches[0].end <= self.cti:
            self._report(LATE)
        else:
            self._retract(Retract(None, None, matches[0].named[0], cancel.payload))

    def _admit(self, entry):
        if self.policy.id is not None:
            for old in self._with_id(entry.payload):
                self._change(old, end=max(old.start, self.cti_of(old.payload)), named=None)
        self.entries += (entry,)
        self._follow(entry.start)

    def _follow(self, time):
        self.horizon = max(self.horizon, time + 1)
        if not self.strays:
            self._move_front(time)
        elif len(self.strays) > 10:
            for start in sorted(self.strays):
                self._move_front(start)
            self.strays = ()

    def _is_stray(self, start):
        limit = 10**6 * max(self.policy.lateness or 0, self.longest_step, 1)
        return self.front != -OPEN and start - max(self.front, self.cti) > limit

    def _move_front(self, start):
        if self.front != -OPEN:
            self.longest_step = max(self.longest_step, start - max(self.front, self.cti))
        self.front = max(self.front, start)
        if self.policy.lateness is not None:
            self._advance(self.front - self.policy.lateness)

    def _retract(self, retraction):
        matches = self._matches(retraction)
        if not matches:
            self._report(self._report_for_unmatched(retraction))
            return
        entry, new_end = matches[0], ticks(retraction.new_end)
        named_start, named_end = entry.named
        if entry.end < self.cti:
            self._report(LATE)
            return
        if (retraction.start, retraction.end, retraction.new_end) == (
            None,
            None,
            None,
        ) and entry.end == named_start + 1:
            self._report(INVALID)
            return
        if new_end < named_start:
            self._report(INVALID if new_end >= self.cti else LATE_OR_INVALID)
            return
        if min(named_end, new_end) < self.cti:
            is_cut = new_end < self.cti < entry.end
            self._report(LATE if is_cut and self.policy.late != "adjust" else LATE_OR_SILENT)
        named = (named_start, new_end) if new_end > named_start else None
        self._change(entry, end=max(new_end, entry.start, self.cti), named=named)

    def _live(self):
        # An event that ends exactly at the CTI can still be extended.
        remember = self.policy.remember or 0
        return [
            entry
            for entry in self.entries
            if entry.named and entry.end + remember >= self.cti_of(entry.payload) != OPEN
        ]

    def _with_id(self, payload):
        names = as_names(self.policy.id)
        return [entry for entry in self._live() if all(entry.payload[name] == payload[name] for name in names)]

    def _matches(self, retraction):
        if self.policy.id is not None:
            return self._with_id(retraction.payload)
        return [
            entry
            for entry in self._live()
            if entry.named == (retraction.start, ticks(retraction.end))
            and rank(entry.payload) == rank(retraction.payload)
        ]

    def _report_for_unmatched(self, retraction):
        # An engine forgets what ended before the CTI, so it cannot tell that from what never was.
        is_behind = min(ticks(retraction.end), ticks(retraction.new_end)) < self.cti
        return LATE_OR_INVALID if is_behind or self.policy.id is not None else INVALID

    def _change(self, entry, **fields):
        self.entries = tuple(replace(other, **fields) if other is entry else other for other in self.entries)

    def _report(self, reasons):
        policies = {"late": self.policy.late, "invalid": self.policy.invalid}
        if any(policies.get(reason) == "error" for reason in reasons):
            raise RefusedError(f"a row is {' or '.join(sorted(reasons - {None}))}")
        self.reports += (reasons,)
