"""The laws. Each pairs a strategy for examples with a trial that raises `Broken` on a bad one."""

from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from random import Random
from typing import Any, NamedTuple

import attrs
from hypothesis import strategies as st

from udm.batching import batched_method
from udm.comparing import RowList, agree
from udm.events import Event
from udm.mergeable import MergeableUDA
from udm.modules import Aggregate, AlgebraicUDA, Fold, Operator, Scan, TimeSensitiveScan
from udm.testing.inputs import Strategy, ends, input_lists
from udm.testing.partial_laws import PartialTrials, through_pickle
from udm.testing.subject import Broken
from udm.testing.timers import TimedRun
from udm.testing.values import conforms

STATEMENTS = {
    "runs": "raised an error",
    "input": "changes its input",
    "output": "returns something other than its `output`",
    "deterministic": "is not deterministic",
    "state": "mishandles its state",
    "timer": "mishandles its timer",
    "order": "keeps a state, but depends on the order or batching of its input",
    "remove": "has a `remove` that doesn't undo `add`",
    "merge": "has a `merge` whose result depends on how the values were divided",
    "other": "has a `merge` that changes `other`, or keeps a part of it",
    "associative": "has a `combine` that is not associative",
    "invert": "has an `invert` that doesn't undo `combine`",
    "exact_invert": "declares `exact_invert`, but a value that was taken out leaves a trace",
    "commutative": "declares `commutative`, but depends on order",
    "batched": "has a batched method in which one group's result depends on the others",
    "rows": "is vectorized, but one row's result depends on the others in its batch",
    "reads": "reads a column that is not in its `reads`",
    "time_bound": "declares `time_bound`, but a change alters output before its sync time",
}


class Law(NamedTuple):
    name: str
    examples: st.SearchStrategy[dict[str, Any]]
    trial: Callable[..., None]


