"""Engines whose state no one query over a tidy feed leaves: after edits, late starts, pauses and odd input.

An entry must stay as it is once its file is released.
"""

import datetime
from collections.abc import Callable
from typing import NamedTuple

import pyarrow as pa

import temporal as tp
from temporal import agg, col
from temporal.hosting import DurableEngine, declarations
from tests.properties import modules
from tests.stored.queries import BY_KEY, HALF, POINTS, SPANS, SUMS, counted, feed

QUARTER = HALF // 2
SLOW = tp.changes("c", lateness=40)
TENS = tp.Tumbling(10)


class Situation(NamedTuple):
    queries: dict[str, tp.Stream]
    lead_up: Callable
    """Takes an engine, and a function that starts the queries with the given names on it, or else all."""
    emit: str = "eager"
    rest: dict[str, object] | None = None
    """The input after the snapshot, if that is not the second half of each feed."""
    engine: type[tp.Engine] = tp.Engine

    def reached(self, pausing=False):
        """An engine in this situation, and its queries. `pausing` pauses one that is named "paused"."""
        engine, running = self.engine(), []

        def start(*names):
            for name in names or self.queries:
                running.append(engine.start(self.queries[name], self.emit, name=name))
                if pausing and name == "paused":
                    engine.pause(running[-1])

        self.lead_up(engine, start)
        return engine, running

    def restored(self, snapshot):
        engine = self.engine()
        running = [engine.start(stream, self.emit, name=name) for name, stream in self.queries.items()]
        engine.restore(snapshot)
        return engine, running

    def carry_on(self, engine):
        for source, rows in (self.rest or _rows(self.queries.values(), slice(HALF, None))).items():
            engine.push(source, rows)
        engine.finish()


def _rows(streams, part):
    names = sorted(declarations(*streams))
    return {name: feed(name)[part] for name in names if name != "names" or not part.start}


def _push(engine, streams, part):
    for source, rows in _rows(streams, part).items():
        engine.push(source, rows)


def edited(old, new, emit="eager", added=None, **options):
    """The query is edited after a quarter of the feed, and stored a few rows later."""
    queries = {"q": new} | ({"added": added} if added else {})

    def lead_up(engine, start):
        before = tp.Engine()
        before.start(old, emit, name="q")
        _push(before, [old], slice(HALF - 6))
        start()
        engine.restore(before.snapshot(), evolve=True, **options)
        _push(engine, [new], slice(HALF - 6, HALF))

    return Situation(queries, lead_up, emit)


def after_pushes(query, *pushes, rest, emit="eager"):
    def lead_up(engine, start):
        start()
        for rows in pushes:
            engine.push("s", rows)

    return Situation({"q": query}, lead_up, emit, {"s": rest})


def started_late(first, late):
    def lead_up(engine, start):
        start("first")
        _push(engine, [first], slice(QUARTER))
        start("late")
        _push(engine, [first], slice(QUARTER, HALF))

    return Situation({"first": first, "late": late}, lead_up)


def in_a_service(**queries):
    def lead_up(engine, start):
        start()
        _push(engine, queries.values(), slice(HALF))

    return Situation(queries, lead_up, "final", engine=DurableEngine)


def _days(*days):
    return [{"t": datetime.date(2024, 1, day)} for day in days]


_EDGES = tp.edges("s", time="t", by="k", lateness=6)
_SMALL = tp.call(modules.is_small, "v")
_TOTALS = BY_KEY.window(TENS).aggregate(n=agg.count(), total=agg.sum("v"))
_NAMED = counted(SLOW.join(tp.table("names"), on="k").group_by("name"), TENS)
SITUATIONS = {
    "edited-steps": edited(
        *(counted(SLOW.where(each).group_by("k"), TENS) for each in (_SMALL, _SMALL | (col("v") > 7)))
    ),
    "edited-table": edited(_NAMED, _NAMED, tables={"names": pa.table({"k": ["a", "c"], "name": ["Al", "Cy"]})}),
    "edited-output": edited(counted(SPANS, tp.Snapshot()), counted(SPANS, tp.Snapshot()).select(m=col("n") * 2)),
    "edited-final-output": edited(SLOW.to_edges("k"), SLOW.to_edges("k").where(col("v") > 2), "final"),
    "added-aggregate": edited(counted(BY_KEY, TENS), _TOTALS),
    "added-filter-on-keys": edited(_TOTALS, _TOTALS.where(col("k") != "a")),
    "added-query": edited(_TOTALS, _TOTALS, "final", added=_TOTALS.window(tp.Tumbling(20)).aggregate(n=agg.sum("n"))),
    "late-edges": started_late(_EDGES, _EDGES.group_by("k").window(tp.Hopping(10, 5)).aggregate(**SUMS)),
    "late-changes": started_late(counted(SLOW, TENS), counted(SLOW, tp.Tumbling(4))),
    "paused": in_a_service(q=counted(POINTS, TENS), paused=counted(POINTS, tp.Session(2))),
    "failed-rows": in_a_service(q=counted(POINTS.where(col("k").str.replace("a", "1").cast(int) > 0), TENS)),
    "untidy-rows": after_pushes(
        counted(tp.intervals("s", start="t", end="u", lateness=2, max_jump=50, late="adjust"), TENS),
        [{"t": 20, "u": 22}, {"t": 3, "u": 4}, {"t": 3, "u": 25}, {"t": None, "u": 1}],
        [{"t": 21, "u": 23, "new": 1}, {"t": 900, "u": 901}],
        rest=[{"t": 900 + n, "u": 920} for n in range(12)],
    ),
    "bare-dates": after_pushes(counted(tp.points("s", time="t"), tp.Tumbling("1w")), _days(1, 9), rest=_days(2, 17)),
    "times-as-digits": after_pushes(
        counted(tp.points("s", time=["t", "digits"]), tp.Tumbling("1h")),
        [row | {"digits": 91500} for row in _days(1)],
        rest=[row | {"digits": 101500} for row in _days(1, 2)],
    ),
    "widened-changes": after_pushes(
        tp.changes("s").window(TENS).aggregate(total=agg.sum("v")),
        [tp.Insert(1, 15, {"v": 2}), tp.Insert(2, 4, {"v": 3})],
        [tp.Insert(3, 12, {"v": 0.5})],
        rest=[tp.Retract(1, 15, 8, {"v": 2})],
    ),
}
