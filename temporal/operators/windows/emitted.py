"""What was said about unsettled windows, so that output can be corrected without asking a module again.

An *entry* is a result's lifetime and payload row, with its window's time of finality, checksum and query. A window that
gave nothing has one entry with `NO_ROW`, and a result that is not shown has an empty lifetime.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch
from temporal.model.compiled import Bools, Ints, IntTable, MutableInts, MutableIntTable, kernel
from temporal.model.interner import ABSENT, find_among
from temporal.model.time import INFINITY
from temporal.operators.state.keyed_events import NO_ROW, PayloadRuns
from temporal.operators.state.run_searches import first_from
from temporal.operators.state.sorted_runs import END, REF, START

CHECKSUM, QUERY, RESULT_START, RESULT_END = range(REF + 1, REF + 5)


class Said(NamedTuple):
    """Results that are shown, each with its window's group and query."""

    group: Ints
    query: Ints
    start: Ints
    end: Ints
    row: Ints


class Standing(NamedTuple):
    """The windows that some keys have now, as entries would describe them. Lifetimes may be left empty."""

    group: Ints
    checksum: Ints
    query: Ints
    final_at: Ints
    start: Ints
    end: Ints


class EmittedResults(PayloadRuns):
    """Each key's entries in the order in which they become final."""

    def __init__(self, schema: pa.Schema) -> None:
        super().__init__(schema, "checksum", "query", "result_start", "result_end")

    def record(
        self, keys: Ints, final_at: Ints, rows: Ints, checksum: Ints, query: Ints, start: Ints, end: Ints
    ) -> None:
        self.runs.insert(keys, final_at, final_at, rows, checksum, query, start, end)

    def carry_over(self, keys: Ints, since: Ints, windows: Standing, queries: Ints) -> tuple[Bools, Said, Said]:
        """Of the entries that are final after `since`, keeps those that still stand for a window.

        Returns the windows that have no entry, and what these `queries` were told and now are, where that differs.
        """
        group, fields = self.runs.pop_from(keys, np.minimum(since, INFINITY - 1) + 1)
        window = find_among((group, fields[CHECKSUM], fields[QUERY]), windows[:3])
        is_new, kept, before, after = _carry_over(group, fields, window, *windows[3:], queries)
        self.runs.insert(keys[group[:kept]], *fields[:, :kept])
        return is_new, Said(*before), Said(*after)

    def discard_through(self, keys: Ints, settled: Ints) -> None:
        if len(over := keys[settled == INFINITY]):
            self.runs.pop_from(over, np.full(len(over), INFINITY))
        self.discard(keys, np.minimum(settled, INFINITY - 1) + 1)

    def shown(self, keys: Ints, query: int) -> tuple[Ints, Batch, dict[str, Ints]]:
        """For saving one query's results: their keys, themselves in chunks, and their windows' fields."""
        group, fields = self.runs.select(keys)
        is_shown = (fields[QUERY] == query) & (fields[REF] != NO_ROW) & (fields[RESULT_START] < fields[RESULT_END])
        fields = fields.compress(is_shown, axis=1)
        results = Batch(fields[RESULT_START], fields[RESULT_END], None, self.payloads.chunked(fields[REF]))
        return keys[group[is_shown]], results, {"final_at": fields[START], "checksum": fields[CHECKSUM]}

    def silent(self, keys: Ints, query: int) -> tuple[Ints, dict[str, Ints]]:
        """The keys and the fields of one query's windows that gave nothing."""
        group, fields = self.runs.select(keys)
        is_silent = (fields[QUERY] == query) & (fields[REF] == NO_ROW)
        return keys[group[is_silent]], {"final_at": fields[START, is_silent], "checksum": fields[CHECKSUM, is_silent]}


@kernel
def _carry_over(
    group: MutableInts, fields: MutableIntTable, window: Ints, final_at: Ints, start: Ints, end: Ints, queries: Ints
) -> tuple[Bools, int, IntTable, IntTable]:
    """Moves the entries that have a window to the front, with its times, and counts them."""
    is_new, said, counts = (
        np.ones(len(final_at), np.bool_),
        np.empty((2, 5, len(group)), np.int64),
        np.zeros(2, np.int64),
    )
    kept = 0
    for entry in range(len(group)):
        own, query, row = window[entry], fields[QUERY, entry], fields[REF, entry]
        before = fields[RESULT_START, entry], fields[RESULT_END, entry]
        after = (before[0], before[0]) if own == ABSENT else (start[own], end[own]) if len(start) else before
        place = first_from(queries, 0, len(queries), query)
        if after != before and row != NO_ROW and place < len(queries) and queries[place] == query:
            for side, (first, last) in enumerate((before, after)):
                at = counts[side]
                said[side, 0, at], said[side, 1, at], said[side, 4, at] = group[entry], query, row
                said[side, 2, at], said[side, 3, at], counts[side] = first, last, at + (first < last)
        if own != ABSENT:
            group[kept], fields[START, kept], fields[END, kept] = group[entry], final_at[own], final_at[own]
            fields[REF, kept], fields[CHECKSUM, kept], fields[QUERY, kept] = row, fields[CHECKSUM, entry], query
            fields[RESULT_START, kept], fields[RESULT_END, kept] = after
            is_new[own], kept = False, kept + 1
    return is_new, kept, said[0, :, : counts[0]], said[1, :, : counts[1]]
