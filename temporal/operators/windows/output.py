"""Brings some keys' output up to date: finds the windows that changed, computes them, and emits the difference.

A window's checksum is a hash of all that its result can depend on. One whose checksum is among the emitted results is
not computed again, so a module is called only where something changed, and rounding in a sum that is folded in another
order cannot cause a retraction.
"""

import attrs
import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch
from temporal.model.compiled import NO_INTS, Bools, Ints
from temporal.model.difference import difference
from temporal.model.errors import ModuleError
from temporal.model.fingerprints import mixed
from temporal.model.interner import Interner, occurrences
from temporal.model.ordering import run_starts
from temporal.model.time import BEGINNING
from temporal.operators.state.keyed_events import NO_ROW
from temporal.operators.windows.emitted import EmittedResults, Said, Standing
from temporal.operators.windows.members import Calculator, Members
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.ranges import WindowRanges
from temporal.operators.windows.slices.store import SliceStore
from temporal.operators.windows.slices.table import CHECKSUM

_GROUP, _QUERY = f"{columns.HIDDEN}group", f"{columns.HIDDEN}query"
_NO_CHANGES = Batch(NO_INTS, None, None, {})


@attrs.define(eq=False)
class Subscription:
    """One query's share of a reader's output."""

    first_whole: int
    """Windows that start earlier began before the query did."""
    number: int = 0
    output: list[Batch] = attrs.field(factory=list)
    error: Exception | None = None


