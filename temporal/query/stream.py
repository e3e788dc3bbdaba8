"""`Stream`: each method validates its arguments and appends a node to the plan."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, get_args

import attrs

import udm
from temporal.model.columns import HIDDEN, RESERVED
from temporal.model.errors import QueryError, require_choice, require_count
from temporal.model.time import Duration, DurationLike
from temporal.query import binary, figures, nodes, optimizer, sequences, steps
from temporal.query.aggregates import Aggregate, Aggregated
from temporal.query.explain import explain
from temporal.query.expressions import (
    Expr,
    as_column_or_value,
    as_term,
    column_name,
    column_names,
    condition_term,
    optional_name,
)
from temporal.query.filling import fill_after
from temporal.query.modules import ModuleRef
from temporal.query.near_misses import PointsToSpellings
from temporal.query.patterns import BUDGET, Match, Pattern
from temporal.query.terms import LIFETIME, Column, Term
from temporal.query.window_node import Window
from temporal.query.windows import Delimited, Rows, WindowSpec, as_spec
from temporal.typing import (
    AsofKind,
    BandTime,
    Clip,
    Closed,
    Consumed,
    Contiguity,
    Direction,
    Emit,
    Endpoint,
    JoinKind,
    MatchTimestamps,
    Members,
    Timestamps,
)
from udm.modules import Fold, Operator
from udm.windows import WindowType

On: TypeAlias = str | Sequence[str] | Mapping[str, str] | None
"""A join's keys: a column's name, a list of names, or `{left name: right name}`."""


class Groups(PointsToSpellings):
    """What `Stream.group_by` returns: a stream that is split by key.

    The keys come first in the payload of results, and null is a key like any other.
    """

    def __init__(self, plan: nodes.Node, keys: tuple[str, ...] = (), expire: Duration | None = None) -> None:
        self._plan, self._keys, self._expire = plan, keys, expire

    def where(self, condition: Expr | str) -> "Stream":
        """Keeps the events for which `condition`, an expression or a column's name, is true. Null is not true."""
        return self._step(steps.Where(condition_term(condition)))

    def select(self, /, *names: Expr | str, **exprs: Any) -> "Stream":
        """Keeps only the columns in `names`, and adds one for each `name=expression` in `exprs`.

        The lifetime always stays. In `exprs`, text names a column, and any other plain value is a constant.
        """
        kept = {name: Column(name) for name in column_names(names, "select") if name not in LIFETIME}
        return self._step(steps.Project(tuple((kept | _computed(exprs)).items()), keeps_others=False))

    def with_columns(self, /, **exprs: Any) -> "Stream":
        """Adds or replaces a column for each `name=expression` in `exprs`. Each reads the columns as they were before.

        Here, and in `where` and `select`, `lag`, `lead`, `ewm_mean` and `over` read the other events of the group.
        """
        return self._step(steps.Project(tuple(_computed(exprs).items()), keeps_others=True))

    def window(
        self,
        spec: WindowSpec | WindowType | type[WindowType] | str,
        members: Members | None = None,
        clip: Clip = "full",
        timestamps: Timestamps | None = None,
        order_by: str | None = None,
        **params: Any,
    ) -> "Windows":
        """Cuts time into windows. Follow it with `aggregate`, `apply` or `match`.

        Args:
            spec: A built-in window such as `tp.Tumbling("1m")`, or a window type by instance, class or registered name.
            members: By default ("overlap"), an event is in every window that it overlaps. With "start" or "end" it is
                only in those that hold its first or last tick. `Count`, `Rows` and `LastRows` take none.
            clip: Which ends of the members' lifetimes are trimmed to the window for a time-sensitive module.
            timestamps: The results' lifetimes: the "window", a point at its "end", those that a time-sensitive UDO
                gives ("keep", or "clip" to cut them to the window), or "time_bound" for running results. The default is
                "window", or for a time-sensitive UDO "keep", unless it declares `time_bound`.
            order_by: A column that orders events with equal starts, in place of the source's order.
            params: The arguments for a window type's `__init__`.
        """
        spec = as_spec(spec, params)
        if spec.sets_members and members is not None:
            raise QueryError(f"{spec} sets its own members, so it takes no members=.")
        members = "overlap" if members is None else members
        require_choice("members", members, get_args(Members))
        require_choice("clip", clip, get_args(Clip))
        if timestamps is not None:
            require_choice("timestamps", timestamps, get_args(Timestamps))
        order_by = optional_name(order_by, "order_by")
        window = Window(self._plan, self._keys, spec, self._expire, members, clip, timestamps, order_by)
        if timestamps == "time_bound" and not window.can_be_time_bound:
            culprit = "members='end'" if members == "end" else spec
            raise QueryError(
                f"timestamps='time_bound' is for hopping, calendar and snapshot windows whose members are known from "
                f"their starts, not for {culprit}. Use timestamps='end'."
            )
        return Windows(window)

    def scan(self, module: Fold | type[Fold] | str, /, order_by: str | None = None, **params: Any) -> "Stream":
        """Folds a `udm.Scan` over each group in event order. Each row is a point at its event's start.

        A `udm.TimeSensitiveScan` also sees lifetimes, sets those of its output, and has a timer for each group.
        `module` is a class, an instance or a registered name, and `params` go to its `__init__`. `order_by` orders
        events with equal starts.
        """
        points, order_by = nodes.ToPoints(self._plan, "start"), optional_name(order_by, "order_by")
        return Stream(sequences.Scan(points, self._keys, ModuleRef(module, params), self._expire, order_by))

    def match(
        self,
        pattern: str,
        define: Mapping[str, Any] | None = None,
        measures: Mapping[str, Any] | None = None,
        within: DurationLike | Rows | None = None,
        contiguity: Contiguity | None = None,
        each: str | Iterable[str] | None = None,
        consume: Consumed = "all",
        timestamps: MatchTimestamps | None = None,
        order_by: str | None = None,
        *,
        budget: int = BUDGET,
    ) -> "Stream":
        """One event for each match of a row pattern, from its first event's start to just after its last one's.

        Args:
            pattern: Variables in SQL's row-pattern syntax, such as `"a b+ !c"`, where `!c` is an absence.
            define: Each variable's condition. One without a condition matches any event.
            measures: The result's columns, as `{name: expression}`. They may use `tp.ref` and aggregates.
            within: A match takes only events that start less than this after its first, or the `tp.Rows(n)` from it.
            contiguity: Must be given. "strict" offers a variable only the next event, and "skip" the first later one
                that satisfies it.
            each: Under "skip", the variables that give a match for every event that they could take.
            consume: The variables whose events are hidden from later matches: "all", "none" or a list.
            timestamps: "end" makes a match a point at its last tick.
            order_by: A column that orders events with equal starts.
            budget: The most steps that the search of one window may take, where it could take exponentially many. More
                is a `LimitError`.
        """
        checked = Pattern.of(pattern, define, measures, within, contiguity, each, consume, timestamps, budget)
        _check_measures(checked, self._keys)
        if checked.ends_in_absence and within is None:
            raise QueryError(f"The pattern {pattern!r} ends in an absence, so it needs within= to say for how long.")
        events = self._plan if checked.reads_end else nodes.ToPoints(self._plan, "start")
        return Stream(Match(events, self._keys, checked, self._expire, optional_name(order_by, "order_by")))

    def _step(self, step: steps.Step) -> "Stream":
        return Stream(figures.with_step(self._plan, step, self._keys, self._expire))


