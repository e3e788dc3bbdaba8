"""The nodes of a plan. Each says what it reads, what it lets pass, and what its output can be like."""

import enum
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, TypeVar

import attrs
import pyarrow as pa

from temporal.model.columns import HIDDEN
from temporal.model.time import Duration
from temporal.query.steps import Needed, Step, plus
from temporal.query.terms import Term

EPISODE = f"{HIDDEN}episode"


class Revisions(enum.IntEnum):
    """How a stream may go back on an event."""

    NONE = 0
    DELETIONS = 1
    ANY = 2


@attrs.frozen
class Traits:
    """What the plan alone shows about a stream."""

    revisions: Revisions = Revisions.NONE
    may_be_open: bool = False
    only_points: bool = False

    @property
    def ends_move(self) -> bool:
        return self.revisions == Revisions.ANY

    @property
    def settles_by_end(self) -> bool:
        """Whether an event can change until the CTI has passed its end, and not just its start."""
        return self.ends_move and not self.only_points

    def with_fixed_ends(self, *, may_be_open: bool) -> "Traits":
        return Traits(min(self.revisions, Revisions.DELETIONS), may_be_open)


@attrs.frozen(cache_hash=True)
class Node:
    speculates: ClassVar[bool] = False
    """Whether its output depends on the output mode."""

    is_described: ClassVar[bool] = True
    """Whether it is part of what a snapshot knows its query by."""

    takes_key_ctis: ClassVar[bool] = False
    """Whether its operator passes on the CTI of each value under `per_key=True`, and settles by it if it has state."""

    @property
    def inputs(self) -> tuple["Node", ...]:
        return ()

    def with_inputs(self, *inputs: "Node") -> "Node":
        return self

    def traits(self, emit: str) -> Traits:
        raise NotImplementedError

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        """The columns of each input that it takes to give the `needed` ones."""
        return tuple(None for _ in self.inputs)

    def narrowed(self, needed: frozenset[str]) -> "Node":
        """The node when only these of its columns are read."""
        return self

    @property
    def is_static(self) -> bool:
        """Whether it gives a table's rows, which have no time."""
        return False

    def passes(self, condition: Term) -> bool:
        """Whether a filter on the output gives the same result on the input."""
        return False

    @property
    def united_sources(self) -> int:
        """How many sources' row numbers its events can carry."""
        return self.inputs[0].united_sources if self.inputs else 1

    def walk(self) -> Iterator["Node"]:
        """Each distinct node once, inputs first."""
        seen: dict[Node, None] = {}

        def visit(each: Node) -> None:
            if each not in seen:
                for upstream in each.inputs:
                    visit(upstream)
                seen[each] = None

        visit(self)
        return iter(seen)


