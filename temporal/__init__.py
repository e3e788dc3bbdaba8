"""Spanwise's queries and engine. By convention, `import temporal as tp`."""

from temporal import agg
from temporal.model.changes import Cancel, Changes, Cti, Insert, Retract
from temporal.model.errors import (
    DataError,
    LateError,
    LimitError,
    ModuleError,
    QueryError,
    SnapshotError,
    TemporalError,
    TemporalWarning,
)
from temporal.query.expressions import Expr, call, col, lit, when
from temporal.query.patterns import prev, ref
from temporal.query.sources import changes, edges, intervals, points, table, upserts
from temporal.query.stream import Stream
from temporal.query.windows import (
    Band,
    Calendar,
    Count,
    Delimited,
    Hopping,
    LastRows,
    Rows,
    Session,
    Snapshot,
    Trailing,
    Tumbling,
)
from temporal.runtime.asynchronous import arun
from temporal.runtime.engine import Engine
from temporal.runtime.heartbeat import Heartbeat
from temporal.runtime.ingress.rejections import Rejected
from temporal.runtime.query import Query
from temporal.runtime.running import evaluate, history, run

__all__ = [
    "Band",
    "Calendar",
    "Cancel",
    "Changes",
    "Count",
    "Cti",
    "DataError",
    "Delimited",
    "Engine",
    "Expr",
    "Heartbeat",
    "Hopping",
    "Insert",
    "LastRows",
    "LateError",
    "LimitError",
    "ModuleError",
    "Query",
    "QueryError",
    "Rejected",
    "Retract",
    "Rows",
    "Session",
    "Snapshot",
    "SnapshotError",
    "Stream",
    "TemporalError",
    "TemporalWarning",
    "Trailing",
    "Tumbling",
    "agg",
    "arun",
    "call",
    "changes",
    "col",
    "edges",
    "evaluate",
    "history",
    "intervals",
    "lit",
    "points",
    "prev",
    "ref",
    "run",
    "table",
    "upserts",
    "when",
]
