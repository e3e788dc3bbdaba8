"""A stage is a part of a plan that can run under one partitioning of its inputs."""

import enum
from typing import ClassVar, TypeAlias

import attrs
import pyarrow as pa

from temporal.hosting.pushdown import Pushdown
from temporal.hosting.stripes import Stripes
from temporal.model.batch import Shape
from temporal.model.columns import HIDDEN
from temporal.query.nodes import Node, Source, Traits, Transform

CARRIED = f"carried{HIDDEN}"
"""A query's output drops the planner's columns, so they cross a cut under this prefix instead."""

_DERIVED = {"shapes_state": False}  # it follows from the query, so a snapshot's description leaves it out


class Spread(enum.Enum):
    ANYWHERE = enum.auto()
    """Each event goes to one partition, no matter which."""
    EVERYWHERE = enum.auto()
    """Each event goes to every partition."""


Placement: TypeAlias = tuple[str, ...] | Spread | Stripes
"""Where events must be. Columns mean that events with equal values in them are in one partition."""


@attrs.frozen(cache_hash=True)
class Exchange(Source):
    """Stands where a plan was cut, for the output of the stage before."""

    shape: Shape = attrs.field(kw_only=True, eq=False, metadata=_DERIVED)
    placement: Placement = attrs.field(kw_only=True, metadata=_DERIVED)
    upstream_traits: Traits = attrs.field(kw_only=True, metadata=_DERIVED)
    upstream_sources: int = attrs.field(kw_only=True, metadata=_DERIVED)
    upstream_key_columns: frozenset[str] = attrs.field(kw_only=True, default=frozenset(), metadata=_DERIVED)

    @property
    def key_columns(self) -> frozenset[str]:
        return self.upstream_key_columns

    @property
    def united_sources(self) -> int:
        return self.upstream_sources

    def traits(self, emit: str) -> Traits:
        return self.upstream_traits


@attrs.frozen(cache_hash=True)
class CarryRowNumbers(Transform):
    """Takes the row numbers across a cut. Stored stages may lack it, so it has no part in their descriptions."""

    is_described: ClassVar[bool] = False


@attrs.frozen(cache_hash=True)
class Dispatched(Transform):
    """Ends a stage that reads a table, whose rows the engine would refuse as the result of a query."""

    @property
    def is_static(self) -> bool:
        return False


def sources_by_port(plan: Node) -> list[Source]:
    """A stage's sources in the order of its ports. Tables come first, since an engine needs them before any events."""
    return sorted((each for each in plan.walk() if isinstance(each, Source)), key=lambda s: not s.is_static)


def history_schema(shape: Shape) -> pa.Schema:
    """The columns of the CHT of a stream with this shape."""
    return pa.schema([("_start", shape.clock.type), ("_end", shape.clock.type), *shape.visible.schema])


@attrs.frozen
class Route:
    """Where a stage's output goes: to one input of the next stage, which runs `buckets` engines."""

    port: int
    placement: Placement
    buckets: int


@attrs.frozen
class SourceFeed:
    """What a stage asks of the rows of the source that it reads."""

    name: str
    schema: pa.Schema
    """All of the data's columns."""
    columns: tuple[str, ...]
    """Those that the query reads. A host may leave out the others."""
    together_by: tuple[str, ...]
    """Rows that are equal in these columns must be in one partition, so that retractions meet their inserts."""
    in_order: bool
    """Whether those rows must also keep the order in which they came."""
    sorted_by: tuple[str, ...] = ()
    """Rows that refer to each other are equal in these columns. For a whole history, a partition is sorted by them,
    with text compared as bytes, so that it can be taken a run at a time."""
    pushdown: Pushdown | None = None
    """What the host must do to the rows first. If it slices them, `schema` is that of the slices."""


@attrs.frozen(eq=False)
class Stage:
    """A part of a plan that reads one `source` or the stages in `inputs`. Cloudpickle can send it anywhere."""

    source: SourceFeed | None
    inputs: tuple["Stage", ...]
    partitions: int
    """How many partitions its input is shuffled into, if it is shuffled."""
    schema: pa.Schema
    """The columns that `run_stage` yields: the CHT's for the last stage, else `SHUFFLE_BLOCKS`."""
    _plan: Node
    _route: Route | None