class Windows(PointsToSpellings):
    """What `window` returns. Call one of its methods to get a stream."""

    def __init__(self, window: Window) -> None:
        self._window = window

    def aggregate(self, /, **aggs: Expr) -> "Stream":
        """One event for each window that has members, with a column for each `name=aggregate` in `aggs`."""
        return Stream(attrs.evolve(self._window, aggregates=_aggregates(aggs, self._window.keys)))

    def apply(self, udo: Operator | type[Operator] | str, /, **params: Any) -> "Stream":
        """The events that a user-defined operator gives for each window.

        `udo` is an instance, or a class or its registered name with `params` for its `__init__`.
        """
        return Stream(attrs.evolve(self._window, udo=ModuleRef(udo, params)))

    def match(
        self,
        pattern: str,
        define: Mapping[str, Any] | None = None,
        measures: Mapping[str, Any] | None = None,
        within: DurationLike | Rows | None = None,
        contiguity: Contiguity | None = None,
        each: str | Iterable[str] | None = None,
        consume: Consumed = "all",
        timestamps: MatchTimestamps | None = None,
        order_by: str | None = None,
        *,
        budget: int = BUDGET,
    ) -> "Stream":
        """As `Stream.match`, but it searches these windows in order, and a match may begin at any member.

        What one window consumes is hidden from the next. `pattern`, `define`, `measures`, `within`, `contiguity`,
        `each`, `consume`, `timestamps`, `order_by` and `budget` are as for `Stream.match`.
        """
        checked, window = (
            Pattern.of(pattern, define, measures, within, contiguity, each, consume, timestamps, budget),
            self._window,
        )
        _check_measures(checked, window.keys)
        if window.timestamps is not None:
            raise QueryError("A match sets its own lifetime, so give timestamps= to match() and not to window().")
        if window.goes_by_starts and not checked.reads_end and not isinstance(window.spec, Delimited):
            window = attrs.evolve(window, input=nodes.ToPoints(window.input, "start"))
        return Stream(
            attrs.evolve(window, pattern=checked, order_by=optional_name(order_by, "order_by") or window.order_by)
        )


