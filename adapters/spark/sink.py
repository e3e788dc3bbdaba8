"""A table that a continuous query's changes are applied to, exactly once."""

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession, functions

import temporal as tp
from adapters.spark import types

_HEADS = ["_kind", "_start", "_end", "_new_end"]


def write_batch(changes: DataFrame, path: str, number: int) -> None:
    """A micro-batch that is replayed overwrites its own folder, and touches no other."""
    if changes.columns[:4] != _HEADS:
        raise tp.DataError(f"A TableSink takes changes, whose columns begin {_HEADS}, not {changes.columns}.")
    changes.write.mode("overwrite").parquet(_folder(path, number))


def require_next(session: SparkSession, path: str, number: int) -> None:
    """Refuses a folder that does not go with the query's checkpoint, as the table would silently be wrong."""
    mend = "A table and a checkpoint go together: start both anew, or neither."
    if _read(session, _folder(path, number + 1)) is not None:
        raise tp.DataError(f"The table at {path} is ahead of this query, which is at micro-batch {number}. {mend}")
    if number and _read(session, _folder(path, number - 1)) is None:
        raise tp.DataError(f"The table at {path} lacks the micro-batches before number {number}. {mend}")


def history(session: SparkSession, path: str) -> DataFrame:
    """Folds the changes as a signed multiset, so their order does not matter."""
    stored = _read(session, f"{path}/batch=*")
    if stored is None:
        raise tp.DataError(f"There is no table at {path} yet. The query's first micro-batch makes it.")
    names = ["_start", "_end", *stored.columns[4:]]
    rows = types.numbered(stored)
    kind, start, end, new_end, *payload = map(functions.col, rows.columns)
    named = rows.where(kind != "cti").select(
        start, end, *payload, functions.when(kind == "insert", 1).otherwise(-1).alias("sign")
    )
    renamed = rows.where((kind == "retract") & ~new_end.eqNullSafe(start)).select(
        start, new_end, *payload, functions.lit(1)
    )
    copies = named.union(renamed).groupBy(start, end, *payload).agg(functions.sum("sign").cast("int").alias("copies"))
    each_copy = functions.explode(functions.array_repeat(functions.lit(0), functions.col("copies"))).alias("copy")
    return copies.select(start, end, *payload, each_copy).drop("copy").toDF(*names)


def _folder(path: str, number: int) -> str:
    return f"{path}/batch={number}"


def _read(session: SparkSession, path: str) -> DataFrame | None:
    try:
        frame = session.read.parquet(path)
        return frame if frame.columns else None  # Spark Connect looks at the path only when asked for these
    except AnalysisException as error:
        if error.getCondition() not in ("PATH_NOT_FOUND", "UNABLE_TO_INFER_SCHEMA"):
            raise
        return None
