"""Filters rows and folds them into slices in the JVM, which is several times quicker than handing each to Python."""

from typing import cast

import pyarrow as pa
from pyspark.sql import DataFrame, functions

from adapters.spark.dialect import Sql, floor_quotient, units
from temporal import hosting

_LAST = 2**63 - 1  # as an end it is open, and no event starts at the clock's outermost ticks
_NO_TIME, _EMPTY, _DROPPED = "null", f"{_LAST}L", f"{-_LAST}L"
"""These stand for the pane of a row that has none. One grouping column fewer makes the whole scan quicker."""


def pushed_down(numbered: DataFrame, asked: hosting.Pushdown) -> DataFrame:
    """The frame with the pushdown applied. Its columns are `numbered`, and so are the result's."""
    start, end = cast("Sql", asked.start), cast("Sql | None", asked.end)
    faults = {_NO_TIME: f"{start} IS NULL"}
    if start.type == pa.int64():
        faults[_NO_TIME] += f" OR {start} <= {-_LAST}L OR {start} >= {_LAST - 1}L"
    if end:
        faults[_EMPTY] = f"{end} <= {start}" if end.type == start.type else f"{units(end)} <= {units(start)}"
    passes = " AND ".join(map(str, asked.conditions))
    rows = numbered.where(" OR ".join([f"({passes})", *faults.values()])) if passes and asked.may_drop else numbered
    if asked.slicing is None:
        return rows
    if passes and not asked.may_drop:
        faults[_DROPPED] = f"({passes}) IS NOT TRUE"
    cases = "".join(f"WHEN {test} THEN {pane} " for pane, test in faults.items())
    return _sliced(rows, start, end, f"CASE {cases}ELSE {_pane(units(start), asked.slicing)} END", asked.slicing)


def _sliced(rows: DataFrame, start: Sql, end: Sql | None, pane: str, slicing: hosting.Slicing) -> DataFrame:
    cells = [pane, *map(str, slicing.keys)]
    if end:
        last = _pane(f"({units(end)} - 1L)", slicing) if slicing.by_end else "0L"
        cells.append(f"if({units(end)} > {units(start)} AND {units(end)} < {_LAST}L, {last}, null)")
    times = [f"max({time})" for time in (start, end) if time]
    parts = [_part(function, cast("Sql | None", argument)) for function, argument in slicing.parts]
    results = [*times, f"({pane}) != {_DROPPED}", *map(str, slicing.keys), *parts]
    # As one struct, since each expression costs several calls into the JVM.
    fields = ", ".join(f"{result} AS c{number}" for number, result in enumerate(results))
    slices = rows.groupBy(*map(functions.expr, cells)).agg(functions.expr(f"struct({fields}) AS slice"))
    return slices.selectExpr("slice.*")


def _pane(time: str, slicing: hosting.Slicing) -> str:
    pane = floor_quotient(time, slicing.width)
    return f"{pane} - if(pmod({time}, {slicing.width}L) < {slicing.origin}L, 1L, 0L)" if slicing.origin else pane


def _part(function: str, argument: Sql | None) -> str:
    result = f"{function}({argument or '*'})"
    if function != "sum" or not (argument and argument.bound):
        return result
    # Without ANSI mode a sum would wrap. It takes billions of rows, since wide integers are summed in halves.
    refusal = "raise_error('A slice has too many rows to sum their integers. Use optimize=False.')"
    return f"if(count(*) <= {_LAST // argument.bound}L, {result}, {refusal})"