class JoinedWindows(PointsToSpellings):
    """What `Stream.window_join` returns. Call `aggregate` to get a stream."""

    def __init__(self, join: figures.WindowJoin) -> None:
        self._join = join

    def aggregate(self, /, **aggs: Expr) -> "Stream":
        """Each left event, with a column for each `name=aggregate` in `aggs`, computed over its right events.

        Where it has no right events, counts are 0 and the other aggregates are null.
        """
        return Stream(attrs.evolve(self._join, figures=_aggregates(aggs, self._join.left_keys)))


class Stream(Groups):
    """An immutable plan over named sources. It holds no data, and is bound to data when it runs.

    A source such as `tp.points` starts one, and each method returns a new plan with one more step.
    """

    def rename(self, names: Mapping[str, str] | None = None, /, **more: str) -> "Stream":
        """Renames columns. Give `names` as `{"old": "new"}`, or `more` as `old="new"`, or both."""
        if not isinstance(names, Mapping | None):
            raise QueryError(f"rename takes {{'old': 'new'}} or old='new', not {names!r}.")
        pairs = {**(names or {}), **more}.items()
        return self._step(steps.Rename(tuple((old, _new_name(column_name(new, "rename"))) for old, new in pairs)))

    def drop(self, *names: Expr | str) -> "Stream":
        """Leaves out the columns with these `names`."""
        return self._step(steps.Drop(column_names(names, "drop")))

    def explode(self, column: Expr | str) -> "Stream":
        """One event for each item of the list in `column`. An empty or null list gives none."""
        return self._step(steps.Explode(column_name(column, "explode")))

    def unnest(self, column: Expr | str, *, prefix: str = "") -> "Stream":
        """Replaces the struct `column` with its fields, with `prefix` before their names. A null struct gives nulls."""
        if not isinstance(prefix, str):
            raise QueryError(f"unnest's prefix is text, not {prefix!r}.")
        return self._step(steps.Unnest(column_name(column, "unnest"), prefix))

    def shift_time(self, duration: DurationLike) -> "Stream":
        """Moves every lifetime and CTI later by `duration`, or earlier if that is negative."""
        return Stream(nodes.ShiftTime(self._plan, Duration.of(duration, "shift_time's duration")))

    def with_duration(self, duration: DurationLike | Expr | None) -> "Stream":
        """Ends each event `duration` after its start. None leaves it open.

        An expression may give each event its own duration; where that is null or not positive, the event is dropped.
        Text that does not begin like a number names a column.
        """
        names_column = isinstance(duration, str) and duration.strip()[:1] not in "-.0123456789"
        length: Duration | Term | None = None
        if isinstance(duration, Expr) or names_column:
            length = as_term(duration)
        elif duration is not None:
            length = Duration.of(duration, "with_duration's duration", least=1)
        return Stream(nodes.WithDuration(self._plan, length))

    def to_points(self, at: Endpoint = "start") -> "Stream":
        """A point at each event's first tick, or with `at="end"` at its last, which drops open events."""
        require_choice("at", at, get_args(Endpoint))
        return Stream(nodes.ToPoints(self._plan, at))

    def to_edges(self, by: str | Sequence[str] | None = None, order_by: str | None = None) -> "Stream":
        """Has each event last until the next one starts that has the same values in the columns `by`.

        Of such events with equal starts only the last remains, going by the column `order_by` if it is given.
        """
        points = nodes.ToPoints(self._plan, "start")
        return Stream(nodes.ToEdges(points, column_names(by, "by"), optional_name(order_by, "order_by")))

    def distinct(self, on: str | Sequence[str] | None = None, within: DurationLike | None = None) -> "Stream":
        """Drops repeats. Of events with the same start and payload, it keeps the longest.

        With `on` and `within`, it instead drops each event that starts less than `within` after another, kept or not,
        that has the same values in the columns `on`.
        """
        if on is None and within is None:
            return Stream(sequences.Merge(self._plan, same_start=True))
        if on is None or within is None:
            raise QueryError("distinct takes on= and within= together, such as distinct(on='id', within='1h').")
        return Stream(
            sequences.DistinctWithin(self._plan, column_names(on, "on"), Duration.of(within, "within", least=1))
        )

    def merge_adjacent(self) -> "Stream":
        """Events with equal payloads that touch or overlap become one."""
        return Stream(sequences.Merge(self._plan))

    def sustained(self, duration: DurationLike) -> "Stream":
        """Does `merge_adjacent`, and keeps of each event the part from `duration` after its start.

        Add `to_points()` for an alert that a condition has held for that long.
        """
        length = Duration.of(duration, "sustained's duration", least=0)
        return Stream(sequences.SkipFirst(sequences.Merge(self._plan), length))

    def top(
        self,
        k: int,
        by: Expr | str | Sequence[Expr | str],
        per: str | Sequence[str] | None = None,
        rank: str | None = None,
    ) -> "Stream":
        """The `k` greatest events, among those that have the same lifetime and the same values of `per`.

        Args:
            k: How many to keep.
            by: The column or expression to rank by. In a list, each settles the ties of those before it. Nulls rank
                last.
            per: The columns whose values are ranked separately.
            rank: The name of a new column for the place, from 1.
        """
        require_count(k, "top's k")
        terms = tuple(map(as_term, by if isinstance(by, list | tuple) else [by]))
        if not terms:
            raise QueryError("top's by= needs at least one column or expression.")
        place = None if rank is None else _new_name(column_name(rank, "rank"))
        return Stream(sequences.Top(self._plan, column_names(per, "per"), int(k), terms[0], terms[1:], place))

    def fill(self, value: Any, limit: int | None = None) -> "Stream":
        """After a hopping or calendar aggregate: a row for each empty window that follows a group's result.

        `value` is a constant, "forward" for the last result, "linear" to interpolate, or a dict of these by column.
        At most `limit` windows in a row are filled. "linear" fills only gaps that short, between two results.
        """
        return Stream(fill_after(self._plan, value, limit))

    def union(self, other: "Stream", *others: "Stream", diagonal: bool = False) -> "Stream":
        """The events of this stream, of `other` and of any `others`, which must all have the same columns.

        With `diagonal` the columns may differ, and one that a stream lacks is null in its events.
        """
        unite = functools.partial(binary.Union, diagonal=bool(diagonal))
        return Stream(functools.reduce(unite, map(plan_of, (other, *others)), self._plan))

    def join(self, other: "Stream", on: On = None, where: Expr | None = None, how: JoinKind = "inner") -> "Stream":
        """One event for each pair of events that overlap and have equal keys, which lasts as long as the overlap.

        Keys appear once, and other right columns whose names clash end in `_right`.

        Args:
            other: The right side: a stream or a `tp.table`.
            on: The keys. A null key matches nothing. Without keys, all events share one.
            where: A further condition on a pair's columns. It cannot read `_start` or `_end`.
            how: "semi" gives the parts of each left event that have a partner, and "anti" those that have none. "left"
                is "inner" plus "anti", "right" is its mirror image, and "full" has the unmatched parts of both sides.
        """
        require_choice("how", how, get_args(JoinKind))
        return Stream(binary.Join(self._plan, plan_of(other), *_keys(on), _optional_term(where), how))

    def band_join(
        self,
        other: "Stream",
        on: On = None,
        where: Expr | None = None,
        before: DurationLike = 0,
        after: DurationLike = 0,
        time: BandTime = "later",
        how: JoinKind = "inner",
    ) -> "Stream":
        """One point for each pair of events that have equal keys and start near each other. Ends are ignored.

        Args:
            other: The right side.
            on: The keys, as for `join`.
            where: A further condition on a pair's columns.
            before: How long before the left event the right one may start, that instant included.
            after: How long after the left event it may start, likewise.
            time: Whether a pair's point lies at the "later", the "left" or the "right" start.
            how: As for `join`, but an event has a partner or lacks one as a whole.
        """
        require_choice("how", how, get_args(JoinKind))
        require_choice("time", time, get_args(BandTime))
        back, ahead = Duration.of(before, "before"), Duration.of(after, "after")
        if back.amount + ahead.amount < 0:
            raise QueryError(f"A band from before={before!r} to after={after!r} is empty.")
        left, right = (nodes.ToPoints(plan_of(side), "start") for side in (self, other))
        return Stream(
            binary.BandJoin(left, right, *_keys(on), _optional_term(where), how, before=back, after=ahead, time=time)
        )

    def window_join(
        self, other: "Stream", on: On = None, before: DurationLike = 0, after: DurationLike = 0, closed: Closed = "both"
    ) -> JoinedWindows:
        """Gives each event a window of the right events that start near it. Follow it with `aggregate`.

        Args:
            other: The right side. Only its starts count.
            on: The keys, as for `join`.
            before: How long before the left event's start its window begins.
            after: How long after that start it ends.
            closed: Which ends of the window are in it. "left" leaves out the last instant, for a feature that must not
                see the moment of its label.
        """
        require_choice("closed", closed, get_args(Closed))
        back, ahead = Duration.of(before, "before"), Duration.of(after, "after")
        if back.amount + ahead.amount < (closed != "both"):
            raise QueryError(f"A window from before={before!r} to after={after!r} with closed={closed!r} is empty.")
        return JoinedWindows(figures.WindowJoin(self._plan, plan_of(other), *_keys(on), back, ahead, closed))

    def asof_join(
        self,
        other: "Stream",
        on: On = None,
        tolerance: DurationLike | None = None,
        direction: Direction = "backward",
        strict: bool = False,
        how: AsofKind = "left",
    ) -> "Stream":
        """Each event once, with its own lifetime, and the columns of the last right event that starts no later.

        Args:
            other: The right side. Only its starts count, and event order settles its ties.
            on: The keys, as for `join`. A null key matches nothing.
            tolerance: The most by which the two starts may differ.
            direction: "forward" takes the first right event that starts no earlier instead.
            strict: Leaves out the right events that have the same start.
            how: Without a partner, "left" gives nulls, and "inner" drops the event.
        """
        require_choice("direction", direction, get_args(Direction))
        require_choice("how", how, get_args(AsofKind))
        reach = None if tolerance is None else Duration.of(tolerance, "tolerance", least=0)
        join = binary.AsofJoin(self._plan, nodes.ToPoints(plan_of(other), "start"), *_keys(on), how=how)
        return Stream(attrs.evolve(join, tolerance=reach, direction=direction, strict=bool(strict)))

    def clip_by(self, other: "Stream", on: On = None) -> "Stream":
        """Ends each event, at the latest, at the first strictly later start in `other` that has the same keys.

        `on` gives the keys, as for `join`.
        """
        return Stream(binary.ClipBy(self._plan, nodes.ToPoints(plan_of(other), "start"), *_keys(on)))

    def group_by(self, *columns: Expr | str | Sequence[str], expire: DurationLike | None = None) -> Groups:
        """Splits the stream by the values of `columns`, for the window, scan, match or expressions that follow.

        With `expire`, a key starts afresh after a longer gap than that between its starts, so an idle key's state is
        freed.
        """
        gap = None if expire is None else Duration.of(expire, "expire", least=0)
        return Groups(self._plan, column_names(columns, "group_by"), gap)

    def explain(self, *, emit: Emit = "final", optimize: bool = True, repository: udm.Repository | None = None) -> str:
        """The plan that would run, output first, with each window's strategy and the reason for it.

        `emit` is as for `Engine.start`, and `optimize` and `repository` are as for `Engine`.
        """
        require_choice("emit", emit, get_args(Emit))
        plan = optimizer.prepare(optimizer.resolve(self._plan, repository), emit, optimize=optimize)
        return explain([("output", plan, emit)], optimize)

    def __repr__(self) -> str:
        return f"<Stream {' -> '.join(map(str, self._plan.walk()))}>"


