"""Modules that pick values by rank."""

import heapq
import math
from typing import Any

from udm.errors import ModuleError
from udm.library._measures import rank
from udm.library._parameters import column_name, positive_integer
from udm.modules import UDA, UDO
from udm.repository import register


@register("median", version="1.0")
class Median(UDA):
    """The middle value, or the mean of the two middle ones."""

    commutative = True

    def compute_result(self, values: list[float]) -> float:
        # NaNs would derail the sort. They rank greatest, so they only move the middle.
        ordered = sorted([value for value in values if value == value])
        if len(values) // 2 >= len(ordered):
            return math.nan
        low, high = float(ordered[(len(values) - 1) // 2]), float(ordered[len(values) // 2])
        middle = (low + high) / 2
        return low / 2 + high / 2 if math.isinf(middle) else middle  # the sum alone may have overflowed


@register("top_k", version="1.0")
class TopK(UDO):
    """The `k` rows with the greatest values of the column `by`, or the least if `smallest`.

    Ties go to the earlier event, and rows in which `by` is null are left out.
    """

    def __init__(self, k: int, by: str, smallest: bool = False) -> None:
        self.k = positive_integer("k", k)
        self.by = column_name("by", by)
        if not isinstance(smallest, bool):
            raise ModuleError(f"`smallest` must be True or False, not {smallest!r}.")
        self.smallest = smallest

    def compute_result(self, values: list[dict[str, Any]]) -> list[dict[str, Any]]:
        pick = heapq.nsmallest if self.smallest else heapq.nlargest
        rows = (row for row in values if row[self.by] is not None)
        return pick(self.k, rows, key=lambda row: rank(row[self.by]))
