"""A compiled pattern: lays events out as a tape, has its windows searched, and makes events of the matches."""

import threading
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from temporal.model.batch import Batch, Shape
from temporal.model.columns import HIDDEN, gather
from temporal.model.compiled import NO_INTS, Bools, Ints
from temporal.model.errors import LimitError
from temporal.model.time import INFINITY, Duration
from temporal.operators.patterns.bitmaps import no_rows, packed, unpacked
from temporal.operators.patterns.formulas import FormulaCompiler, split_condition
from temporal.operators.patterns.measures import Measures
from temporal.operators.patterns.program import OPERATION, PERMUTE, Compiler
from temporal.operators.patterns.searcher import Searcher, SearchTask
from temporal.operators.patterns.speculation.dispatch import Dispatch
from temporal.operators.patterns.tape import NO_ROW, Attempts, Matches, RowFlags, Tape
from temporal.operators.spans.evaluation import evaluate, holds
from temporal.operators.state.run_searches import first_rows_from
from temporal.operators.state.searches import expand_ranges, places, saturating_add
from temporal.operators.user_code import ErrorLocator
from temporal.query.patterns import Pattern
from temporal.query.terms import Term
from temporal.query.windows import Rows


class Windows(NamedTuple):
    """The windows that rows open, if a match can begin at them."""

    attempts: Attempts
    owner: Ints
    """The range of rows that it lies in."""
    end: Ints
    """How long a match lives that ends in an absence."""
    is_full: Bools
    """Whether it has all the rows that `within=Rows(n)` allows."""


class Haystack(NamedTuple):
    """Events that are ready to be searched. Row r of the tape is the event `order[r]`, and starts at `start[r]`."""

    events: Batch
    order: Ints
    start: Ints
    task: SearchTask
    place: ErrorLocator
    """Names the window that a row opens."""


