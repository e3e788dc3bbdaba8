"""What stored state knows of its query, and which edits of that query it survives."""

import hashlib
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from temporal.hosting.placement import ShapeOf, placements
from temporal.hosting.stages import Exchange, Stage, sources_by_port
from temporal.model.errors import SnapshotError
from temporal.query.description import Description, changes, describe
from temporal.query.edits import Comparison
from temporal.query.nodes import Node, Source, Transform
from temporal.runtime.checkpoint.format_1_digests import Template

_DIGEST = "the digest of the query"
COLUMNS = "the digest of the inputs' columns"
RUN_FIRST = "Run the query unedited for a micro-batch first"
NEW_CHECKPOINT = "give this query a new checkpoint location"


class Identity(NamedTuple):
    settings: Mapping[str, object]
    """Each under the words for it."""
    query: list[Description]
    layout: list[str]
    """Each stage, inputs first. State lies where this put it, so no edit may change it."""
    format_1_digest: Template

    def saved(self) -> dict[str, Any]:
        return {"settings": self.settings, "query": self.query, "layout": self.layout}

    def require_fit(self, stored: Mapping[str, Any], version: int, *, evolve: bool) -> None:
        """Refuses an edit of the whole query that stored state cannot survive. Each stage then checks its own part."""
        if version == 1:
            digest = self.format_1_digest.digest(self.format_1_digest.versions_in([stored.get(_DIGEST, "")]) or {})
            if found := [*changes(stored, {**self.settings, _DIGEST: digest})]:
                raise _refusal(found, f"An earlier release wrote it, which could not tell edits. {RUN_FIRST}")
            return
        edit, settings = Comparison(stored["query"], self.query), dict(stored["settings"])
        columns = ["the inputs have other columns"] * (settings[COLUMNS] != self.settings[COLUMNS])
        refused = [*edit.refused, *changes(settings | {COLUMNS: self.settings[COLUMNS]}, self.settings)]
        if found := refused or _moves(stored["layout"], self.layout):
            raise _refusal(found, "Run the query as it was")
        if not evolve and (found := edit.mixing + columns):
            raise _refusal(found, "That would mix old with new. Pass evolve=True to carry on all the same")


def layout_of(stage: Stage, shape_of: ShapeOf) -> list[str]:
    """A stage's operators, with the columns and types that place their keys. Filters and formulas are left out."""
    operators = []
    for node in stage._plan.walk():
        if isinstance(node, Exchange):
            split = node.placement if isinstance(node.placement, tuple) else ()
            operators.append(
                f"input by {[f'{name}: {_hashed_as(node.shape.schema.field(name).type)}' for name in split]}"
            )
        elif isinstance(node, Source) and node.id:
            ids = (f"{name}: {_hashed_as(shape_of(node).schema.field(name).type)}" for name in node.ids)
            operators.append(f"source by {', '.join(ids)}")
        elif node.is_described and not isinstance(node, Transform):
            keys = placements(node, shape_of)[0] if node.inputs else ()
            placing = [key for key in keys if _placing_column(node, key)] if isinstance(keys, tuple) else []
            copies = "".join(f" with {key} from {_placing_column(node, key)}" for key in placing)
            operators.append(describe(node)[-1]["operator"] + copies)
    clock, count = shape_of(stage._plan).clock, bucket_count(stage)
    earlier = [line for each in stage.inputs for line in layout_of(each, shape_of)]
    return [*earlier, f"{', '.join(operators)} in {count} bucket(s), on the clock {clock.type}"]


def bucket_count(stage: Stage) -> int:
    """How many buckets a stage has. One under `max_jump`, where the next ten rows of any key judge a row."""
    return 1 if stage.source and sources_by_port(stage._plan)[0].max_jump is not None else stage.partitions


def digest_of(parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:32]


def columns_digest(schemas: Mapping[str, pa.Schema]) -> str:
    columns = [(name, [(f.name, str(f.type)) for f in schema]) for name, schema in sorted(schemas.items())]
    return digest_of([repr(columns).encode()])


def _placing_column(node: Node, key: str) -> str | None:
    """The column that the stage is split by and that a node's key is a copy of, if there is one."""
    name: str | None = key
    while node.inputs and name is not None:
        node = node.inputs[0]
        name = node.copied_from(name) if isinstance(node, Transform) else name
    return name if isinstance(node, Exchange) and isinstance(node.placement, tuple) and name in node.placement else None


def _hashed_as(kind: pa.DataType) -> str:
    return "integer" if pa.types.is_signed_integer(kind) else str(kind)


def _moves(was: list[str], now: list[str]) -> list[str]:
    moved = "the edit would move state between buckets"
    if len(was) != len(now):
        return [f"{moved}, since the query had {len(was)} stages and now has {len(now)}"]
    pairs = enumerate(zip(was, now, strict=True), 1)
    return [f"{moved}, since stage {number} was {old} and is now {new}" for number, (old, new) in pairs if old != new]


def _refusal(differences: list[str], mend: str) -> SnapshotError:
    return SnapshotError(
        f"The checkpoint belongs to another query: {'; '.join(differences)}. {mend}, or {NEW_CHECKPOINT}."
    )