@attrs.frozen(cache_hash=True)
class Source(Node):
    """`start` and `end` name the time columns of a source of plain rows."""

    name: str
    kind: str
    start: str | None = None
    end: str | None = None
    id: str | tuple[str, ...] | None = None
    clock: str | None = None
    schema: pa.Schema | None = attrs.field(default=None, eq=str)
    order_by: str | None = None
    lateness: Duration | None = None
    late: str = "drop"
    invalid: str = "drop"
    unit: str | None = None
    timezone: str | None = None
    resolution: str = "us"
    progress_by: str | None = None
    partitions: tuple[Any, ...] = ()
    per_key: bool = False
    idle: Duration | None = None
    max_jump: Duration | None = None
    times_of_day: tuple[tuple[str, str], ...] = ()
    """A date column and a time column for each time that is given as both, the start's first."""
    delete: Term | None = None
    remember: Duration | None = None

    @property
    def ids(self) -> tuple[str, ...]:
        return (self.id,) if isinstance(self.id, str) else self.id or ()

    @property
    def retracts(self) -> bool:
        """Whether a row can change an earlier one's event."""
        return self.kind in ("changes", "upserts")

    @property
    def time_columns(self) -> list[tuple[str, str | None]]:
        """For the start and then the end, its column and that of its time of day. Both may have one date column."""
        start = [(self.start, dict(reversed(self.times_of_day)).get(self.start))] if self.start else []
        return start + ([(self.end, dict(self.times_of_day).get(self.end))] if self.end else [])

    @property
    def key_columns(self) -> frozenset[str]:
        """The columns that have a CTI for each of their values."""
        return frozenset([self.progress_by] if self.per_key and self.progress_by else [])

    @property
    def own_columns(self) -> list[str]:
        """The columns that the source itself reads."""
        times = (name for pair in self.time_columns for name in pair)
        tested = sorted(self.delete.reads) if self.delete else ()
        return list(dict.fromkeys(filter(None, (*times, *self.ids, self.order_by, self.progress_by, *tested))))

    @property
    def has_points(self) -> bool:
        return self.start is not None and self.end is None

    @property
    def is_static(self) -> bool:
        return self.kind == "table"

    def traits(self, emit: str) -> Traits:
        revisions = (Revisions.DELETIONS if self.has_points else Revisions.ANY) if self.retracts else Revisions.NONE
        return Traits(revisions, may_be_open=not self.has_points, only_points=self.has_points)

    def __str__(self) -> str:
        times = (f"[{name}, {time}]" if time else name for name, time in self.time_columns)
        options = {
            **dict(zip(("start" if self.kind == "intervals" else "time", "end"), times, strict=False)),
            "id": f"[{', '.join(self.id)}]" if isinstance(self.id, tuple) else self.id,
            "delete": self.delete,
            "remember": self.remember,
            "order_by": self.order_by,
            "lateness": self.lateness,
            "progress_by": self.progress_by,
            "per_key": self.per_key or None,
        }
        given = "".join(f", {name}={value}" for name, value in options.items() if value is not None)
        return f"{self.kind}({self.name!r}{given})"


@attrs.frozen(cache_hash=True)
class Unary(Node):
    input: Node

    @property
    def inputs(self) -> tuple[Node, ...]:
        return (self.input,)

    def with_inputs(self, *inputs: Node) -> Node:
        return attrs.evolve(self, input=inputs[0])

    def traits(self, emit: str) -> Traits:
        return self.input.traits(emit)

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        return (needed,)

    @property
    def reads_end(self) -> bool:
        """Whether an expression in it reads `_end`."""
        return False


@attrs.frozen(cache_hash=True)
class Transform(Unary):
    steps: tuple[Step, ...]
    versioned: int = 0
    """Set by a restore if earlier steps still serve their events. It tells apart those with different readers."""

    takes_key_ctis: ClassVar[bool] = True

    @property
    def is_static(self) -> bool:
        return self.input.is_static

    @property
    def reads_end(self) -> bool:
        return any("_end" in term.reads for step in self.steps for term in step.terms)

    def copied_from(self, name: str) -> str | None:
        """The input column that an output column is a copy of."""
        origin: str | None = name
        for step in reversed(self.steps):
            origin = origin and step.copied_from(origin)
        return origin

    def __str__(self) -> str:
        return ("fused: " if len(self.steps) > 1 else "") + "; ".join(map(str, self.steps))


@attrs.frozen(cache_hash=True)
class HoldEnds(Unary):
    """Planned before whatever reads `_end`: a new end makes another event, so the CTI waits for it."""

    takes_key_ctis: ClassVar[bool] = True

    def traits(self, emit: str) -> Traits:
        upstream = self.input.traits(emit)
        return upstream.with_fixed_ends(may_be_open=upstream.may_be_open)

    def __str__(self) -> str:
        return "hold the CTI for ends that can still change"


@attrs.frozen(cache_hash=True)
class ShiftTime(Unary):
    by: Duration

    takes_key_ctis: ClassVar[bool] = True

    def passes(self, condition: Term) -> bool:
        return True

    def __str__(self) -> str:
        return f"shift_time({self.by})"


