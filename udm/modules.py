"""The base classes of user-defined modules, and the laws that the engine relies on.

A user-defined aggregate (UDA) turns a window into one value, and a user-defined operator (UDO) turns
it into any number of rows. Either may be incremental, time-sensitive, or both.

The classes are generic, in the order state, input, result. Whatever is left out is `Any`. The input is all that a
method is handed, such as `list[float]`, `list[Event[float]]` or an array.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar, Generic

from typing_extensions import TypeVar

from udm.clocks import Clock
from udm.events import Event, Window

State = TypeVar("State", default=Any)
"""What a module keeps between calls, or a partial result."""
Input = TypeVar("Input", default=Any)
"""All that a module's method is handed, such as `list[float]`, `list[Event[float]]` or an array."""
Result = TypeVar("Result", default=Any)
"""The value of an aggregate or a function."""
Row = TypeVar("Row", default=Any)
"""One row of an operator's or a scan's output."""

MOST_TIMERS_AT_ONCE = 100_000
"""A scan's timer that fires more often than this at one time is taken to do so for ever."""


class Module(ABC):  # noqa: B024 - each kind of module has its own abstract methods
    """What all modules share. Derive from one of its kinds, and take parameters in `__init__`.

    Every module obeys three laws, which `udm.testing.check` tries:

    - It is deterministic. The engine may call it for one window many times, in any process.
    - It leaves its input unchanged, as other windows see the same objects.
    - It keeps nothing on `self` between calls, as one instance serves all windows and groups.

    A module is never asked for the result of an empty window. The properties below are promises that
    the planner acts on. Set them on the class, or in `__init__` where they depend on a parameter.
    """

    output: Any = None
    """The result's type. For a UDA: a Python or Arrow type, `list[T]`, or for a struct `{field: type}` or a
    record's class, such as a dataclass; left out, it is the return annotation, else `float`. For a UDO or scan:
    `{column: type}` or a record's class; left out, it is the annotated record, else the input's columns."""

    reads: Sequence[str] | None = None
    """The columns that a module which takes payload dicts reads. It is then handed only those."""

    commutative: bool = False
    """The result doesn't depend on the order of the input, so the engine need not sort it."""

    time_bound: bool = False
    """A time-sensitive UDO's promise that a change to its input alters no output before the change's
    sync time. It makes `timestamps="time_bound"` the default on the windows that allow it."""

    vectorized: bool = False
    """The module takes NumPy arrays in place of lists. An `AlgebraicUDA`, a `Scan` and a `ContextFreeWindow`
    are handed no lists, and may not declare it."""

    state_version: int = 1
    """Raise it when stored states of earlier versions, such as a scan's or partial results, no longer fit the code."""

    migrate: Callable[..., Any] | None = None
    """The optional method `migrate(state, from_version)` returns a stored state of an earlier `state_version` in the
    present form. A restore calls it for each stored state, with a copy that it may change."""

    incremental: ClassVar[bool] = False
    """Set by the base class: the module keeps a state through `add` and `remove`."""

    time_sensitive: ClassVar[bool] = False
    """Set by the base class: the module sees `Event`s, and their `Window` or the stream's `Clock`."""


class Aggregate(Module):
    """Any UDA: one value for each window."""

    def output_for(self, inputs: Sequence[Any], /) -> Any:
        """Override it if the result's type depends on `inputs`, the Arrow types of the arguments.

        Return a type as for `output`, or None to leave it to that property.
        """
        return None


class Operator(Module):
    """Any UDO: any number of rows for each window."""


class UDA(Aggregate, Generic[Input, Result]):
    """An aggregate over all the values of a window at once."""

    @abstractmethod
    def compute_result(self, values: Input, /) -> Result:
        """Return the result for a window's list of `values`, which is in event order unless `commutative`."""


class TimeSensitiveUDA(Aggregate, Generic[Input, Result]):
    """An aggregate that also sees when each value held."""

    time_sensitive = True

    @abstractmethod
    def compute_result(self, events: Input, window: Window, /) -> Result:
        """Return the result for the `events` of `window`, which are in event order and trimmed by `clip`."""


class UDO(Operator, Generic[Input, Row]):
    """An operator over all the payloads of a window at once. The query sets its rows' lifetimes."""

    @abstractmethod
    def compute_result(self, values: Input, /) -> Iterable[Row]:
        """Return or yield rows for `values`, a window's payloads, which are in event order unless `commutative`."""


class TimeSensitiveUDO(Operator, Generic[Input, Row]):
    """An operator that sees lifetimes, and gives its output lifetimes of its own.

    An output event ends after it starts. Under `timestamps="keep"` it may not start before the window.
    """

    time_sensitive = True

    @abstractmethod
    def compute_result(self, events: Input, window: Window, /) -> Iterable[Event[Row]]:
        """Return or yield events for the `events` of `window`, which are in event order and trimmed by `clip`."""


class _Incremental(Module, Generic[State, Input]):
    incremental = True

    @abstractmethod
    def create_state(self) -> State:
        """Return a new state that holds nothing."""

    @abstractmethod
    def add(self, state: State, values: Input, /) -> State:
        """Return `state` with the list of `values` added. It may be changed in place."""

    @abstractmethod
    def remove(self, state: State, values: Input, /) -> State:
        """Return `state` without the list of `values`, each equal to one that was added. It may be changed in place."""


class _IncrementalTimeSensitive(Module, Generic[State, Input]):
    incremental = True
    time_sensitive = True

    @abstractmethod
    def create_state(self, window: Window, /) -> State:
        """Return a new state for `window`, which holds nothing."""

    @abstractmethod
    def add(self, state: State, events: Input, window: Window, /) -> State:
        """Return `state`, which is that of `window`, with the list of `events` added. It may be changed in place."""

    @abstractmethod
    def remove(self, state: State, events: Input, window: Window, /) -> State:
        """Return `state`, which is that of `window`, without the `events`, each equal to one that was added."""