@attrs.frozen
class Laws(PartialTrials):
    """The laws that bind one module, over one strategy for its values."""

    values: Strategy

    def __iter__(self) -> Iterator[Law]:
        """Yield the basic laws first, as the later ones compare results and so depend on them."""
        subject, module = self.subject, self.subject.module
        lists = input_lists(subject, self.values)

        def named(*names: str) -> st.SearchStrategy[dict[str, Any]]:
            return st.tuples(*[lists] * len(names)).map(lambda drawn: dict(zip(names, drawn, strict=True)))

        yield Law("runs", named("inputs"), self._output)
        yield Law("deterministic", named("inputs", "between"), self._deterministic)
        if subject.declares("incremental"):
            yield Law("order", named("inputs"), self._any_order)
            yield Law("state", named("first", "then"), self._state_lasts)
            yield Law("remove", named("kept", "removed"), self._remove)
        elif isinstance(module, MergeableUDA):
            yield Law("order", named("inputs"), self._any_order)
            yield Law("state", named("first", "then"), self._state_lasts)
            yield Law("other", named("a", "b"), self._other_stays)
            yield Law("merge", named("a", "b", "c"), self._merges)
            yield Law("state", named("first", "then"), self._state_pickles)
        elif isinstance(module, Scan):
            yield Law("state", named("first", "then"), self._scan_resumes)
        elif isinstance(module, TimeSensitiveScan):
            yield Law("state", named("inputs"), self._timed_scan_resumes)
        elif isinstance(module, AlgebraicUDA):
            yield Law("state", named("inputs"), self._partial_pickles)
            yield Law("associative", named("a", "b", "c"), self._associative)
            if module.invert is not None:
                yield Law("invert", named("a", "b", "c"), self._invert)
            if module.exact_invert:
                yield Law("exact_invert", named("a", "b", "c"), self._inverts_exactly)
        if isinstance(module, Aggregate | Operator) and module.commutative:
            yield Law("commutative", named("inputs"), self._commutative)
        if batched_method(module):
            yield Law("batched", named("a", "b", "c"), self._batched)
        if subject.is_function and subject.loaded.in_columns:
            yield Law("rows", named("first", "then"), self._row_by_row)
        if not subject.is_function and module.reads is not None:
            yield Law("reads", named("inputs"), self._reads)
        if isinstance(module, Operator) and module.time_sensitive and module.time_bound:
            changes = st.tuples(lists, ends(subject.window, after=subject.window.start))
            examples = changes.map(lambda drawn: {"events": drawn[0], "new_end": drawn[1]})
            yield Law("time_bound", examples, self._time_bound)

    def _output(self, inputs: list[Any]) -> None:
        subject, output = self.subject, self.subject.loaded.output
        result = subject.result(inputs)
        if isinstance(subject.module, Aggregate):
            result = [result]
        elif isinstance(subject.module, Scan):
            result = [row for rows in result for row in rows]
        elif subject.declares("time_sensitive"):
            result = [_payload(event) for event in result]
        yields_rows = isinstance(subject.module, Operator | Fold)
        for item in result:
            if yields_rows and not isinstance(item, Mapping):
                raise Broken(f"It gave {item!r} where a dict belongs.", "output")
            may_be_condition = subject.is_function and not subject.loaded.tells_output and conforms(item, bool)
            if output is not None and not (conforms(item, output) or may_be_condition):
                raise Broken(f"It gave {item!r}, but its output is {output!r}.", "output")
            if output is None and isinstance(subject.module, Operator):
                columns = (inputs[0].payload if subject.module.time_sensitive else inputs[0]).keys()
                if item.keys() != columns:
                    raise Broken(f"It gave {item!r}, but with no `output` it keeps its input's columns.", "output")

    def _deterministic(self, inputs: list[Any], between: list[Any]) -> None:
        first = self.subject.result(inputs)
        self.subject.result(between)
        for _ in range(3):
            again = self.subject.result(inputs)
            if not agree(first, again, relative=self.tolerance):
                raise Broken(f"One call gives {first!r}, but a later one gives {again!r}.")

    def _commutative(self, inputs: list[Any]) -> None:
        expected = ("`inputs`", self.subject.result(inputs))
        # The orders follow from the list, as a drawn permutation keeps it from shrinking.
        shuffled = Random(len(inputs)).sample(inputs, len(inputs))
        for other in (inputs[::-1], inputs[1:] + inputs[:1], shuffled):
            self._require_same(inputs, expected, (f"the order {other!r}", self.subject.result(other)))

    def _batched(self, **groups: list[Any]) -> None:
        together = self.subject.batch_results(list(groups.values()))
        for (name, inputs), found in zip(groups.items(), together, strict=True):
            self._require_same(inputs, (f"`{name}` alone", self.subject.result(inputs)), ("one call for all", found))

    def _row_by_row(self, first: list[Any], then: list[Any]) -> None:
        apart, together = self.subject.result(first) + self.subject.result(then), self.subject.result(first + then)
        self._require_same(first + then, ("a call for each list", apart), ("one call for both", together))

    def _any_order(self, inputs: list[Any]) -> None:
        self._commutative(inputs)
        subject, state = self.subject, self.subject.create_state()
        for item in inputs:
            state = subject.update("add", state, [item])
        at_once = ("Adding `inputs` at once", subject.result(inputs))
        self._require_same(inputs, at_once, ("adding them one by one", subject.result_of(state)))

    def _state_lasts(self, first: list[Any], then: list[Any]) -> None:
        subject, inputs = self.subject, first + then
        expected = ("Adding `first` and `then`", subject.result(inputs))
        state = subject.update("add", subject.create_state(), first)
        subject.result_of(state)
        found = subject.result_of(subject.update("add", state, then))
        self._require_same(inputs, expected, ("calling compute_result in between", found))

    def _remove(self, kept: list[Any], removed: list[Any]) -> None:
        subject = self.subject
        expected = ("Adding only `kept`", subject.result(kept))
        keep, add, remove = ("add", "kept", kept), ("add", "removed", removed), ("remove", "removed", removed)
        # A retraction, a window that rolls on, and a state that is emptied and used again.
        for calls in ((keep, add, remove), (add, keep, remove), (add, remove, keep)):
            state = subject.create_state()
            for method, _, inputs in calls:
                state = subject.update(method, state, inputs)
            how = ", ".join(f"{method}({name})" for method, name, _ in calls)
            self._require_same([kept, removed], expected, (how, subject.result_of(state)))

    def _scan_resumes(self, first: list[Any], then: list[Any]) -> None:
        subject = self.subject
        *_, (state, _) = subject.steps(subject.create_state(), first)
        resumed = [rows for _, rows in subject.steps(through_pickle(state), then)]
        expected = subject.result(first + then)[len(first) :]
        self._require_same([first, then], ("`then`", expected), ("pickling the state before it", resumed))

    def _timed_scan_resumes(self, inputs: list[Any]) -> None:
        resumed = TimedRun(self.subject, through_pickle).over(inputs)
        self._require_same(inputs, ("`inputs`", self.subject.result(inputs)), ("pickling each state", resumed))

    def _reads(self, inputs: list[Any]) -> None:
        subject = self.subject

        def prune(item: Any) -> Any:
            if isinstance(item, Event):
                return item._replace(payload=prune(item.payload))
            if not isinstance(item, Mapping):
                return item
            return {column: value for column, value in item.items() if column in subject.module.reads}

        whole, pruned = subject.result(inputs), subject.result([prune(item) for item in inputs])
        if isinstance(subject.module, Operator) and subject.loaded.output is None:
            whole = RowList(map(prune, whole))  # its rows have whichever columns it was handed
        self._require_same(inputs, ("The whole payload", whole), (f"{list(subject.module.reads)} alone", pruned))

    def _time_bound(self, events: list[Event], new_end: int) -> None:
        """Delete each event in turn, and move its end. An insert is a deletion read backwards."""
        output = self.subject.result(events)
        for index, event in enumerate(events):
            for end in (event.start, max(new_end, event.start + 1)):
                is_member = end > max(event.start, self.subject.window.start)
                members = events[:index] + [event._replace(end=end)] * is_member + events[index + 1 :]
                changed = self.subject.result(members) if members else []
                sync_time = min(event.end, end)
                change = "deleting" if end == event.start else f"giving the end {end} to"
                self._require_same(
                    events,
                    (f"Before the sync time {sync_time}, `events`", _before(sync_time, output)),
                    (f"{change} events[{index}]", _before(sync_time, changed)),
                )


def _before(time: int, events: list[Event]) -> RowList:
    return RowList(event._replace(end=min(event.end, time)) for event in events if event.start < time)


def _payload(event: Any) -> Any:
    if not isinstance(event, Event):
        raise Broken(f"It gave {event!r} where a udm.Event belongs.", "output")
    if not all(isinstance(time, Integral) for time in event[:2]) or event.end <= event.start:
        raise Broken(f"It gave {event!r}, but a lifetime is whole ticks, and ends after it starts.", "output")
    return event.payload
