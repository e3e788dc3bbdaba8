"""The net effect of changes on a table. Rows are a multiset, and are equal as in the engine: NaN equals NaN."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from temporal.hosting import values


class Difference(NamedTuple):
    """Rows of a CHT. Each deleted row stands for one copy, and none is also inserted."""

    deleted: pa.Table
    inserted: pa.Table


def netted(changes: pa.Table) -> Difference:
    """A retraction deletes its event, and inserts what is left of it. Changes that undo each other give nothing."""
    events = changes.drop_columns(["_kind", "_new_end"])
    retracts = pc.equal(changes["_kind"], "retract")
    survives = pc.and_(retracts, pc.not_equal(changes["_new_end"], changes["_start"]).fill_null(True))
    resized = events.set_column(1, events.field("_end"), changes["_new_end"]).filter(survives)
    inserted = pa.concat_tables([events.filter(pc.equal(changes["_kind"], "insert")), resized])
    return Difference(*values.without_common_rows(events.filter(retracts), inserted))