class IncrementalUDA(_Incremental[State, Input], Aggregate, Generic[State, Input, Result]):
    """An aggregate that is told only what has changed.

    The result depends on nothing but the multiset of values that the state holds: `remove` undoes
    `add`, and neither the order of the values nor their division into calls matters. The engine may
    therefore roll one state from a window to its neighbour. A state is never saved: after a restore it is
    built again from the events.
    """

    @abstractmethod
    def compute_result(self, state: State, /) -> Result:
        """Return the result for the values in `state`, and leave it fit for further calls."""


class IncrementalTimeSensitiveUDA(_IncrementalTimeSensitive[State, Input], Aggregate, Generic[State, Input, Result]):
    """An incremental aggregate over events, under the laws of `IncrementalUDA`.

    When an event's end changes, the old event is removed and the new one added. An event is removed
    with the same window that it was added with.
    """

    @abstractmethod
    def compute_result(self, state: State, window: Window, /) -> Result:
        """Return the result of `window` from its `state`, and leave that fit for further calls."""


class IncrementalUDO(_Incremental[State, Input], Operator, Generic[State, Input, Row]):
    """An incremental operator over payload dicts, under the laws of `IncrementalUDA`."""

    @abstractmethod
    def compute_result(self, state: State, /) -> Iterable[Row]:
        """Return or yield all the rows for the payloads in `state`, and leave it fit for further calls."""


class IncrementalTimeSensitiveUDO(_IncrementalTimeSensitive[State, Input], Operator, Generic[State, Input, Row]):
    """An incremental operator over events, under the laws of `IncrementalUDA` and `TimeSensitiveUDO`."""

    @abstractmethod
    def compute_result(self, state: State, window: Window, /) -> Iterable[Event[Row]]:
        """Return or yield all the events of `window` from its `state`, and leave that fit for further calls."""


class AlgebraicUDA(Aggregate, Generic[State, Input, Result]):
    """An aggregate built from partial results, which overlapping windows can share.

    The result for values `x, y, z` is `lower(combine(combine(lift(x), lift(y)), lift(z)))`.

    - `combine` is associative. If `commutative`, its arguments can also be swapped.
    - No method changes its arguments, as one partial serves many windows. Partials are picklable.
    - The optional method `invert(whole, first)` takes the earlier part out again:
      `invert(combine(a, b), a)` stands for the same values as `b`.
    """

    compiled: bool = False
    """Have numba compile the methods into the engine's loop. Partials are then numbers or tuples of
    numbers, and parameters are read from `self`."""

    exact_invert: bool = False
    """The promise that `invert` leaves no trace of what it takes out, which floats cannot keep. Windows then slide by
    `invert`, and if the module is commutative, retractions need no stored events. Otherwise it is never called."""

    invert: Callable[..., Any] | None = None
    """The optional method `invert(whole, first)` returns the partial `whole` without its earlier part `first`."""

    @abstractmethod
    def lift(self, value: Input, /) -> State:
        """Return the partial result for one `value`."""

    @abstractmethod
    def combine(self, a: State, b: State, /) -> State:
        """Return the partial result for the values of the partial `a` followed by those of `b`."""

    @abstractmethod
    def lower(self, partial: State, /) -> Result:
        """Return the result that `partial` stands for."""


class Fold(Module):
    """Any scan: keyed state that follows a group's events in event order."""


class Scan(Fold, Generic[State, Input, Row]):
    """A fold over each group's payloads in event order, with no window.

    `step` never changes the state that it is given: the engine keeps earlier states, and resumes from
    one when an event arrives out of order. States are picklable.
    """

    @abstractmethod
    def create_state(self) -> State:
        """Return the state before a group's first event."""

    @abstractmethod
    def step(self, state: State, payload: Input, /) -> tuple[State, Iterable[Row]]:
        """Return the state that follows `state` after an event with this `payload`, and the rows to emit.

        The payload is a dict. Each row becomes a point at the event's start.
        """


class TimeSensitiveScan(Fold, Generic[State, Input, Row]):
    """A scan that sees lifetimes, gives its output lifetimes of its own, and has one timer for each group.

    - Neither `step` nor `on_timer` changes the state that it is given, and states are picklable.
    - A timer at `t` fires before the events that start at `t`. One that is set in the past fires at once.
    - Output starts no earlier than the event or timer that caused it.
    - At the end of time a group's pending timer fires, but not those that it sets beyond the horizon.
    """

    time_sensitive = True

    @abstractmethod
    def create_state(self) -> State:
        """Return the state before a group's first event."""

    @abstractmethod
    def step(self, state: State, event: Input, clock: Clock, /) -> tuple[State, Iterable[Event[Row]]]:
        """Return the state that follows `state` after `event`, and the events to emit.

        `event` is an `Event` whose payload is a dict. `clock` converts durations and local times to ticks.
        """

    def next_timer(self, state: State, /) -> int | None:
        """Return the tick at which `on_timer` is due for `state` unless an event comes first, or None for never."""
        return None

    def on_timer(self, state: State, time: int, clock: Clock, /) -> tuple[State, Iterable[Event[Row]]]:
        """Return the state that follows `state` when its timer fires at the tick `time`, and the events to emit.

        The new state's timer should be later, or None. `clock` converts durations and local times to ticks.
        """
        raise NotImplementedError("a scan that sets a timer must define on_timer(state, time, clock)")
