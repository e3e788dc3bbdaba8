"""What a host that reads a topic itself, as Spark does, must know of it beforehand."""

import contextlib
import time
from typing import NamedTuple

import pyarrow as pa

from adapters.files.options import Options
from adapters.kafka.admin import Description, Offsets, TopicAdmin
from adapters.kafka.cursor import Cursor
from adapters.kafka.decoding import MessageDecoder
from adapters.kafka.starting import first_offsets
from adapters.kafka.topic import Topic
from adapters.runner.decoding import FeedRows
from temporal import hosting

SAMPLED_MESSAGES = 100_000


class Sample(NamedTuple):
    found: Description
    starts: Offsets
    ends: Offsets
    schema: pa.Schema
    """The columns of the first messages."""
    types: str | None
    """How those are written, as `FeedRows` saves it."""


def sample_of(topic: Topic, source: hosting.Declaration, types: str | None) -> Sample:
    """Reads the first messages from the topic's `start`, or from its beginning if there are none there yet."""
    connection, schema = topic.connection, pa.schema([])
    decoder, rows = (
        MessageDecoder(connection.topic, source, topic.decode),
        FeedRows(connection.topic, Options(), source, types),
    )
    with contextlib.closing(TopicAdmin(connection)) as admin:
        found = admin.describe(connection.timeout)
        starts = first_offsets(admin, found.partitions, topic.start, source)
        ends = admin.ends(found.partitions, "READ_COMMITTED")
        firsts = admin.beginnings(found.partitions) if starts == ends else starts
    with contextlib.closing(Cursor(connection, None, {"auto.offset.reset": "earliest"})) as cursor:
        cursor.seek(firsts)
        count, deadline = 0, time.monotonic() + connection.timeout
        while count < SAMPLED_MESSAGES and time.monotonic() < deadline:
            if all(cursor.offsets[partition] >= end for partition, end in ends.items()):
                break
            fetched = cursor.fetch(waits=True)
            count += len(fetched.contents)
            if fetched.contents and (good := rows.delivery(decoder.block(fetched)).rows):
                schema = good.schema
    return Sample(found, starts, ends, schema, rows.save())
