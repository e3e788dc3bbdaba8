"""A Kafka topic as an input of a query on Spark. It imports neither PySpark nor the Kafka client."""

import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from adapters.files.storage import local_path

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

    from adapters.kafka import Topic


class TopicInput:
    """A Kafka topic as an input, which Spark's connector reads and the executors decode as the runner would.

    Types are those of the source's `schema`, or else of the first messages.

    Args:
        session: A session that has Spark's Kafka connector.
        topic: The topic and how to read it. It may have no `group`, since Spark commits no offsets.
        folder: A local folder that keeps the types for later runs, with the topic's id.
        options: For the connector, such as `maxOffsetsPerTrigger`.
    """

    def __init__(
        self,
        session: "SparkSession",
        topic: "Topic",
        folder: str | os.PathLike[str] | None = None,
        options: Mapping[str, Any] | None = None,
    ) -> None:
        self.session, self.topic, self.options = session, topic, dict(options or {})
        self.folder = None if folder is None else local_path(folder)
