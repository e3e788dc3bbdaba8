"""Filters rows and folds them into slices in the JVM, which is several times quicker than handing each to Python."""

from typing import cast

import pyarrow as pa
from pyspark.sql import DataFrame, functions

from adapters.spark.dialect import Sql, floor_quotient, units
from temporal import hosting

_LAST = 2**63 - 1  # as an end it is open, and no event starts at the clock's outermost ticks
_KEPT, _DROPPED, _NO_TIME, _EMPTY = range(4)


def pushed_down(numbered: DataFrame, asked: hosting.Pushdown) -> DataFrame:
    """The result's columns are numbered too."""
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
    cases = "".join(f"WHEN {test} THEN {fault} " for fault, test in faults.items())
    is_kept = passes if passes and not asked.may_drop else "true"
    return _sliced(rows, start, end, f"CASE {cases}WHEN {is_kept} THEN {_KEPT} ELSE {_DROPPED} END", asked.slicing)


def _sliced(rows: DataFrame, start: Sql, end: Sql | None, verdict: str, slicing: hosting.Slicing) -> DataFrame:
    kept = f"verdict = {_KEPT}"
    cells = [_pane(units(start), slicing), *map(str, slicing.keys)]
    if end and slicing.by_end:
        cells.append(_pane(f"({units(end)} - if({kept}, 1L, 0L))", slicing))
    groups = ["verdict", *(f"if({kept}, {cell}, null)" for cell in cells)]
    if end:
        groups.append(f"{end} IS NULL" + f" OR {end} = {_LAST}L" * (end.type == pa.int64()))
    names = [f"g{number}" for number in range(len(groups))]
    named = (f"{group} AS {name}" for group, name in zip(groups, names, strict=True))
    grouped = rows.selectExpr("*", f"{verdict} AS verdict").selectExpr("*", *named).groupBy(*names)
    times = [f"max({time})" for time in (start, end) if time]
    parts = [_part(function, cast("Sql | None", argument)) for function, argument in slicing.parts]
    results = [*times, f"g0 = {_KEPT}", *names[2 : 2 + len(slicing.keys)], *parts]
    slices = grouped.agg(*(functions.expr(f"{result} AS c{number}") for number, result in enumerate(results)))
    return slices.selectExpr(*(f"c{number}" for number in range(len(results))))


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
