"""The fluent API, which only strings the operators together."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from types import SimpleNamespace

from tests.oracle import figures, filling, sequences, spans, two_streams
from tests.oracle.events import RefusedError
from tests.oracle.matching import Matcher, Matching, WindowedMatching
from tests.oracle.modules import Aggregation, Application, instantiate
from tests.oracle.user_windows import as_window_type
from tests.oracle.windowing import Windowing
from tests.oracle.windows import WindowType


def _method(operator):
    return lambda self, *arguments, **options: self.then(operator, *arguments, **options)


def _step(operator):
    def method(self, *arguments, **options):
        grouped = self if isinstance(self, Grouped) else self.group_by()
        return grouped.stream.then(figures.with_figures, operator, grouped.keys, grouped.expire, *arguments, **options)

    return method


@dataclass(frozen=True)
class Stream:
    sources: dict
    # From {source name: Ingress} to a History.
    compute: Callable
    # Set if the last operator is a window.
    windowing: Windowing | None = None

    def then(self, operator, /, *arguments, **options):
        """Appends `operator(history, ...)`. An argument that is a stream arrives as its history."""
        sources = dict(self.sources)
        for argument in arguments:
            sources |= argument.sources if isinstance(argument, Stream) else {}

        def compute(ingresses):
            given = [each.compute(ingresses) if isinstance(each, Stream) else each for each in arguments]
            history = operator(self.compute(ingresses), *given, **options)
            return replace(history, keeps_state=history.keeps_state or history.has_open_event())

        return Stream(sources, compute)

    where = _step(spans.where)
    select = _step(spans.select)
    with_columns = _step(spans.with_columns)
    rename = _method(spans.rename)
    drop = _method(spans.drop)
    explode = _method(spans.explode)
    unnest = _method(spans.unnest)
    shift_time = _method(spans.shift_time)
    with_duration = _method(spans.with_duration)
    to_points = _method(spans.to_points)
    to_edges = _method(spans.to_edges)
    union = _method(two_streams.union)
    join = _method(two_streams.join)
    band_join = _method(two_streams.band_join)
    asof_join = _method(two_streams.asof_join)
    clip_by = _method(two_streams.clip_by)
    distinct = _method(sequences.distinct)
    merge_adjacent = _method(sequences.merge_adjacent)
    sustained = _method(sequences.sustained)
    top = _method(sequences.top)

    def fill(self, value, limit=None):
        if self.windowing is None or not self.windowing.can_be_filled():
            raise RefusedError("only a hopping aggregate can be filled")
        return self.then(filling.fill, self.windowing, value, limit)

    def window_join(self, other, **options):
        return SimpleNamespace(aggregate=lambda **given: self.then(figures.window_join, other, given, **options))

    def group_by(self, *keys, expire=None):
        return Grouped(self, keys, expire)

    def window(self, spec, **options):
        return self.group_by().window(spec, **options)

    def scan(self, module, **options):
        return self.group_by().scan(module, **options)

    def match(self, pattern, **options):
        return self.group_by().match(pattern, **options)


@dataclass(frozen=True)
class Grouped:
    stream: Stream
    keys: tuple
    expire: int | None

    where = _step(spans.where)
    select = _step(spans.select)
    with_columns = _step(spans.with_columns)

    def window(self, spec, members=None, clip="full", timestamps=None, order_by=None, **parameters):
        if not isinstance(spec, WindowType):
            spec = as_window_type(instantiate(spec, parameters))
        return Windowed(self, spec, {"members": members, "clip": clip, "timestamps": timestamps, "order_by": order_by})

    def scan(self, module, order_by=None, **parameters):
        module = instantiate(module, parameters)
        fold = sequences.timed_scan if module.time_sensitive else sequences.scan
        return self.stream.then(fold, module, self.keys, self.expire, order_by)

    def match(self, pattern, order_by=None, **options):
        return self.stream.then(Matching(Matcher(pattern, **options), self.keys, self.expire, order_by).over)


@dataclass(frozen=True)
class Windowed:
    grouped: Grouped
    spec: object
    options: dict

    def aggregate(self, **aggregates):
        return self._compute(Aggregation(aggregates))

    def apply(self, module, **parameters):
        return self._compute(Application(module, parameters))

    def match(self, pattern, order_by=None, **options):
        assert self.options["timestamps"] is None, "the oracle takes `timestamps` on `match`, not on its window"
        grouped, members, order_by = self.grouped, self.options["members"], order_by or self.options["order_by"]
        body = Matcher(pattern, **options)
        matching = WindowedMatching(self.spec, body, grouped.keys, grouped.expire, members, order_by=order_by)
        return grouped.stream.then(matching.over)

    def _compute(self, body):
        windowing = Windowing(self.spec, body, self.grouped.keys, self.grouped.expire, **self.options)
        return replace(self.grouped.stream.then(windowing.over), windowing=windowing)