@attrs.frozen(cache_hash=True)
class WithDuration(Unary):
    duration: Duration | Term | None

    takes_key_ctis: ClassVar[bool] = True

    @property
    def reads_end(self) -> bool:
        return isinstance(self.duration, Term) and "_end" in self.duration.reads

    def traits(self, emit: str) -> Traits:
        return self.input.traits(emit).with_fixed_ends(may_be_open=not isinstance(self.duration, Duration))

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        return (plus(needed, self.duration.reads) if isinstance(self.duration, Term) else needed,)

    def passes(self, condition: Term) -> bool:
        return not isinstance(self.duration, Term)

    def __str__(self) -> str:
        return f"with_duration({self.duration})"


@attrs.frozen(cache_hash=True)
class ToPoints(Unary):
    at: str

    takes_key_ctis: ClassVar[bool] = True

    def traits(self, emit: str) -> Traits:
        return attrs.evolve(self.input.traits(emit).with_fixed_ends(may_be_open=False), only_points=True)

    def passes(self, condition: Term) -> bool:
        return self.at == "start"

    def __str__(self) -> str:
        return f"to_points(at={self.at!r})"


@attrs.frozen(cache_hash=True)
class Keyed(Unary):
    """A node that works on each group by itself."""

    keys: tuple[str, ...]

    def passes(self, condition: Term) -> bool:
        # A user's function would be called for each event instead of each result.
        return condition.reads <= set(self.keys) and not condition.calls_user_code

    @property
    def grouping(self) -> str:
        return f" by {', '.join(key.removeprefix(HIDDEN) for key in self.keys)}" if self.keys else ""


@attrs.frozen(cache_hash=True)
class ToEdges(Keyed):
    order_by: str | None = None
    delete: Term | None = None

    speculates: ClassVar[bool] = True
    takes_key_ctis: ClassVar[bool] = True

    def traits(self, emit: str) -> Traits:
        return Traits(Revisions.ANY, may_be_open=True)

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        return (None,)  # the whole row settles a tie

    def __str__(self) -> str:
        return f"to_edges{self.grouping}" + (f", delete {self.delete}" if self.delete else "")


@attrs.frozen(cache_hash=True)
class Episodes(Keyed):
    """Planned for `group_by(expire=)`: adds a key that changes after each longer gap between starts."""

    gap: Duration

    speculates: ClassVar[bool] = True
    takes_key_ctis: ClassVar[bool] = True

    def traits(self, emit: str) -> Traits:
        upstream = self.input.traits(emit)
        return attrs.evolve(upstream, revisions=max(upstream.revisions, Revisions.DELETIONS))

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        return (None if needed is None else needed.union(self.keys) - {EPISODE},)

    def __str__(self) -> str:
        return f"start afresh{self.grouping} after a gap of more than {self.gap}"


_Tree = TypeVar("_Tree")


def bottom_up(plan: Node, rewrite: Callable[[Node], Node]) -> Node:
    """Rewrites each distinct node once, after its inputs have been rewritten."""
    done: dict[Node, Node] = {}
    for each in plan.walk():
        done[each] = rewrite(each.with_inputs(*(done[upstream] for upstream in each.inputs)))
    return done[plan]


def replace_all(tree: _Tree, kind: type | tuple[type, ...], replace: Callable[[Any], Any]) -> _Tree:
    """Rebuilds a plan with `replace` applied to each outermost part of one kind."""
    done: dict[int, Any] = {}

    def visit(part: Any) -> Any:
        if id(part) not in done:
            done[id(part)] = replace(part) if isinstance(part, kind) else rebuilt(part)
        return done[id(part)]

    def rebuilt(part: Any) -> Any:
        if type(part) is tuple:
            items = tuple(map(visit, part))
            return part if all(new is old for new, old in zip(items, part, strict=True)) else items
        if not attrs.has(type(part)) or not type(part).__module__.startswith(__package__ or ""):
            return part
        fields = attrs.asdict(part, recurse=False)
        changed = {name: new for name, old in fields.items() if (new := visit(old)) is not old}
        return attrs.evolve(part, **changed) if changed else part

    result: _Tree = visit(tree)
    return result
