"""Reads a partition of a source's new rows, and sends them to the buckets that judge them."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.hosting import packing
from temporal.hosting.live.backlog import FileCounter, Position
from temporal.hosting.live.bucket_ingress import KINDS, progress_samples
from temporal.hosting.live.messages import Sender
from temporal.hosting.live.stages import KIND, Stage
from temporal.hosting.running import with_all_columns
from temporal.hosting.stages import sources_by_port
from temporal.model import columns
from temporal.model.batch import Batch, Progress
from temporal.model.columns import SEQUENCE
from temporal.model.errors import DataError
from temporal.model.time import BEGINNING, INFINITY, Clock
from temporal.runtime.ingress.arrivals import CTI, Arrivals
from temporal.runtime.ingress.decoder import Decoder
from temporal.runtime.ingress.decoders import decoder_of


def address(
    stage: Stage, partition: int, data: Iterable[pa.RecordBatch], backlog: Position | None = None
) -> Iterator[pa.RecordBatch]:
    """Takes batches with at least `stage.source.columns`, and yields messages. It keeps no state.

    Where the order of rows matters, those of a lower `partition` come first. `backlog` is the end of the files
    that waited when the run began. With it, each batch ends in two more columns: the rank and a hash of a row's file.
    """
    assert stage.source is not None
    assert stage._cut.source is not None
    (source,), sender = sources_by_port(stage._cut._plan), Sender(partition, 0)
    decoder, sent = decoder_of(source), {*stage.source.columns, SEQUENCE}
    decoder.decode(pa.RecordBatch.from_pylist([], stage._cut.source.schema))
    ahead: list[Batch] = []
    cti, finite_cti, rows = BEGINNING, BEGINNING, 0
    files = FileCounter()

    def counted(batch: pa.RecordBatch) -> pa.RecordBatch:
        files.add(*batch.columns[-2:])
        return batch.select(range(batch.num_columns - 2))

    def events() -> Iterator[Batch]:
        nonlocal cti, finite_cti, rows
        assert stage.source is not None
        for batch in with_all_columns(map(counted, data) if backlog else data, stage.source.schema):
            try:
                arrivals, ctis = _decoded(decoder, batch)
            except DataError as error:
                raise DataError(f"Source {source.name!r}: {error}.") from None
            cti, finite_cti = int(ctis.max(initial=cti)), int(ctis[ctis != INFINITY].max(initial=finite_cti))
            ahead.append(progress_samples(arrivals, source, decoder.clock or Clock()))
            rows += len(batch)
            payload = {name: column for name, column in arrivals.rows.payload.items() if name in sent}
            yield arrivals.rows.with_payload(
                payload | ({} if arrivals.kinds is None else {KINDS: pa.array(arrivals.kinds)})
            )

    yield from sender.routed(events(), stage._intake)
    if ahead:
        fields = {"events": packing.packed(Batch.concatenate(ahead)), "rows": rows, "files": files.report(backlog)}
        yield sender.progress(stage.buckets, Progress(cti, finite_cti), {}, **fields)


def _decoded(decoder: Decoder, batch: pa.RecordBatch) -> tuple[Arrivals, np.ndarray]:
    """The rows that are no CTIs, and the times of those that are."""
    if decoder.source.kind == "changes" or KIND not in batch.schema.names:
        arrivals = decoder.decode(batch)
        is_cti = np.zeros(0, np.bool_) if arrivals.kinds is None else arrivals.kinds == CTI
    else:
        kinds = batch[KIND].cast(pa.string())
        for kind in set(kinds.unique().to_pylist()) - {"cti", "insert", None}:
            raise DataError(f"a row has the _kind {kind!r}. It is 'cti' for a CTI, and 'insert' or null for an event")
        arrivals, is_cti = decoder.decode(batch.drop_columns(KIND)), columns.truth(pc.equal(kinds, "cti"))
    ctis = arrivals.rows.start[is_cti.nonzero()[0]]
    return arrivals.take(np.flatnonzero(~is_cti)) if len(ctis) else arrivals, ctis