class Matcher:
    def __init__(self, pattern: Pattern, upstream: Shape, workers: int) -> None:
        self.pattern, self._upstream, self._clock = pattern, upstream, upstream.clock
        self.within = upstream.clock.ticks(pattern.within, "within") if isinstance(pattern.within, Duration) else None
        compiler, defined = Compiler(pattern), dict(pattern.define)
        self._variables, self._opening = compiler.variables, compiler.edge_variables(pattern.tree, last=False)
        self._deciding = [*range(compiler.absent), *compiler.edge_variables(pattern.tree, last=True)]
        self._prefix = compiler.prefix
        self.may_sleep = pattern.contiguity == "skip" and not isinstance(pattern.within, Rows)
        """Whether only time and `deciding_rows` decide a window. Otherwise any event can fail or fill one."""
        self._measures = Measures(dict(pattern.measures), self._variables, upstream)
        self.schema = self._measures.schema

        for condition in defined.values():
            checked = self._evaluator(condition)
            holds(checked.terms[""], checked.nothing, self._clock)
        parts = [split_condition(name, defined[name]) if name in defined else (None, None) for name in self._variables]
        self._verdicts = [f"{HIDDEN}fits {number}" for number in range(len(parts))]
        self._filters = {name: own for name, (own, _) in zip(self._verdicts, parts, strict=True) if own}
        self._in_python = {n: self._evaluator(rest) for n, (_, rest) in enumerate(parts) if rest}
        self._python_lock = threading.Lock()
        self._formulas = FormulaCompiler(
            self._variables, [rest for _, rest in parts], lambda term: self._evaluator(term).schema.types[0]
        )
        self._program = compiler.program(self._formulas.tracked)
        may_explode = self._in_python or pattern.each or PERMUTE in self._program.code[:, OPERATION]
        self._budget = pattern.budget if may_explode else INFINITY // 2
        self._python_variables = [self._variables[n] for n in self._formulas.formulas.spans[:, 2].nonzero()[0]]
        self._dispatch = Dispatch(1 if self._python_variables else workers, pattern.tree.shortest)

    def stored(self, names: Iterable[str]) -> pa.Schema:
        """The columns of `prepared` events that had these."""
        return pa.schema([*map(self._upstream.schema.field, names), *((name, pa.bool_()) for name in self._filters)])

    def prepared(self, batch: Batch) -> Batch:
        """The batch with a column for the verdict of each condition that reads only one event."""
        verdicts = {name: evaluate(condition, batch, self._clock) for name, condition in self._filters.items()}
        for name, verdict in verdicts.items():
            if verdict.null_count or pa.types.is_null(verdict.type):
                verdicts[name] = verdict.cast(pa.bool_()).fill_null(False)
        return batch.with_payload(batch.payload | verdicts)

    def deciding_rows(self, events: Batch) -> Ints:
        """The `prepared` events that may end a match or break an absence, if the pattern `may_sleep`."""
        names = [self._verdicts[variable] for variable in self._deciding if self.may_sleep]
        if not all(name in self._filters for name in names):
            return np.arange(len(events))
        return np.flatnonzero(np.any([_flags(events.payload[name]) for name in names], axis=0))

    def stats(self) -> dict[str, object]:
        return self._dispatch.stats() | {"decided_in_python": self._python_variables}

    def lay_out(self, events: Batch, order: Ints, describe: Callable[[int], str], copies: Ints = NO_INTS) -> Haystack:
        """Lays events out as a tape. `describe` names the key of a row."""
        start, fits = gather(events.start, order), np.full((len(self._variables) + 1, len(order) // 64 + 1), -1)
        for number, name in enumerate(self._verdicts):
            if name in self._filters:
                fits[number] = packed(_flags(events.payload[name]).take(order))
        inputs, known = self._formulas.inputs(events, self._clock)
        tape = Tape(fits, inputs.take(order, axis=1), known.take(order, axis=1), copies)

        def place(row: int) -> str:
            return f"in the window opened at {self._clock.show(start[row])}{describe(row)}"

        def decide(variable: int, rows: Ints, variables: Ints) -> bool:
            trail = Matches(rows[:1], NO_INTS, np.array([0, len(rows)]), order[rows], variables)
            evaluator = self._in_python[variable]
            with self._python_lock:
                context = evaluator.context(events, trail, lambda match: place(rows[0]))
                return bool(holds(evaluator.terms[""], context, self._clock)[0])

        def over_budget(row: int) -> Exception:
            return LimitError(
                f"The pattern {self.pattern.text!r} took more than its budget of {self._budget:,} steps {place(row)}. "
                "Shorten within=, have its conditions look back less, or raise budget=."
            )

        surveys = bool(self.pattern.consume) or self.pattern.at_end
        task = SearchTask(self._program, self._formulas.formulas, tape, self._budget, 0, surveys, decide, over_budget)
        return Haystack(events, order, start, task, place)

    def windows(self, haystack: Haystack, first_row: Ints, stop_row: Ints) -> Windows:
        """The windows that lie within these ranges of rows, range by range."""
        start, fits, prefix = haystack.start, haystack.task.tape.fits, self._prefix
        may_open = unpacked(np.bitwise_or.reduce(fits[self._opening]), len(start))
        near_stop = expand_ranges(np.maximum(stop_row - len(prefix), first_row), stop_row)[1]
        undecided = near_stop[may_open[near_stop]]  # the rest of their prefix is still to come
        for ahead, variable in enumerate(prefix[1:], 1):
            may_open[:-ahead] &= unpacked(fits[variable], len(start))[ahead:]
        may_open[undecided] = True
        openers = may_open.nonzero()[0]
        owner, number = expand_ranges(*(places(openers, openers, rows, rows) for rows in (first_row, stop_row)))
        opener = openers[number]
        stop, end, is_full = stop_row[owner], np.full(len(opener), INFINITY), np.zeros(len(opener), np.bool_)
        if isinstance(rows := self.pattern.within, Rows):
            stop, is_full = np.minimum(stop, opener + rows.size), stop - opener >= rows.size
            end = start[stop - 1] + 1
        elif self.within is not None:
            end = saturating_add(start[opener], self.within)
            stop = first_rows_from(start, opener, stop, end, NO_INTS)
        return Windows(Attempts(opener, stop), owner, end, is_full)

    def search(self, haystack: Haystack, attempts: Attempts, is_closed: Bools, consumed: Ints) -> tuple[Matches, Ints]:
        """Updates `consumed`. Returns the matches that are decided, and for each undecided window the first row
        at which another may end, or else `NO_ROW`. Of each key, the closed windows come first.
        """
        earliest_ends, parts = np.full(len(is_closed), NO_ROW), []
        task = haystack.task._replace(longest_window=int((attempts.stop - attempts.opener).max(initial=0)))
        closed, still_open, rows = is_closed.nonzero()[0], (~is_closed).nonzero()[0], len(haystack.order)
        searcher = Searcher(task)
        if len(closed):
            matches = self._dispatch.search(searcher, attempts.take(closed), consumed)
            parts.append(matches._replace(attempt=closed[matches.attempt]))
        if len(still_open):
            flags = RowFlags(consumed, no_rows(rows), no_rows(rows))
            result = searcher.run(attempts.take(still_open), flags, is_open=True)
            self._dispatch.steps += result.steps
            if result.error:
                raise result.error
            parts.append(result.matches._replace(attempt=still_open[result.matches.attempt]))
            earliest_ends[still_open] = result.earliest_ends
        return Matches.concatenate(parts), earliest_ends

    def consumes(self, matches: Matches) -> Bools:
        """For each bound row, whether its match consumes it."""
        return np.asarray(self._program.is_consumed[matches.variables] != 0)

    def results(self, haystack: Haystack, matches: Matches, window_end: Ints) -> Batch:
        """An event for each match. `window_end` has an entry for each attempt."""
        starts, bound = haystack.start, matches._replace(rows=gather(haystack.order, matches.rows))
        first, last = matches.first_rows, matches.rows[matches.bounds[1:] - 1]
        end = np.where(matches.fills_window, window_end[matches.attempt], starts[last] + 1)
        start = end - (end != INFINITY) if self.pattern.at_end else starts[first]
        payload = self._measures.compute(haystack.events, bound, lambda match: haystack.place(first[match]))
        return Batch(start, end, None, payload)

    def _evaluator(self, term: Term) -> Measures:
        return Measures({"": term}, self._variables, self._upstream)


def _flags(verdict: pa.Array) -> Bools:
    """Arrow's own conversion takes ten times as long."""
    bits = np.frombuffer(verdict.buffers()[1] or b"", np.uint8)
    return unpacked(bits, verdict.offset + len(verdict))[verdict.offset :]