def plan_of(stream: object) -> nodes.Node:
    if isinstance(stream, Stream):
        return stream._plan
    mends = {
        Groups: " Add .window(...).aggregate(...).",
        Windows: " Add .aggregate(...) or .apply(...).",
        JoinedWindows: " Add .aggregate(...).",
    }
    raise QueryError(f"Expected a stream, not {type(stream).__name__}.{mends.get(type(stream), '')}")


def _aggregates(aggs: Mapping[str, Expr], keys: tuple[str, ...]) -> tuple[tuple[str, Aggregate], ...]:
    if not aggs:
        raise QueryError("aggregate() needs at least one aggregate, such as n=agg.count().")
    aggregates = {}
    for name, given in aggs.items():
        if not (isinstance(given, Expr) and isinstance(term := as_term(given), Aggregated)):
            raise QueryError(
                f"{name}={given!r} is not an aggregate. Use agg.sum(...) or agg.call(...), "
                "and compute with the results afterwards, in with_columns."
            )
        aggregates[name] = term.aggregate
        if _new_name(name) in keys:
            raise QueryError(f"The aggregate {name!r} has the name of a key. Give it another.")
    return tuple(aggregates.items())


def _check_measures(pattern: Pattern, keys: tuple[str, ...]) -> None:
    for name, _ in pattern.measures:
        if _new_name(name) in keys:
            raise QueryError(f"The measure {name!r} has the name of a key. Give it another.")


def _keys(on: On) -> tuple[tuple[str, ...], tuple[str, ...]]:
    if isinstance(on, Mapping):
        return tuple(column_name(name, "on") for name in on), tuple(column_name(name, "on") for name in on.values())
    return column_names(on, "on"), column_names(on, "on")


def _optional_term(condition: Expr | None) -> Term | None:
    return None if condition is None else condition_term(condition)


def _computed(exprs: Mapping[str, Any]) -> dict[str, Term]:
    return {_new_name(name): as_column_or_value(value) for name, value in exprs.items()}


def _new_name(name: str) -> str:
    if name in RESERVED or name.startswith(HIDDEN):
        raise QueryError(
            f"The column name {name!r} is the engine's own. Choose another; "
            "shift_time and with_duration change lifetimes."
        )
    return name
