"""The plan node of slices that windows share. The optimizer puts it below each window that is not indexed."""

from typing import ClassVar

import attrs

from temporal.query import windows
from temporal.query.aggregates import Aggregate
from temporal.query.nodes import Keyed
from temporal.query.strategies import inverts_retractions
from temporal.query.terms import Term
from temporal.query.window_node import Window

_GRAINS: dict[type, str] = {
    windows.Trailing: "ticks",
    windows.Count: "ticks",
    windows.Rows: "rows",
    windows.LastRows: "rows",
    windows.Delimited: "delimiters",
    windows.Snapshot: "endpoints",
}


@attrs.frozen(cache_hash=True)
class Slices(Keyed):
    """The slices under a window. With nothing of the window's own, it is equal for all that can share it."""

    grain: str
    aggregates: tuple[Aggregate, ...]
    arguments: tuple[tuple[Term, str], ...]
    order_by: str | None = None
    delimiter: str | None = None
    as_points: bool = False
    """Whether it keeps events as points, since their ends decide nothing."""
    listed_by: windows.WindowSpec | None = None
    """A window that lists its own edges shares slices only with its like."""
    inverts: bool = False
    """Whether it takes retracted events out of partial results, and so keeps none. Its edges must never change."""

    takes_key_ctis: ClassVar[bool] = True

    @classmethod
    def under(cls, window: Window, emit: str) -> "Slices":
        spec, columns = window.spec, window.argument_columns
        # An end can break a tie in event order. That shows only if an argument reads it, and then ends do not move.
        traits = window.input.traits(emit)
        ignores_ends = window.goes_by_starts and (traits.ends_move or not window.needs_order)
        inverts = inverts_retractions(window, emit)
        return cls(
            window.input,
            window.keys,
            grain_of(window),
            tuple(sorted(dict.fromkeys(each for _, each in window.aggregates), key=str)),
            tuple(sorted(columns.items(), key=lambda pair: pair[1])),
            window.order_by,
            delimiter=columns[spec.condition] if isinstance(spec, windows.Delimited) else None,
            as_points=ignores_ends and not traits.only_points,
            listed_by=spec if inverts or isinstance(spec, windows.Band | windows.UserWindow) else None,
            inverts=inverts,
        )

    @property
    def in_order(self) -> bool:
        """Whether events with one start must be in event order, and so are kept until the CTI has passed them."""
        return self.grain == "rows" or not all(each.is_commutative for each in self.aggregates)

    @property
    def reads_order(self) -> bool:
        return self.in_order or any(each.needs_order for each in self.aggregates)

    def __str__(self) -> str:
        return f"slices at {self.grain}{self.grouping}: {', '.join(map(str, self.aggregates))}"


def grain_of(window: Window) -> str:
    """Where a window needs slices cut. Sharing a finer grain would make its state grow with the rate of events."""
    if window.gives_running_results:
        return "starts"
    if isinstance(window.spec, windows.Session) and window.members == "end":
        return "ends"
    return _GRAINS.get(type(window.spec), "edges")
