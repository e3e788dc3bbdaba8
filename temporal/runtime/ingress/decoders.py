"""Gives each kind of source its decoder."""

from collections.abc import Callable

from temporal.query.nodes import Source
from temporal.runtime.ingress.changes import ChangeDecoder
from temporal.runtime.ingress.decoder import Decoder
from temporal.runtime.ingress.demand import Demand
from temporal.runtime.ingress.tables import TableDecoder
from temporal.runtime.ingress.upserts import UpsertDecoder

_DECODERS: dict[str, type[Decoder]] = {"changes": ChangeDecoder, "table": TableDecoder, "upserts": UpsertDecoder}


def decoder_of(source: Source, demand: Callable[[], Demand] = Demand) -> Decoder:
    return _DECODERS.get(source.kind, Decoder)(source, demand)
