"""Errors that point from what users of Polars, pandas and Spark write first to how it is spelt here."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from temporal.model.errors import QueryError, suggest, unknown_name

_WINDOW_FIRST = (
    "A stream never ends, so say over what time: .window(tp.Tumbling('1h')).aggregate(n=agg.count()). "
    "For a running figure in each row, write .with_columns(total=agg.sum('v').over())."
)
_AGGREGATES = "count len size sum mean avg min max median std var first last n_unique nunique quantile"
_OF_GROUPS = {
    f"aggregate agg {_AGGREGATES}": _WINDOW_FIRST,
    "apply map_groups transform": "Put .window(...) before .apply(...), or use .scan(...) to go event by event.",
    "filter": "Write .where(condition).",
    "with_column withColumn assign": "Write .with_columns(name=expression).",
    "rolling": "Write .with_columns(x=agg.mean('v').over('1h')), or .window(tp.Trailing('1h')).aggregate(...).",
    "resample group_by_dynamic": "Write .window(tp.Tumbling('1h')).aggregate(...).",
    "head top_k nlargest": "Write stream.top(k, by=..., per=...) after a window.",
}
_SPELLINGS = {
    "Groups": _OF_GROUPS
    | {
        "top": "Write stream.top(k, by=..., per=keys), without group_by.",
        "join asof_join window_join band_join": "Join the stream itself, and give the keys as on=.",
    },
    "Stream": _OF_GROUPS
    | {
        "groupby groupBy key_by": "Write .group_by(...).",
        "join_asof merge_asof": "Write .asof_join(other, on=keys).",
        "merge": "Write .join(other, on=keys), or .union(other).",
        "unique drop_duplicates dropDuplicates": "Write .distinct(), or .distinct(on=..., within=...).",
        "concat vstack": "Write .union(other).",
        "sort sort_values orderBy": "Events are in order of time. order_by= on the source settles ties.",
        "collect to_pandas to_polars to_arrow show": "A stream holds no data. Run it with tp.evaluate(stream, data).",
    },
    "Windows": {
        f"agg {_AGGREGATES}": "Write .aggregate(name=agg.sum('v'), ...).",
        "group_by groupby": "Put .group_by(...) before .window(...).",
        "fill where select with_columns top": "Put .aggregate(...) or .apply(...) first.",
    },
    "JoinedWindows": {f"agg {_AGGREGATES}": "Write .aggregate(name=agg.sum('v'), ...)."},
    "Expr": {
        _AGGREGATES: "Aggregates are functions, such as agg.sum('v'). Add .over() for a figure in each row.",
        "alias": "A keyword gives the name, as in with_columns(name=expression).",
        "shift": "Write .lag(n) or .lead(n).",
        "diff": "Write col('v') - col('v').lag().",
        "pct_change": "Write col('v') / col('v').lag() - 1.",
        "cum_sum cumsum cum_max cummax cum_min cummin cum_count": "Write agg.sum('v').over(), or the like.",
        "rolling rolling_mean rolling_sum rolling_min rolling_max rolling_std rolling_mean_by": (
            "Write agg.mean('v').over('1h') or .over(tp.Rows(20)), or the like."
        ),
        "forward_fill ffill": "Write agg.last('v').over().",
        "filter": "Write agg.sum('v').where(condition) for an aggregate, and stream.where(condition) for events.",
        "fillna": "Write .fill_null(value).",
        "astype": "Write .cast(type).",
    },
    "source": {
        "id key primary_key": "For rows that replace or cancel one another by id, write tp.upserts(name, time=, id=).",
        "by": "For rows that hold until the next of their key, write tp.edges(name, time=, by=). Or use group_by.",
        "delete": "tp.upserts(...) cancels a row by its id, and tp.edges(...) ends the last of a key.",
        "start end": "For rows that last, write tp.intervals(name, start=, end=).",
        "time": "tp.points takes time=, tp.intervals takes start= and end=, and changes carry their own times.",
        "watermark delay allowed_lateness": "Write lateness=.",
    },
    "agg": {
        "avg average": "Write agg.mean(...).",
        "std": "Write agg.stddev(...).",
        "var": "Write agg.variance(...).",
        "len size": "Write agg.count().",
        "n_unique nunique": "Write agg.count_distinct(...).",
        "percentile": "Write agg.quantile(x, q), with q from 0 to 1.",
        "count_if sum_if": "Write agg.count().where(condition), or the like.",
        "ohlc vwap": "The library's aggregates go by name, as in agg.call('ohlc', 'price').",
    },
}


class UnknownMethodError(QueryError, AttributeError):
    """An `AttributeError` too, so that `hasattr` and the protocols that probe for methods work."""


def unknown_method(owner: str, name: str, known: Iterable[str]) -> UnknownMethodError:
    public = [each for each in known if not each.startswith("_")]
    return UnknownMethodError(f"{owner} has no {name!r}.{_spelling(owner, name) or suggest(name, public)}")


def unknown_option(source: str, name: str, known: Iterable[str]) -> QueryError:
    mend = _spelling("source", name)
    return QueryError(f"tp.{source} takes no {name}=.{mend}") if mend else unknown_name("source option", name, known)


def _spelling(owner: str, name: str) -> str:
    return next((f" {mend}" for names, mend in _SPELLINGS.get(owner, {}).items() if name in names.split()), "")


class PointsToSpellings:
    """A base for the classes that queries are written with."""

    if not TYPE_CHECKING:  # a type checker would take every name for a method

        def __getattr__(self, name):
            owner = next((each.__name__ for each in type(self).__mro__ if each.__name__ in _SPELLINGS), None)
            raise unknown_method(owner or type(self).__name__, name, dir(type(self)))
