"""A topic as a DataFrame of a source's rows, through Spark's Kafka connector."""

import json
from typing import Any

import pyarrow as pa
import pyspark
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame

import temporal as tp
from adapters.files.replacing import replacing
from adapters.kafka.sampling import Sample, sample_of
from adapters.kafka.starting import other_identity
from adapters.runner.ports import PARTITION, Position
from adapters.spark import types
from adapters.spark.driver_warnings import DriverWarnings
from adapters.spark.executor import mapper
from adapters.spark.kafka_decoding import UNREADABLE, MessageTask
from adapters.spark.kafka_options import java_options
from adapters.spark.pipeline import context_of, own_interpreter
from adapters.spark.topic_input import TopicInput
from adapters.tables.layouts import layout_from, layout_text
from temporal import hosting

PACKAGE = f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}"
_REDACTED, _KEYS = "spark.sql.redaction.options.regex", r"|^kafka\.(ssl|sasl)\."


def bound(stream: tp.Stream, name: str, given: TopicInput, *, is_streaming: bool) -> tuple[tp.Stream, DataFrame]:
    """The query as it runs over the topic, and the rows for its source of that name."""
    source, topic = hosting.declarations(stream)[name], given.topic
    if topic.group:
        raise tp.QueryError("Spark commits no offsets to a consumer group. Leave out the topic's group=.")
    if topic.idle is not None and "maxoffsetspertrigger" in map(str.lower, given.options):
        raise tp.QueryError("With maxOffsetsPerTrigger, idle= would take a backlog for silence. Give only one of them.")
    options = java_options(topic.connection.config, given.options)
    sample, first_run = _settled(given, source)
    schema = _columns(source, layout_from(first_run["schema"]), topic.connection.topic).append(
        pa.field(UNREADABLE, "string")
    )
    stream = hosting.with_unseen_column(stream, name, schema.field(UNREADABLE))
    if is_streaming and source.follows_starts:
        stream = hosting.with_partitions(stream, name, PARTITION, sample.found.partitions, topic.idle)
        schema = schema.append(pa.field(PARTITION, pa.int64()))
    driver_warnings = DriverWarnings(context_of(given.session))
    task = MessageTask(topic.connection.topic, source, topic.decode, first_run["types"], schema, driver_warnings)
    spark_schema, arrow_schema = types.spark_schema(schema)
    messages = _messages(given, options, sample, is_streaming).select("value", "partition", "offset")
    with own_interpreter(given.session):
        return stream, messages.mapInArrow(mapper(task.rows, arrow_schema), spark_schema)


def _settled(given: TopicInput, source: hosting.Declaration) -> tuple[Sample, Position]:
    """The topic as it is now, and what its first run found. Columns that have appeared since are added to that."""
    path, name = (
        given.folder and given.folder / f"topic-{given.topic.connection.topic}.json",
        given.topic.connection.topic,
    )
    saved: Position = json.loads(path.read_text()) if path and path.exists() else {}
    sample = sample_of(given.topic, source, saved.get("types"))
    if saved and (difference := other_identity(saved, name, sample.found)) and given.topic.on_loss == "error":
        raise tp.SnapshotError(f"{given.topic} is not the topic of the first run: {difference}. Check the address.")
    known = [*(layout_from(saved["schema"]) if saved else ()), *sample.schema, *(source.schema or ())]
    kinds: dict[str, pa.DataType] = {}
    for field in known:
        if field.type != pa.null() and source.use_of(field.name) is not hosting.Use.UNREAD:
            kinds.setdefault(field.name, field.type)
    identity = {"topic": name, "cluster_id": sample.found.cluster_id, "topic_id": sample.found.topic_id}
    position = identity | {"offsets": sample.found.partitions}
    position |= {"schema": layout_text(pa.schema(kinds)), "types": sample.types}
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(json.dumps(position).encode())
    return sample, position


def _columns(source: hosting.Declaration, found: pa.Schema, topic: str) -> pa.Schema:
    """A declared column that the query does not read stays null."""
    if source.schema:
        return pa.schema([found.field(each.name) if each.name in found.names else each for each in source.schema])
    if unknown := sorted({*source.times[:1], *source.named} - set(found.names)):
        raise tp.DataError(
            f"The first messages of {topic!r} have no value of {unknown}, and Spark needs each column's type before "
            "it starts. Check the spelling, or give the source its schema=."
        )
    return found


def _messages(given: TopicInput, options: dict[str, Any], sample: Sample, is_streaming: bool) -> DataFrame:
    session, connection = given.session, given.topic.connection
    if not (redacted := str(session.conf.get(_REDACTED))).endswith(_KEYS):  # Spark's plans would show a private key
        session.conf.set(_REDACTED, redacted + _KEYS)
    own: dict[str, Any] = {"kafka.bootstrap.servers": connection.servers, "subscribe": connection.topic}
    own |= {"startingOffsets": json.dumps({connection.topic: sample.starts})}
    own |= {"failOnDataLoss": given.topic.on_loss == "error"}
    own |= {} if is_streaming else {"endingOffsets": json.dumps({connection.topic: sample.ends})}
    try:
        messages = (session.readStream if is_streaming else session.read).options(**own | options).load(format="kafka")
        return messages.select(messages.columns)  # Spark Connect looks for the connector only now
    except AnalysisException as error:
        if "Failed to find data source: kafka" not in str(error):
            raise
        raise tp.QueryError(f"Spark lacks its Kafka connector. Start it with spark.jars.packages={PACKAGE}.") from None
