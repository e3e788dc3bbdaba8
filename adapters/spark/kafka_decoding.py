"""Decodes Kafka's messages in the executors, as the runner does, into columns whose types are settled.

A bad message becomes a row without a time, which the source then rejects like any invalid row.
"""

import json
from collections.abc import Iterable, Iterator

import attrs
import numpy as np
import pyarrow as pa

import temporal as tp
from adapters.files.blocks import Unreadable
from adapters.files.options import Options
from adapters.kafka.cursor import Fetched
from adapters.kafka.decoding import Decode, MessageDecoder
from adapters.runner.decoding import FeedRows
from adapters.runner.ports import PARTITION
from adapters.spark.driver_warnings import DriverWarnings
from adapters.tables.layouts import conformed
from temporal import hosting
from temporal.hosting.values import exact_cast

UNREADABLE = "_unreadable"
"""For a bad message: its place, its problem and its text, as JSON."""


@attrs.frozen(eq=False)
class MessageTask:
    topic: str
    source: hosting.Declaration
    decode: Decode | None
    types: str | None
    schema: pa.Schema
    driver_warnings: DriverWarnings

    def rows(self, messages: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Takes each message's value, partition and offset."""
        decoder = MessageDecoder(self.topic, self.source, self.decode)
        feed = FeedRows(self.topic, Options(), self.source, self.types)
        for batch in filter(len, messages):
            values, partitions, offsets = batch.columns
            numbers = partitions.to_numpy().astype(np.int64)
            block = decoder.block(Fetched(values.to_pylist(), numbers, offsets.to_pylist(), {}, []))
            delivery = feed.delivery(block, numbers)
            if delivery.rows:
                yield from self._fitted(delivery.rows).to_batches()
            if delivery.unreadable:
                yield from self._rejected(delivery.unreadable).to_batches()

    def _fitted(self, rows: pa.Table) -> pa.Table:
        """The runner would widen a column. Here that stops the query, so that no good message is lost."""
        read = [name for name in rows.schema.names if name in self.schema.names and not self._is_unread(name)]
        for name in read:
            try:
                exact_cast(rows[name].combine_chunks(), self.schema.field(name).type)
            except pa.ArrowException:
                raise tp.DataError(
                    f"In the topic {self.topic!r}, {name!r} began as {self.schema.field(name).type} and now needs "
                    f"{rows[name].type}, but Spark cannot widen a column. Declare it in the source's schema=."
                ) from None
        return conformed(rows.select(read), self.schema)

    def _is_unread(self, name: str) -> bool:
        return name != PARTITION and self.source.use_of(name) is hosting.Use.UNREAD

    def _rejected(self, unreadable: list[Unreadable]) -> pa.Table:
        if self.source.refuses_invalid:
            raise unreadable[0].error()
        self.driver_warnings.post(
            f"{self.topic} unreadable",
            f"A message cannot be read ({unreadable[0].place}). This is said once. Each such is rejected as an "
            f"invalid row without a time, whose column {UNREADABLE} has its text and its fault.",
        )
        return conformed(pa.table({UNREADABLE: [json.dumps(each._asdict()) for each in unreadable]}), self.schema)
