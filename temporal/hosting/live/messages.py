"""What passes between the stages of a continuous query within one micro-batch. A bucket's log stores it."""

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import pyarrow as pa

from temporal.hosting import packing
from temporal.hosting.stages import Route
from temporal.model.batch import Batch, Progress
from temporal.model.time import BEGINNING
from temporal.runtime.checkpoint.container import table_bytes
from temporal.runtime.ingress.rejections import Rejected

REJECTIONS = ("late", "invalid", "adjusted")
"""The columns that count, when summed over a source stage's messages, the rows that it did not take as they were."""

REJECTED_PORT = -1
"""The port of messages that hold rejected rows."""

_REJECTED_AT_ONCE = 1 << 16
_NUMBERS = dict.fromkeys((*Progress._fields, "previous_cti"), BEGINNING) | dict.fromkeys((*REJECTIONS, "rows"), 0)

MESSAGES = pa.schema(
    dict.fromkeys(("bucket", "port", "sender", "sequence"), pa.int32())
    | {"is_progress": pa.bool_(), "events": pa.binary(), "files": pa.string()}
    | dict.fromkeys(_NUMBERS, pa.int64())
)
"""A message holds changes, or its sender's progress after them. No value is null, which pandas would spoil."""

Message: TypeAlias = dict[str, Any]


class Sender:
    """Numbers its messages, because a shuffle need not keep their order."""

    def __init__(self, number: int, port: int) -> None:
        self._heading, self._sequence = {"sender": number, "port": port}, 0

    def events(self, shares: Iterable[tuple[int, Batch]]) -> pa.RecordBatch:
        sent = [{"bucket": bucket, "is_progress": False, "events": packing.packed(share)} for bucket, share in shares]
        return self._batch(sent)

    def routed(self, batches: Iterable[Batch], route: Route) -> Iterator[pa.RecordBatch]:
        return (self.events(packing.by_bucket(events, route)) for events in packing.gathered(batches))

    def progress(self, buckets: int, progress: Progress, once: Mapping[str, int], **more: object) -> pa.RecordBatch:
        """A progress message for each bucket. The counts in `once` go only to the first."""
        fields = {"is_progress": True, "events": b"", **progress._asdict(), **more}
        return self._batch([fields | {"bucket": bucket} | ({} if bucket else dict(once)) for bucket in range(buckets)])

    def rejected(self, bucket: int, own: Iterable[Rejected], passed_on: Iterable[bytes]) -> Iterator[pa.RecordBatch]:
        for data in (*passed_on, *(data for each in own for data in _packed_rejected(each))):
            yield self._batch([{"bucket": bucket, "is_progress": False, "events": data}])

    def _batch(self, messages: list[Message]) -> pa.RecordBatch:
        self._sequence += 1
        shared = _NUMBERS | self._heading | {"sequence": self._sequence, "files": ""}
        return pa.RecordBatch.from_pylist([shared | message for message in messages], MESSAGES)


def _packed_rejected(rejected: Rejected) -> Iterator[bytes]:
    heading = {"rejected": json.dumps([rejected.source, rejected.reason, rejected.detail])}
    for first in range(0, len(rejected.rows), _REJECTED_AT_ONCE):
        yield table_bytes(rejected.rows.slice(first, _REJECTED_AT_ONCE).replace_schema_metadata(heading)).to_pybytes()


def unpacked_rejected(data: bytes) -> Rejected:
    rows = pa.ipc.open_stream(data).read_all()
    source, reason, detail = json.loads(rows.schema.metadata[b"rejected"])
    return Rejected(source, reason, detail, rows.replace_schema_metadata())


def in_order(batches: Iterable[pa.RecordBatch]) -> list[Message]:
    messages = (message for batch in batches for message in batch.to_pylist())
    return sorted(messages, key=lambda message: (message["port"], message["sender"], message["sequence"]))
