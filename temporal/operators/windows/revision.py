"""Brings some keys' output up to date: finds the affected windows, recomputes them, emits the difference.

A window's signature is a hash of all that its result can depend on. One whose signature is in the ledger
is not computed again, so a module is called only where something changed, and rounding in a sum that is
folded in another order cannot cause a retraction.
"""

import numpy as np

from temporal.model.batch import Batch, Shape
from temporal.model.columns import take
from temporal.model.compiled import Bools, Ints
from temporal.model.difference import difference
from temporal.model.errors import ModuleError
from temporal.model.fingerprints import mixed
from temporal.model.interner import ABSENT, Interner, occurrences
from temporal.operators.state.event_index import NO_ROW
from temporal.operators.state.keys import KeyTable
from temporal.operators.state.lanes import Rows
from temporal.operators.state.searches import extremes
from temporal.operators.windows.geometry.base import Cut
from temporal.operators.windows.ledger import Entries, Ledger
from temporal.operators.windows.policy import Policy
from temporal.operators.windows.stores import Store


class Reviser:
    def __init__(self, keys: KeyTable, store: Store, policy: Policy, shape: Shape) -> None:
        self._keys, self._store, self._policy, self._shape = keys, store, policy, shape
        self.ledger = Ledger(store.schema)

    def first_word(self, keys: Ints, rows: Rows, cut: Cut) -> Batch:
        """The results of settled windows about which nothing was said before."""
        window, results = self._compute(keys, rows, cut)
        return self._output(keys, cut.group if window is None else cut.group[window], results)

    def revise(self, keys: Ints, rows: Rows, cut: Cut, since: Ints, settled: Ints) -> list[Batch]:
        """Replaces what was said about the windows that end after `since`, by those in `cut`."""
        ledger, signature = self.ledger, self._signatures(rows, cut)
        if self._policy.windows_repeat:
            signature = mixed(signature, occurrences(Interner().intern(cut.group, signature)[0]))
        old = ledger.pop_after(keys, since)
        self._store.withdraw(keys, since)
        window = _windows_of(old, cut, signature, len(keys))
        is_kept, is_affected = window != ABSENT, np.ones(len(cut), np.bool_)
        is_affected[window[is_kept]] = False

        kept = old.where(is_kept)._replace(anchor=cut.anchor[window[is_kept]])
        if self._policy.clip is None:  # the same result serves a window whose end has moved
            start, end = self._policy.window_lifetimes(cut.start[window[is_kept]], cut.end[window[is_kept]])
            kept = kept._replace(start=start, end=end)
        is_revised = ~is_kept
        is_revised[is_kept] = (kept.start != old.start[is_kept]) | (kept.end != old.end[is_kept])
        before = self._output(keys, *ledger.events(old.where(is_revised)))
        after = self._output(keys, *ledger.events(kept.where(is_revised[is_kept])))
        ledger.record(keys, kept)

        if not is_affected.any():
            return [difference(before, after)]
        wanted: Bools | np.bool_
        if self._store.computes_cheaply and 16 * len(kept.group) < len(cut):
            affected, wanted = cut, is_affected  # to compute a few again costs less than to cut them out
        else:
            affected, signature, wanted = cut.only(is_affected), signature[is_affected], np.True_
        owner, results = self._compute(keys, rows, affected)
        group = affected.group if owner is None else affected.group[owner]
        is_open = (affected.anchor > settled[affected.group]) & wanted
        self._record(keys, affected, signature, owner, results, is_open)
        # Most results are settled and start after all that was said before, and so cannot revise it.
        _, said_until = extremes(old.group, old.start, len(keys))
        is_news = (results.start > said_until[group]) & ~(is_open if owner is None else is_open[owner])
        rivals = self._output(keys, group, results, ~is_news & wanted)
        news = self._output(keys, group, results, is_news & wanted)
        return [difference(before, Batch.concatenate([after, rivals])), news]

    def _signatures(self, rows: Rows, cut: Cut) -> Ints:
        members = cut.totals(self._store.marks(rows, cut.event))
        if self._policy.running_results:
            return mixed(members, cut.start, cut.anchor)
        if self._policy.clip is None:
            return mixed(members, cut.start, cut.end) if self._policy.starts_repeat else mixed(members, cut.start)
        membership, window = cut.pairs()
        event = cut.event[membership]
        end = rows.end[event] if self._policy.clip in ("left", "none") else np.minimum(rows.end[event], cut.end[window])
        np.add.at(members, window, mixed(rows.mark[event], end))
        return mixed(members, cut.start, cut.end)

    def _compute(self, keys: Ints, rows: Rows, cut: Cut) -> tuple[Ints | None, Batch]:
        """Each result's window, unless there is one each, and the results. One not shown is empty."""

        def place(window: int) -> str:
            span = cut.start[window], cut.end[window]
            return self._keys.describe_window(self._shape.clock, *span, keys[cut.group[window]])

        results = self._store.compute(keys, rows, cut, place)
        if results.window is None:
            start, end = self._policy.window_lifetimes(cut.start, cut.end)
            return None, Batch(start, end, None, results.payload)
        span = cut.start[results.window], cut.end[results.window]
        if results.start is None or results.end is None:
            return results.window, Batch(*self._policy.window_lifetimes(*span), None, results.payload)
        start, end = self._policy.module_lifetimes(results.start, results.end, *span)
        for row in ((start < span[0]) & (start < end) & bool(self._policy.module)).nonzero()[0][:1]:
            raise ModuleError(
                f"Module {self._policy.module!r} gave an event that starts at "
                f"{self._shape.clock.show(start[row])} {place(results.window[row])}, before the window "
                "does. Start it later, or use timestamps='clip'."
            )
        return results.window, Batch(start, end, None, results.payload)

    def _record(
        self, keys: Ints, cut: Cut, signature: Ints, window: Ints | None, results: Batch, is_open: Bools
    ) -> None:
        """Only unsettled windows can be revised, so only they are recorded."""
        kept = (is_open if window is None else is_open[window]).nonzero()[0]
        results, window = results.take(kept), kept if window is None else window[kept]
        is_silent = is_open.copy()
        is_silent[window] = False
        rows = self.ledger.payloads.append(results.payload, len(results))
        self.ledger.record(
            keys, Entries(cut.group[window], cut.anchor[window], signature[window], results.start, results.end, rows)
        )
        if is_silent.any():
            nothing = np.full(np.count_nonzero(is_silent), NO_ROW)
            silent = cut.group[is_silent], cut.anchor[is_silent], signature[is_silent]
            self.ledger.record(keys, Entries(*silent, nothing, nothing, nothing))

    def _output(self, keys: Ints, group: Ints, results: Batch, wanted: Bools | bool = True) -> Batch:
        is_shown = (results.start < results.end) & wanted
        if np.count_nonzero(is_shown) < len(is_shown):
            group, results = group[is_shown], results.where(is_shown)
        payload = take(self._keys.values(keys), group) if len(group) > len(keys) else self._keys.values(keys[group])
        payload |= results.payload
        return results.with_payload({name: payload[name] for name in self._shape.schema.names})


def _windows_of(entries: Entries, cut: Cut, signature: Ints, groups: int) -> Ints:
    """For each entry, the window that it still stands for, or `ABSENT`."""
    if not len(entries.group):
        return entries.group
    known = Interner(4 * len(entries.group))
    ids, _ = known.intern(entries.group, entries.signature)
    # A window that starts after all the old ones ended is none of them.
    last_end = extremes(entries.group, entries.anchor, groups)[1]
    candidates = np.flatnonzero(cut.start < last_end[cut.group])
    found = known.find(cut.group[candidates], signature[candidates])
    windows = np.full(known.capacity, ABSENT)
    windows[found[found != ABSENT]] = candidates[found != ABSENT]
    return windows[ids]
