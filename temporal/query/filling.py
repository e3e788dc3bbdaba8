"""Checks the arguments of `fill`, and makes its node."""

from collections.abc import Mapping
from typing import Any

from temporal.model.errors import QueryError, require_count, unknown_name
from temporal.query.expressions import as_value
from temporal.query.nodes import Node
from temporal.query.sequences import LINEAR, Fill, Filling
from temporal.query.terms import Literal
from temporal.query.window_node import Window
from temporal.query.windows import Calendar, Hopping


def fill_after(window: Node, value: Any, limit: int | None) -> Fill:
    is_grid = isinstance(window, Window) and isinstance(window.spec, Hopping | Calendar)
    if not (isinstance(window, Window) and is_grid) or not window.aggregates or window.timestamps == "time_bound":
        raise QueryError("fill must directly follow the aggregate of a hopping or calendar window, not a running one.")
    if limit is not None:
        require_count(limit, "fill's limit")
    by_column = value if isinstance(value, Mapping) else {}
    for name in by_column.keys() - dict(window.aggregates).keys():
        raise unknown_name("aggregate", name, dict(window.aggregates))
    columns = tuple((name, _filling(by_column[name])) for name in sorted(by_column))
    others = Literal(None) if isinstance(value, Mapping) else _filling(value)
    fill = Fill(window, window.keys, window.spec, window.timestamps == "end", others, limit, columns)
    if fill.interpolates and window.expire is not None:
        raise QueryError(
            "fill('linear') needs one result for each window, and expire= can give two. "
            "Leave it out: these windows free idle keys by themselves, and fill's limit= bounds a gap."
        )
    return fill


def _filling(value: Any) -> Filling:
    if isinstance(value, str) and value in ("forward", LINEAR):
        return LINEAR if value == LINEAR else None
    if not isinstance(term := as_value(value), Literal):
        raise QueryError(f"fill takes a constant, 'forward' or 'linear', not {term}. Fill with None, then fill_null.")
    return term
