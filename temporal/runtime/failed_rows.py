"""What an engine that sets failing rows aside does with an operator's failures: judge their rate, and report them."""

from collections.abc import Iterator, Sequence

import pyarrow as pa

from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.changes import Changes
from temporal.model.ownership import owned
from temporal.model.time import Clock
from temporal.operators.failures import Failure
from temporal.runtime.ingress.rejections import Rejected

_FAILURES_FOR_EACH_SUCCESS, _MOST_DEBT, _MOST_CREDIT = 9, 50, 10_000


def debt_after(debt: int, rows: int, failures: Sequence[Failure]) -> int:
    """Each failure adds one to an operator's debt, and each good row pays for nine. Too much is a fault of the code."""
    debt += len(failures) - _FAILURES_FOR_EACH_SUCCESS * max(rows - len(failures), 0)
    if failures and debt >= _MOST_DEBT:
        failures[0].error.add_note("Nearly every row fails, so the fault is taken to be the query's.")
        raise failures[0].error
    return max(debt, -_MOST_CREDIT)


def reports(
    failures: Sequence[Failure], source: str, queries: Sequence[str], clock: Clock, *, has_own_times: bool
) -> Iterator[Rejected]:
    """With `has_own_times`, the rows are a source's, whose columns tell their lifetimes."""
    named = f"fails in {'query' if len(queries) == 1 else 'the queries'} {', '.join(map(repr, queries))}"
    for error, row in failures:
        shown = pa.table({}) if row is None else _table(owned(row), clock, has_own_times)
        yield Rejected(source, "failed", f"{named}: {error}", shown)


def _table(row: Batch, clock: Clock, has_own_times: bool) -> pa.Table:
    payload = {name: row.payload[name] for name in columns.visible(row.payload)}
    if has_own_times:
        return pa.table(payload)
    table = Changes([row.with_payload(payload)], Shape(columns.schema_of(payload), clock)).table
    return table.drop_columns(["_kind", "_new_end"]) if row.old_ends is None else table
