"""Rows that a source does not take: reported, or refused with the whole push."""

from typing import Literal

import attrs
import numpy as np
import pyarrow as pa

from temporal.model import columns
from temporal.model.changes import KINDS
from temporal.model.compiled import Bytes, Ints
from temporal.model.errors import DataError, LateError
from temporal.model.ownership import owned
from temporal.model.time import Clock
from temporal.query.nodes import Source
from temporal.runtime.ingress.arrivals import Arrivals
from temporal.runtime.ingress.screening import JUMP, REJECTIONS

_REFUSALS = {
    "late": (LateError, "Raise lateness=, or set late='drop' or 'adjust'"),
    "invalid": (DataError, "Mend it, or set invalid='drop'"),
}


@attrs.frozen(eq=False)
class Rejected:
    """Rows that a source did not take as they were, all for one cause."""

    source: str
    """The source's name."""
    reason: Literal["late", "invalid", "failed"]
    """Either "late" or "invalid", or in a runner's dead letters "failed"."""
    detail: str
    """The cause in words, such as "is behind the CTI"."""
    rows: pa.Table
    """The rows as they came. For a `changes` source, laid out like `Changes.table`."""


def rejections(source: Source, arrivals: Arrivals, verdicts: Bytes, clock: Clock) -> list[Rejected]:
    """One for each cause, in order of their first rows. Raises for a cause whose policy is "error"."""
    found, first_rows = np.unique(verdicts, return_index=True)
    rejected = []
    for verdict in (each for each in found[np.argsort(first_rows)].tolist() if each in REJECTIONS):
        (reason, detail), rows = REJECTIONS[verdict], np.flatnonzero(verdicts == verdict)
        table = as_they_came(source, arrivals, rows, clock)
        # A row that jumped may have come in an earlier push, which can no longer be refused.
        if getattr(source, reason) == "error" and verdict != JUMP:
            error, mend = _REFUSALS[reason]
            raise error(
                f"Source {source.name!r}: row {rows[0]} of this push is {reason}. It {detail}: "
                f"{str(table.slice(0, 1).to_pylist()[0])[:300]}. {mend}."
            )
        rejected.append(Rejected(source.name, reason, detail, table))
    return rejected


def as_they_came(source: Source, arrivals: Arrivals, numbers: Ints, clock: Clock) -> pa.Table:
    rows = owned(arrivals.rows.take(numbers))  # `take` shares dictionaries
    payload = {name: rows.payload[name] for name in columns.visible(rows.payload)}
    payload |= owned(rows.with_payload(columns.take(arrivals.unfitted, numbers))).payload
    if arrivals.kinds is None or source.kind != "changes":
        return pa.table(payload or {"_start": clock.column(rows.start)})
    times = (clock.column(ticks) for ticks in (rows.start, rows.was, rows.end))
    heads = zip(columns.RESERVED, (pa.array(KINDS).take(arrivals.kinds[numbers]), *times), strict=True)
    return pa.table(dict(heads) | payload)