class WindowOutput:
    def __init__(self, store: SliceStore, calculator: Calculator, policy: Policy) -> None:
        self._store, self._calculator, self._policy = store, calculator, policy
        self.emitted = EmittedResults(calculator.schema)
        self.subscriptions: dict[int, Subscription] = {}
        """By number. A window's `query` is a place among them, and an entry's is the number."""
        self._numbers = self._first_whole = np.zeros(0, np.int64)
        self._has_late_starters = False

    def arrange(self) -> None:
        """Follows a change to the subscriptions."""
        self._numbers = np.array(list(self.subscriptions))
        self._first_whole = np.array([each.first_whole for each in self.subscriptions.values()])
        self._has_late_starters = self._first_whole.max() != BEGINNING

    def update(self, members: Members, since: Ints, settled: Ints) -> list[Batch]:
        """Replaces what was said about the windows that are final after `since`. Returns the changes."""
        windows = members.windows
        if stripe := self._policy.stripe:
            windows = windows.only((windows.opens - stripe.origin) // stripe.length % stripe.stripes == stripe.number)
        if self._has_late_starters:
            windows = windows.only(windows.opens >= self._first_whole[windows.query if len(windows.query) else 0])
        members = Members(*members[:3], windows)
        if self._policy.corrects:
            changes = self._revise(members, since, settled)
            self.emitted.discard_through(members.keys, settled)
        elif len(windows):
            windows, owner, results = self._compute(members)
            changes = self._owned(
                windows.group[owner], self._numbers[windows.query[owner]] if len(windows.query) else NO_INTS, results
            )
        else:
            return []
        if len(changes):
            self._deliver(members.keys, changes)
        return [changes]

    def _revise(self, members: Members, since: Ints, settled: Ints) -> Batch:
        keys, windows = members.keys, members.windows
        windows.checksum = self._checksums(members)
        self._calculator.withdraw(keys, since)
        # Unless a module sees lifetimes, the same result serves a window whose end has moved.
        spans = (NO_INTS, NO_INTS) if self._policy.clip else self._policy.window_lifetimes(windows.start, windows.end)
        group = NO_INTS if self._calculator.depends_on_earlier_windows else windows.group
        standing = Standing(group, windows.checksum, self._queries(windows), windows.final_at, *spans)
        is_new, before, moved = self.emitted.carry_over(keys, since, standing, self._numbers)
        after = [self._said(moved)] if len(moved.row) else []
        if np.count_nonzero(is_new):
            windows, owner, results = self._compute(members.only(is_new))
            query = self._queries(windows)
            self._record(keys, windows, query, owner, results, windows.final_at > settled[windows.group])
            after.append(self._owned(windows.group[owner], query[owner], results))
        if not len(before.row):
            return Batch.concatenate(after) if after else _NO_CHANGES
        return difference(self._said(before), Batch.concatenate(after) if after else _NO_CHANGES)

    def _checksums(self, members: Members) -> Ints:
        windows, policy = members.windows, self._policy
        total = self._store.order.checksums(windows.low, windows.high)
        if len(windows.carried.row):
            total += windows.carried_totals(self._store.table[CHECKSUM][members.slices.slot[windows.carried.row]])
        if policy.cuts_at_ends:
            total += members.ended_checksums()
        if policy.running_results:
            return mixed(total, windows.start, windows.opens)
        total = (
            mixed(total, windows.start, windows.end)
            if policy.clip or policy.starts_repeat
            else mixed(total, windows.start)
        )
        if policy.windows_repeat:
            return mixed(total, occurrences(Interner().intern(windows.group, total, windows.query)[0]))
        return total

    def _compute(self, members: Members) -> tuple[WindowRanges, Ints | slice, Batch]:
        """The windows whose queries have not failed, each result's window, and the results. One not shown is empty."""
        try:
            results = self._calculator.compute(members)
        except Exception:
            if not len(members.windows.query):
                raise
            members = members.only(self._without_failures(members))
            if not len(members.windows):
                return members.windows, slice(None), Batch.empty(self._calculator.schema)
            results = self._calculator.compute(members)
        windows, owner = members.windows, slice(None) if results.window is None else results.window
        span = windows.start[owner], windows.end[owner]
        if results.window is None or results.start is None or results.end is None:
            return windows, owner, Batch(*self._policy.window_lifetimes(*span), None, results.payload)
        start, end = self._policy.module_lifetimes(results.start, results.end, *span)
        for row in ((start < span[0]) & (start < end) & bool(self._policy.module)).nonzero()[0][:1]:
            raise ModuleError(
                f"Module {self._policy.module!r} gave an event that starts at "
                f"{self._store.clock.show(start[row])} {members.place(results.window[row])}, before the window "
                "does. Start it later, or use timestamps='clip'."
            )
        return windows, owner, Batch(start, end, None, results.payload)

    def _without_failures(self, members: Members) -> Bools:
        """An error stops only the queries whose own windows raise it."""
        queries, failed = self._queries(members.windows), []
        for number in np.unique(queries).tolist():
            try:
                self._calculator.compute(members.only(queries == number))
            except Exception as error:
                self.subscriptions[number].error = error
                failed.append(number)
        return ~np.isin(queries, failed)

    def _record(
        self, keys: Ints, windows: WindowRanges, query: Ints, owner: Ints | slice, results: Batch, is_open: Bools
    ) -> None:
        """Only unsettled windows can be revised, so only they are recorded."""
        results, window = results.where(is_open[owner]), is_open.nonzero()[0]
        fields = self.emitted.payloads.append(results.payload, len(results)), results.start, results.end
        if not isinstance(owner, slice):
            silent = np.setdiff1d(window, owner)
            window = np.append(owner[is_open[owner]], silent)
            fields = tuple(np.append(field, np.full(len(silent), NO_ROW)) for field in fields)  # type: ignore[assignment]
        of_windows = keys[windows.group[window]], windows.final_at[window]
        self.emitted.record(*of_windows, fields[0], windows.checksum[window], query[window], *fields[1:])

    def _queries(self, windows: WindowRanges) -> Ints:
        return self._numbers[windows.query] if len(windows.query) else self._numbers.repeat(len(windows))

    def _said(self, said: Said) -> Batch:
        return self._owned(
            said.group, said.query, Batch(said.start, said.end, None, self.emitted.payloads.take(said.row))
        )

    def _owned(self, group: Ints, query: Ints, results: Batch) -> Batch:
        """The results that are shown, with their group, and their query if there are several."""
        owners = {_GROUP: columns.from_numpy(group, pa.int64())}
        if len(self._numbers) > 1:
            owners[_QUERY] = columns.from_numpy(query, pa.int64())
        return results.with_payload(results.payload | owners).where(results.start < results.end)

    def _deliver(self, keys: Ints, changes: Batch) -> None:
        """Puts the keys' columns in place of the group, and hands each query its changes."""
        group = columns.raw_values(changes.payload[_GROUP], np.int64)
        changes = changes.with_payload(self._store.keys.values(columns.gather(keys, group)) | changes.payload)
        if _QUERY not in changes.payload:
            self.subscriptions[int(self._numbers[0])].output.append(changes)
            return
        query = columns.raw_values(changes.payload[_QUERY], np.int64)
        if (query[1:] < query[:-1]).any():
            changes, query = changes.take(order := np.argsort(query, kind="stable")), query[order]
        payload = {name: column for name, column in changes.payload.items() if name not in (_GROUP, _QUERY)}
        changes, firsts = changes.with_payload(payload), np.flatnonzero(run_starts(query))
        for number, first, count in zip(
            query[firsts].tolist(), firsts.tolist(), np.diff(firsts, append=len(query)).tolist(), strict=True
        ):
            self.subscriptions[number].output.append(changes.slice(first, count))
