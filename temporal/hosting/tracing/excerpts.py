"""Chooses the rows of one key and one range of time."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.errors import DataError
from temporal.model.time import BEGINNING, INFINITY
from temporal.query.nodes import Source
from temporal.query.stream import Stream, plan_of
from temporal.runtime.ingress.data import Chunk, chunks
from temporal.runtime.ingress.decoder import CTI
from temporal.runtime.ingress.decoders import decoder_of


def excerpt(stream: Stream, source: str, data: Any, key: Mapping[str, Any], since: Any, until: Any) -> Iterator[Chunk]:
    """One by one: the source's rows that overlap the range and have the `key`, in those of its columns that they have.

    First comes an empty batch with the types of all the rows.
    """
    (node,) = (each for each in plan_of(stream).walk() if isinstance(each, Source) and each.name == source)
    decoder = decoder_of(node)
    for number, chunk in enumerate(chunks(data)):
        try:
            arrivals = decoder.decode(chunk)
            first, stop = (
                end if time is None or decoder.clock is None else decoder.time(time)
                for time, end in ((since, BEGINNING), (until, INFINITY))
            )
        except DataError as error:
            raise DataError(f"Source {source!r}: {error}.") from None
        rows, is_cti = arrivals.rows, False if arrivals.kinds is None else arrivals.kinds == CTI
        chosen = np.ones(len(rows), np.bool_)
        for name in key.keys() & rows.payload.keys():
            chosen &= _equals(rows.payload[name], name, key[name])
        reach = rows.end if arrivals.kinds is None else np.maximum(rows.end, rows.was)
        chosen = (chosen | is_cti) & (rows.start < stop) & (np.where(is_cti, rows.start, reach) > first)
        if not number and not isinstance(chunk, list):
            yield chunk[:0]
        elif not number and node.kind != "changes":
            yield pa.record_batch({name: rows.payload[name][:0] for name in columns.visible(rows.payload)})
        yield from (chunk[row : row + 1] for row in np.flatnonzero(chosen).tolist())


def _equals(column: pa.Array, name: str, value: Any) -> Any:
    if value is None:
        return ~columns.validity(column)
    try:
        return columns.truth(pc.equal(column, pa.scalar(value).cast(column.type)))
    except pa.ArrowException:
        raise DataError(f"The key {value!r} does not fit the column {name!r}, which is {column.type}.") from None
