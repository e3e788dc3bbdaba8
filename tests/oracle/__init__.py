"""A brute-force reading of what queries mean, which shares no code with the engine.

It mirrors the query API, so one query text builds both the engine's plan and the oracle's. Every answer is
recomputed from the whole input, over lists of events. Times are integers, and modules are classes or
instances, never registered names.
"""

from tests.oracle import aggregates as agg
from tests.oracle.changes import Cancel, Cti, Insert, Retract, fold
from tests.oracle.events import OPEN, Due, Event, History, RefusedError
from tests.oracle.expressions import col, lit
from tests.oracle.expressions import user_call as call
from tests.oracle.more_windows import Band, Delimited, LastRows, Rows, Session, Trailing
from tests.oracle.patterns import prev, ref
from tests.oracle.running import Run, evaluate
from tests.oracle.sources import changes, edges, intervals, points, table, upserts
from tests.oracle.windows import Count, Hopping, Snapshot, Tumbling

__all__ = [
    "OPEN",
    "Band",
    "Cancel",
    "Count",
    "Cti",
    "Delimited",
    "Due",
    "Event",
    "History",
    "Hopping",
    "Insert",
    "LastRows",
    "RefusedError",
    "Retract",
    "Rows",
    "Run",
    "Session",
    "Snapshot",
    "Trailing",
    "Tumbling",
    "agg",
    "call",
    "changes",
    "col",
    "edges",
    "evaluate",
    "fold",
    "intervals",
    "lit",
    "points",
    "prev",
    "ref",
    "table",
    "upserts",
]
