"""A table that a continuous query's changes are applied to, exactly once."""

import re

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession, functions

import temporal as tp
from adapters.spark import types

_HEADS = ["_kind", "_start", "_end", "_new_end"]


def require_changes(changes: DataFrame) -> None:
    if changes.columns[:4] != _HEADS:
        raise tp.DataError(f"A sink takes changes, whose columns begin {_HEADS}, not {changes.columns}.")


def discard(changes: DataFrame) -> None:
    """A micro-batch that is not needed again must still be run, for Spark to commit its state."""
    types.numbered(changes).write.format("noop").mode("overwrite").save()


def write_batch(changes: DataFrame, path: str, number: int) -> None:
    """A whole folder is left alone, as it may be being read. Only the first could be of an abandoned checkpoint."""
    require_changes(changes)
    if number and _is_whole(changes.sparkSession, path, number):
        discard(changes)
    else:
        writer = changes.write.option("mapreduce.fileoutputcommitter.marksuccessfuljobs", True)
        writer.mode("overwrite").parquet(_folder(path, number))


def require_next(session: SparkSession, path: str, number: int) -> None:
    """Refuses a folder that does not go with the query's checkpoint, as the table would silently be wrong."""
    mend = "A table and a checkpoint go together: start both anew, or neither."
    if listing(session, _folder(path, number + 1)) is not None:
        raise tp.DataError(f"The table at {path} is ahead of this query, which is at micro-batch {number}. {mend}")
    if number and listing(session, _folder(path, number - 1)) is None:
        raise tp.DataError(f"The table at {path} lacks the micro-batches before number {number}. {mend}")


def history(session: SparkSession, path: str) -> DataFrame:
    """Folds the changes as a signed multiset, so their order does not matter."""
    if not (folders := _whole_folders(session, path)):
        raise tp.DataError(f"There is no table at {path} yet. The query's first micro-batch makes it.")
    stored = session.read.option("mergeSchema", True).option("recursiveFileLookup", True).parquet(*folders)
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


def _whole_folders(session: SparkSession, path: str) -> list[str]:
    """Only the last can be unfinished, since a micro-batch begins when the one before it is done."""
    files = listing(session, f"{path}/batch=*") or ()
    numbers = sorted({int(found[1]) for file in files if (found := re.search(r"/batch=(\d+)/[^/]+$", file))})
    if numbers and not _is_whole(session, path, numbers[-1]):
        numbers.pop()
    return [_folder(path, number) for number in numbers]


def _is_whole(session: SparkSession, path: str, number: int) -> bool:
    """Spark moves a job's files into place one by one, and then writes this marker."""
    return listing(session, f"{_folder(path, number)}/_SUCCESS") is not None


def listing(session: SparkSession, path: str) -> list[str] | None:
    """The data files there, or None if nothing is. It opens none, and works over Spark Connect."""
    try:
        return session.read.format("binaryFile").option("recursiveFileLookup", True).load(path).inputFiles()
    except AnalysisException as error:
        if error.getCondition() != "PATH_NOT_FOUND":
            raise
        return None
