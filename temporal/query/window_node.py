"""The plan node of a window, and what follows from its spec, policies and modules."""

from typing import ClassVar, NamedTuple

import attrs

from temporal.model.errors import QueryError
from temporal.model.time import BEGINNING, Duration
from temporal.query.aggregates import Aggregate, needs_order, require_kind
from temporal.query.modules import ModuleRef
from temporal.query.nodes import Keyed, Revisions, Traits
from temporal.query.patterns import Pattern
from temporal.query.steps import Needed, plus
from temporal.query.terms import Term, argument_columns
from temporal.query.windows import (
    Band,
    Calendar,
    Count,
    Delimited,
    Hopping,
    LastRows,
    Rows,
    Session,
    Snapshot,
    UserWindow,
    WindowSpec,
    context_aware_type,
)
from udm.windows import WindowType


class Stripe(NamedTuple):
    """Of the ranges of `length` ticks from `origin`, those whose index is `number` modulo `stripes`."""

    origin: int
    length: int
    stripes: int
    number: int


@attrs.frozen(cache_hash=True)
class Window(Keyed):
    """One of `aggregates`, `udo` and `pattern` gives the results. The planner chooses the `strategy`."""

    spec: WindowSpec
    expire: Duration | None = None
    members: str = "overlap"
    clip: str = "full"
    timestamps: str | None = None
    order_by: str | None = None
    aggregates: tuple[tuple[str, Aggregate], ...] = ()
    udo: ModuleRef | None = None
    pattern: Pattern | None = None
    strategy: str = "indexed"
    waits: bool = False
    """Set where only the barrier would see what a snapshot says before it is final."""
    first_whole: int = BEGINNING
    """For a query that started late: a window that starts before this may lack members, and gives nothing."""
    stripe: Stripe | None = None
    """For an engine that shares a key with others: only the windows that start here give anything."""

    speculates: ClassVar[bool] = True
    takes_key_ctis: ClassVar[bool] = True

    @property
    def modules(self) -> list[ModuleRef]:
        return [self.udo] if self.udo else [each.uda for _, each in self.aggregates if each.uda]

    @property
    def time_sensitive(self) -> bool:
        return any(reference.module.time_sensitive for reference in self.modules)

    @property
    def module_sets_lifetimes(self) -> bool:
        return self.udo is not None and self.time_sensitive

    @property
    def reads_end(self) -> bool:
        return self.pattern is not None and self.pattern.reads_end

    @property
    def goes_by_starts(self) -> bool:
        """Whether the ends of events have no say in the windows and their members."""
        has_say = isinstance(self.spec, Snapshot | Session) or context_aware_type(self.spec) or self.membership == "end"
        return not has_say and (self.membership == "start" or isinstance(self.spec, Rows | LastRows))

    @property
    def membership(self) -> str:
        return self.spec.by if isinstance(self.spec, Count) else self.members

    @property
    def can_be_time_bound(self) -> bool:
        return isinstance(self.spec, Hopping | Calendar | Snapshot) and self.members != "end"

    @property
    def stamping(self) -> str:
        """The timestamping policy in force."""
        if self.pattern:
            return "match"
        if not self.module_sets_lifetimes:
            return self.timestamps if self.timestamps in ("end", "time_bound") else "window"
        declared = self.modules[0].module.time_bound and self.can_be_time_bound
        return self.timestamps or ("time_bound" if declared else "keep")

    @property
    def gives_running_results(self) -> bool:
        """Whether each window's result is cut at its members' starts."""
        is_grid = isinstance(self.spec, Hopping | Calendar)
        return self.stamping == "time_bound" and is_grid and not self.module_sets_lifetimes

    @property
    def hides_later_ends(self) -> bool:
        """Whether a time-sensitive aggregate is kept from knowing anything after the start of its result."""
        return self.stamping == "time_bound" and self.time_sensitive and not self.udo

    @property
    def runs_with_cti(self) -> bool:
        """Whether what an unfinished window says about the time before the CTI is already final."""
        is_steady = isinstance(self.spec, Snapshot) and not self.time_sensitive and self.members != "end"
        return (is_steady and self.stamping == "window" and not self.waits) or self.stamping == "time_bound"

    @property
    def needs_order(self) -> bool:
        aware = context_aware_type(self.spec)
        if self.pattern or isinstance(self.spec, Rows | LastRows) or (aware and not aware.module.commutative):
            return True
        return needs_order(self.udo) if self.udo else any(each.needs_order for _, each in self.aggregates)

    @property
    def reads(self) -> Needed:
        """The columns that results are computed from, apart from those that only settle event order."""
        readers = [self.udo] if self.udo else [a.uda for _, a in self.aggregates if a.uda and a.takes_payloads]
        if aware := context_aware_type(self.spec):
            readers.append(aware)
        if self.pattern or any(reader.module.reads is None for reader in readers):
            return None
        declared = [frozenset(reader.module.reads) for reader in readers]
        return plus(frozenset(), *declared, frozenset(self.argument_columns.values()))

    @property
    def argument_columns(self) -> dict[Term, str]:
        terms = [term for _, each in self.aggregates for term in each.arguments]
        return argument_columns([*terms, self.spec.condition] if isinstance(self.spec, Delimited) else terms)

    def needs(self, needed: Needed) -> tuple[Needed, ...]:
        if self.needs_order:
            return (None,)
        return (plus(self.reads, frozenset(self.keys), frozenset([self.order_by] if self.order_by else [])),)

    def traits(self, emit: str) -> Traits:
        stamping = self.stamping
        own_lifetimes = bool(self.pattern or self.module_sets_lifetimes) and stamping not in ("window", "end")
        open_windows = (
            isinstance(self.spec, Delimited | UserWindow)
            or (isinstance(self.spec, Band) and self.spec.end is None)
            or (isinstance(self.spec, Snapshot | Session) and self.input.traits(emit).may_be_open)
        )
        may_be_open = stamping != "end" and (own_lifetimes or open_windows)
        if emit == "final" and not self.runs_with_cti:
            return Traits(Revisions.NONE, may_be_open, only_points=stamping == "end")
        spans_move = isinstance(self.spec, Snapshot | Session | Delimited | UserWindow)
        ends_move = own_lifetimes or stamping == "time_bound" or spans_move
        return Traits(Revisions.ANY if ends_move and stamping != "end" else Revisions.DELETIONS, may_be_open)

    def check_modules(self) -> None:
        if isinstance(self.spec, UserWindow) and not isinstance(self.spec.reference.module, WindowType):
            raise QueryError(
                f"Module {self.spec.reference.name!r} is not a window type. "
                "window() takes a udm.ContextFreeWindow or a udm.ContextAwareWindow."
            )
        for reference in self.modules:
            require_kind(reference, is_udo=self.udo is not None)

    def __str__(self) -> str:
        results = ", ".join(f"{name}={each}" for name, each in self.aggregates)
        policies = {"members": self.members, "clip": self.clip, "timestamps": self.timestamps}
        given = "".join(f", {k}={v}" for k, v in policies.items() if v not in (None, "overlap", "full"))
        return f"window {self.spec}{self.grouping}{given}: {self.udo.show() if self.udo else self.pattern or results}"
