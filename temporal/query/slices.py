"""The plan node of slices that windows share. The optimizer puts it below each window that can read them."""

import attrs

from temporal.query.aggregates import Aggregate
from temporal.query.nodes import Keyed
from temporal.query.terms import Term
from temporal.query.window_node import Window
from temporal.query.windows import Calendar, Count, Delimited, Hopping, LastRows, Rows, Session, Trailing

GRAINS = {Hopping: "edges", Calendar: "edges", Session: "edges", Trailing: "ticks", Count: "ticks"}
GRAINS |= {Rows: "rows", LastRows: "rows", Delimited: "delimiters"}
"""Where each window type needs slices cut. A finer grain would make a coarser window's state grow with the rate."""


@attrs.frozen(cache_hash=True)
class Slices(Keyed):
    """It holds nothing of a window's own, so it is equal for all the windows that can share it."""

    grain: str
    aggregates: tuple[Aggregate, ...]
    arguments: tuple[tuple[Term, str], ...]
    order_by: str | None = None
    delimiter: str | None = None
    lineage: int = 0  # keeps apart restored slices that are equal nodes, but have different state

    @classmethod
    def under(cls, window: Window) -> "Slices":
        spec, columns = window.spec, window.argument_columns
        aggregates = tuple(sorted(dict.fromkeys(each for _, each in window.aggregates), key=str))
        arguments = tuple(sorted(columns.items(), key=lambda pair: pair[1]))
        delimiter = columns[spec.condition] if isinstance(spec, Delimited) else None
        return cls(window.input, window.keys, str(grain_of(window)), aggregates, arguments, window.order_by, delimiter)

    @property
    def in_order(self) -> bool:
        """Whether events wait for the CTI, to go into their slices in event order."""
        return self.grain in ("rows", "delimiters") or not all(each.combines for each in self.aggregates)

    def __str__(self) -> str:
        return f"slices at {self.grain}{self.grouping}: {', '.join(map(str, self.aggregates))}"


def grain_of(window: Window) -> str | None:
    return next((grain for kind, grain in GRAINS.items() if isinstance(window.spec, kind)), None)
