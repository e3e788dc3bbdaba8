"""Spanwise's queries and engine. By convention, `import temporal as tp`."""

from temporal import agg
from temporal.model.changes import Changes, Cti, Insert, Retract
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
from temporal.query.sources import changes, edges, intervals, points, table
from temporal.query.stream import Stream
from temporal.query.windows import Count, Hopping, Snapshot, Tumbling
from temporal.runtime.engine import Engine
from temporal.runtime.heartbeat import Heartbeat
from temporal.runtime.ingress.rejections import Rejected
from temporal.runtime.query import Query
from temporal.runtime.running import evaluate, history, run

__all__ = [
    "Changes",
    "Count",
    "Cti",
    "DataError",
    "Engine",
    "Expr",
    "Heartbeat",
    "Hopping",
    "Insert",
    "LateError",
    "LimitError",
    "ModuleError",
    "Query",
    "QueryError",
    "Rejected",
    "Retract",
    "Snapshot",
    "SnapshotError",
    "Stream",
    "TemporalError",
    "TemporalWarning",
    "Tumbling",
    "agg",
    "call",
    "changes",
    "col",
    "edges",
    "evaluate",
    "history",
    "intervals",
    "lit",
    "points",
    "run",
    "table",
    "when",
]
