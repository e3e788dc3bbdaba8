"""Adds the states of all partitions up to the state of one engine with final output."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa

from temporal.hosting.backfill.assembling import AssembledEngine
from temporal.hosting.backfill.ingress import IngressUntil
from temporal.hosting.backfill.stages import StageUntil
from temporal.hosting.stages import Stage
from temporal.model.time import BEGINNING
from temporal.operators.base import Saved
from temporal.query.nodes import Source
from temporal.query.stream import Stream
from temporal.runtime.checkpoint import container
from temporal.runtime.checkpoint.filing import Address
from temporal.runtime.ingress.strays import Front
from temporal.runtime.retained import table_label


def merged(stream: Stream, last: Stage, states: Iterable[bytes], **options: Any) -> bytes:
    """A snapshot for `adopted`, from every `STATE` that the `last` stage gave. `options` are an engine's."""
    sources = {name: [saved] for name, saved in _idle_sources(last)}
    parts: dict[Address, list[Saved]] = defaultdict(list)
    for _, state in map(container.decode, states):
        for name, saved in state["sources"].items():
            sources[name].append(saved)
        for address, saved in state["parts"]:
            parts[Address(*address)].append(saved)
    engine = AssembledEngine(stream, "final", "backfill", **options)
    tables = {
        table_label(name): {"until": BEGINNING, "rows": [rows for each in sources[name] for rows in each["table"]]}
        for name, source in engine.job.sources.items()
        if source.is_static
    }
    engine.load_sources({name: _one_source(each, sources[name]) for name, each in engine.job.sources.items()}, tables)
    engine.load_operators(lambda address: _with_common_progress(parts[address]))
    return engine.caught_up()


def _idle_sources(stage: Stage) -> Iterator[tuple[str, Saved]]:
    """The state of each source in a partition without rows, which a host need not run."""
    assert isinstance(stage, StageUntil)
    for upstream in stage.inputs:
        yield from _idle_sources(upstream)
    source, shape, _ = stage._ports[0]
    if stage.source and isinstance(source, Source):
        ingress = IngressUntil(source, shape, stage._until, hands_over=True)
        list(ingress.pushes(stage.source.schema, [], None))
        yield source.name, ingress.save()


def _one_source(source: Source, shares: list[Saved]) -> Saved:
    whole: dict[str, Any] = {name: max(each[name] for each in shares) for name in ("greatest_start", "greatest_end")}
    whole["progress"] = list(map(max, zip(*(each["progress"] for each in shares), strict=True)))
    whole["front"] = Front(whole["greatest_start"])
    whole["counts"] = {name: sum(each["counts"][name] for each in shares) for name in shares[0]["counts"]}
    if live := [each["live"] for each in shares if each["live"]]:
        whole["live"] = {name: pa.concat_tables(each[name] for each in live) for name in ("events", "payload")}
    if source.schema is None:
        # A feed infers 64 bits, and types cannot always widen under events that can still be retracted.
        fields = (
            f.with_type(pa.int64()) if pa.types.is_signed_integer(f.type) else f for f in shares[0]["schema"].schema
        )
        whole["schema"] = pa.schema(fields).empty_table()
    return shares[0] | whole


def _with_common_progress(shares: list[Saved]) -> list[Saved]:
    """An operator has promised what all its partitions have, and has numbered the rows of any."""
    states = [each["state"] or {} for each in shares]
    common = {
        name: (max if name == "next_number" else min)(each[name] for each in states)
        for name, value in (states[0] if states else {}).items()
        if isinstance(value, int)
    }
    return [each | {"state": state | common} for each, state in zip(shares, states, strict=True)]
