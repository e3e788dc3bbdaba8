"""Counts and sums over snapshots, from one pass over a batch's endpoints in time order.

Only the events that are still alive are kept, cut back to where their key's unfinished window starts.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.compiled import NO_INTS, Floats, Ints, MutableFloats, MutableInts, kernel
from temporal.model.ordering import sort_order
from temporal.model.time import BEGINNING, moved
from temporal.operators.aggregates.partials import as_floats
from temporal.operators.aggregates.running_sums import fixed_point_scales, in_fixed_point
from temporal.operators.crew import Crew
from temporal.operators.shortcuts.backlog import Backlog, release_unused
from temporal.operators.shortcuts.budget import Budget
from temporal.operators.shortcuts.front import Front
from temporal.operators.state.keys import KeyTable
from temporal.operators.windows.operator import WindowOperator
from temporal.query.nodes import Revisions
from temporal.query.window_node import Window


def can_sweep(node: Window, upstream: Shape) -> bool:
    types = [upstream.schema.field(name).type for name in node.argument_columns.values()]
    return (
        (node.strategy, node.waits, node.stamping, node.first_whole) == ("swept", True, "window", BEGINNING)
        and node.input.traits("final").revisions == Revisions.NONE
        and all(each.function in ("count", "sum", "mean") for _, each in node.aggregates)
        and all(pa.types.is_floating(kind) or pa.types.is_signed_integer(kind) for kind in types)
    )


class SnapshotSweep(Front):
    def __init__(self, node: Window, upstream: Shape, general: WindowOperator, workers: int) -> None:
        super().__init__(general)
        self._keys, self._backlog = KeyTable(upstream.schema, node.keys), Backlog()
        self._aggregates = {
            name: (each.function, node.argument_columns[each.arguments[0]] if each.arguments else None)
            for name, each in node.aggregates
        }
        self._swept, self._crew, self._budget = BEGINNING, Crew(workers), Budget()

    def _take(self, events: Batch) -> bool:
        if has_room := self._backlog.has_room_for(events):
            self._backlog.add(events, self._keys.encode(events))
            self._budget.earn(len(events))
        return has_room

    def _step(self, progress: Progress) -> tuple[list[Batch], Progress] | None:
        backlog, settled, output = self._backlog, moved(progress.cti, -1), list[Batch]()
        if backlog and settled > max(self._swept, backlog.earliest):
            if not self._budget.spend(len(backlog)) or (results := self._sweep(backlog, settled)) is None:
                return None
            output, self._swept = results, settled
        return output, progress.with_cti(min(progress.cti, backlog.earliest))

    def _hand_over(self) -> list[Batch]:
        if self._backlog:
            self._general.receive(0, self._backlog.whole()[0])
            self._backlog.keep()
        return []

    def _own_size(self) -> tuple[int, int]:
        return len(self._backlog) + len(self._keys), self._backlog.nbytes + self._keys.nbytes

    def _sweep(self, backlog: Backlog, settled: int) -> list[Batch] | None:
        """None if a sum cannot be kept exactly."""
        (events, ids), shares = backlog.whole(), self._crew.shares(len(backlog))
        known, places = self._keys.ids(), np.zeros(self._keys.capacity, np.int64)
        places[known], values = np.arange(len(known)), self._keys.values(known)

        def share(number: int) -> tuple[Batch, Batch, Ints] | None:
            times, endpoints, kept = _endpoints(ids, events.start, events.end, settled, shares - 1, number)
            order, last = sort_order(NO_INTS, times), np.full(len(places), BEGINNING)
            start, end, alive, owner = (np.empty(len(times) + 1, np.int64) for _ in range(4))
            endpoints, listed, count = _snapshots(ids, times, endpoints, order, places, last, start, end, alive, owner)

            def totals(kernel: Callable[..., bool], values: Ints | Floats) -> Any:
                outcome = np.empty(count + 1, values.dtype)
                return outcome[:count] if kernel(ids, endpoints, listed, len(places), values, outcome) else None

            payload = {name: self._result(name, events, alive[:count], totals) for name in self._aggregates}
            if any(column is None for column in payload.values()):
                return None
            rest, own = events.take(kept), columns.gather(ids, kept)
            rest = Batch(np.maximum(rest.start, columns.gather(last, own)), rest.end, None, rest.payload)
            return Batch(start[:count], end[:count], None, columns.take(values, owner[:count]) | payload), rest, own

        outcomes = [each for each in self._crew.map(share, range(shares)) if each]
        if len(outcomes) < shares:
            return None
        backlog.keep(*((rest, own) for _, rest, own in outcomes))
        release_unused(self._keys, backlog)
        return [results for results, _, _ in outcomes]

    def _result(self, name: str, events: Batch, sizes: Ints, totals: Callable[..., Any]) -> pa.Array | None:
        function, argument = self._aggregates[name]
        values, has_values = events.payload[argument] if argument else None, None
        if values is not None and values.null_count:
            sizes = totals(_integer_totals, columns.validity(values).astype(np.int64))
            values, has_values = values.fill_null(0), sizes > 0
        if values is None or function == "count":
            return columns.from_numpy(sizes, pa.int64())
        if pa.types.is_floating(values.type):
            sums = totals(_float_totals, as_floats(values))
        else:
            sums = totals(_integer_totals, columns.order_codes(values))
        if sums is None:
            return None
        outcome = sums / np.maximum(sizes, 1) if function == "mean" else sums
        return columns.from_numpy(outcome, self.shape.schema.field(name).type, has_values)


@kernel
def _endpoints(keys: Ints, start: Ints, end: Ints, settled: int, mask: int, share: int) -> tuple[Ints, Ints, Ints]:
    """For a share of the keys: the endpoints up to `settled`, and the rows that live on.

    An endpoint has a time, and is known as twice its row, plus one for an end.
    """
    rows, own = np.empty(len(keys) + 1, np.int64), 0
    for row in range(len(keys)):
        rows[np.uint64(own)] = row
        own += keys[row] & mask == share
    times, endpoints, count, kept = np.empty(2 * own + 1, np.int64), np.empty(2 * own + 1, np.int64), 0, 0
    for place in range(own):
        row = rows[place]
        begins, ends = start[np.uint64(row)], end[np.uint64(row)]
        times[np.uint64(count)], endpoints[np.uint64(count)] = begins, 2 * row
        count += begins <= settled
        times[np.uint64(count)], endpoints[np.uint64(count)], rows[np.uint64(kept)] = ends, 2 * row + 1, row
        count += ends <= settled
        kept += ends > settled
    return times[:count], endpoints[:count], rows[:kept]


@kernel
def _snapshots(
    keys: Ints,
    times: Ints,
    endpoints: Ints,
    order: Ints,
    names: Ints,
    last: MutableInts,
    start: MutableInts,
    end: MutableInts,
    alive: MutableInts,
    owner: MutableInts,
) -> tuple[Ints, Ints, int]:
    """Lists the windows. Returns the endpoints in order, the windows listed before each, and their number.

    An endpoint that closes no window writes where the next that does will write over it.
    """
    ordered, listed = np.empty_like(order), np.empty_like(order)
    members, count = np.zeros(len(last), np.int64), np.uint64(0)
    for place in range(len(order)):
        endpoint, time = endpoints[np.uint64(order[place])], times[np.uint64(order[place])]
        key = np.uint64(keys[np.uint64(endpoint >> 1)])
        before, living = last[key], members[key]
        ordered[place], listed[place] = endpoint, count
        owner[count], start[count], end[count], alive[count] = names[key], before, time, living
        count += np.uint64((time != before) & (living > 0))
        last[key], members[key] = time, living + 1 - 2 * (endpoint & 1)
    return ordered, listed, np.int64(count)  # type: ignore[return-value]


@kernel
def _integer_totals(
    keys: Ints, endpoints: Ints, places: Ints, key_count: int, values: Ints, totals: MutableInts
) -> bool:
    magnitude, running = 0.0, np.zeros(key_count, np.int64)
    for value in values:
        magnitude += abs(float(value))
    for place in range(len(endpoints) if magnitude < 2.0**62 else 0):
        row = np.uint64(endpoints[place] >> 1)
        key = np.uint64(keys[row])
        totals[np.uint64(places[place])] = running[key]
        running[key] += values[row] * (1 - 2 * (endpoints[place] & 1))
    return magnitude < 2.0**62


@kernel
def _float_totals(
    keys: Ints, endpoints: Ints, places: Ints, key_count: int, values: Floats, totals: MutableFloats
) -> bool:
    magnitude = 0.0
    for value in values:
        magnitude += abs(value)
    coarse, fine = fixed_point_scales(magnitude or 1.0, len(values))
    running, is_exact = np.zeros((key_count, 2), np.int64), coarse > 0
    for place in range(len(endpoints) if is_exact else 0):
        row, sign = np.uint64(endpoints[place] >> 1), 1 - 2 * (endpoints[place] & 1)
        key = np.uint64(keys[row])
        high, low, fits = in_fixed_point(values[row], coarse, fine)
        totals[np.uint64(places[place])] = (running[key, 0] + running[key, 1] * (1 / fine)) * (1 / coarse)
        running[key, 0] += sign * high
        running[key, 1] += sign * low
        is_exact &= fits
    return is_exact
