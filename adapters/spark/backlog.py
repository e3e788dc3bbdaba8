"""Finds the files that wait in a stream's folder, where Spark would spread them over several micro-batches.

Spark tells a query neither its trigger nor what is still to come. But it reads files in the order in which they were
last written, so the backlog is through once the newest of them has been seen. Only the JVM's plan names the folder.
"""

from typing import Any, NamedTuple

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, functions

import temporal as tp
from temporal.hosting import live

_LIMITS = {"maxfilespertrigger", "maxbytespertrigger"}


class Backlog(NamedTuple):
    end: live.Position
    columns: list[Column]
    """The rank and a hash of each row's file."""


def backlog_of(name: str, frame: DataFrame) -> Backlog | None:
    """Runs a job over the folder. A file counts only if one of its rows gets through to the query."""
    if "_jdf" not in vars(frame):  # Spark Connect
        return None
    streams = [leaf for leaf in _listed(frame._jdf.queryExecution().analyzed().collectLeaves()) if leaf.isStreaming()]
    if not any(_LIMITS & _options(leaf).keys() for leaf in streams):
        return None
    try:
        metadata = frame.metadataColumn("_metadata")
        written = functions.unix_micros(metadata["file_modification_time"])
        is_reversed = _options(streams[0]).get("latestfirst", "").lower() == "true"
        columns = [-written if is_reversed else written, functions.xxhash64(metadata["file_path"])]
        files = frame.select(columns[0].alias("rank"), columns[1].alias("file"))
    except AnalysisException:
        files = None
    if files is None or len(streams) > 1:
        raise tp.QueryError(
            f"The input {name!r} is read a few files at a time, but its rows cannot be traced to their files, as after "
            "a union or a join, so rows of later files could be dropped as late. Do that step in the query, or leave "
            "out maxFilesPerTrigger and maxBytesPerTrigger, or pass backlog=False if the files are in time order."
        )
    try:
        newest = _as_it_stands(files).distinct().groupBy("rank").count().orderBy(functions.desc("rank")).first()
    except AnalysisException as error:
        if error.getCondition() != "PATH_NOT_FOUND":
            raise
        newest = None
    return Backlog(live.Position(*newest), columns) if newest else None


def _options(leaf: Any) -> dict[str, str]:
    """The options of a stream of files, with names in lower case. Any other leaf of a plan has none."""
    if not (leaf.nodeName() == "StreamingRelation" and leaf.sourceName().startswith("FileSource")):
        return {}
    return {pair._1().lower(): pair._2() for pair in _listed(leaf.dataSource().options().toSeq())}


def _as_it_stands(frame: DataFrame) -> DataFrame:
    """The same operations on the files that are there now, as a static DataFrame."""
    session = frame.sparkSession
    jvm: Any = session._jvm

    def static(plan: Any) -> Any:
        if not plan.isStreaming():
            return plan
        if children := _listed(plan.children()):
            return plan.withNewChildren(jvm.PythonUtils.toSeq([static(each) for each in children]))
        source = plan.dataSource()
        reader = session._jsparkSession.read().format(source.className()).options(source.options())
        relation = reader.schema(source.sourceInfo().schema()).load().queryExecution().analyzed()
        # The operations above know their columns by id, so the relation takes the stream's as its `output`.
        fields = session.sparkContext._gateway.new_array(jvm.Object, relation.productArity())  # type: ignore[union-attr]
        for place in range(len(fields)):
            fields[place] = plan.output() if place == 1 else relation.productElement(place)
        return relation.makeCopy(fields)

    plan = static(frame._jdf.queryExecution().analyzed())
    return DataFrame(jvm.org.apache.spark.sql.classic.Dataset.ofRows(session._jsparkSession, plan), session)


def _listed(sequence: Any) -> list[Any]:
    return [sequence.apply(place) for place in range(sequence.size())]
