"""A feed whose types widen on the way gives the results of the same feed with its final types from the start."""

import random
from collections import Counter

import pytest

import temporal as tp
import udm
from temporal import agg, col
from tests.properties.harness import EXAMPLES, SEED


class Squares(udm.AlgebraicUDA):
    output = float

    def lift(self, value):
        return (1, value * value)

    def combine(self, left, right):
        return (left[0] + right[0], left[1] + right[1])

    def lower(self, partial):
        return partial[1] + partial[0]


class CompiledSquares(Squares):
    compiled = True


v, w = col("v"), col("w")
SLICED = {name: getattr(agg, name)("v") for name in ("sum", "mean", "min", "max", "count", "count_distinct", "median")}
SLICED |= {"texts": agg.count_distinct("w"), "least": agg.min("w"), "spread": agg.variance("v")}
ORDERED = {"first": agg.first("v"), "last": agg.last("w"), "best": agg.arg_max("w", "v")}
MODULES = {"plain": agg.call(Squares(), "v"), "compiled": agg.call(CompiledSquares(), "v")}
RISE = {"define": {"a": v > 0, "b": v > tp.ref("a", "v")}, "measures": {"top": agg.max("v")}, "contiguity": "skip"}


def windowed(stream, spec, aggregates):
    return stream.group_by("k").window(spec).aggregate(**aggregates)


QUERIES = {
    "rows": lambda a, b: a,
    "expressions": lambda a, b: a.where((v > 1) | w.str.starts_with("x")).select(
        x=v * 2 + 1, y=w.str.upper(), z=v // 2
    ),
    "hopping": lambda a, b: windowed(a, tp.Hopping(8, 4), SLICED),
    "ordered": lambda a, b: windowed(a, tp.Tumbling(8), ORDERED),
    "collect": lambda a, b: windowed(a, tp.Tumbling(8), {"all": agg.collect("v"), "sum": agg.sum("v")}),
    "modules": lambda a, b: windowed(a, tp.Tumbling(8), MODULES),
    "snapshot": lambda a, b: windowed(a.with_duration(5), tp.Snapshot(), SLICED),
    "session": lambda a, b: windowed(a, tp.Session(2), SLICED),
    "trailing": lambda a, b: windowed(a, tp.Trailing(5), SLICED),
    "row windows": lambda a, b: windowed(a, tp.Rows(3, 1), SLICED),
    "keys": lambda a, b: a.group_by("v", "w").window(tp.Tumbling(10)).aggregate(n=agg.count()),
    "windows of windows": lambda a, b: windowed(
        windowed(a, tp.Tumbling(3), SLICED).with_columns(v=col("sum").fill_null(0), w=col("least")),
        tp.Tumbling(12),
        SLICED,
    ),
    "edges": lambda a, b: windowed(a.to_edges(by="k"), tp.Snapshot(), {"sum": agg.sum("v")}),
    "top": lambda a, b: windowed(a, tp.Tumbling(8), {"sum": agg.sum("v")}).top(1, by="sum"),
    "distinct": lambda a, b: a.select("v", "w").distinct(on=["v", "w"], within=5),
    "merge": lambda a, b: a.select("v", "w").with_duration(4).merge_adjacent(),
    "fill": lambda a, b: windowed(a, tp.Tumbling(2), {"sum": agg.sum("v"), "max": agg.max("v")}).fill(0, limit=2),
    "fill forward": lambda a, b: windowed(a, tp.Tumbling(2), ORDERED).fill("forward", limit=2),
    "figures": lambda a, b: a.group_by("k").with_columns(
        before=w.lag(),
        after=v.lead(),
        smooth=v.ewm_mean(alpha=0.5),
        total=agg.sum("v").over(),
        latest=agg.last("w").over(),
        most=agg.max("v").over(6),
    ),
    "window join": lambda a, b: a.window_join(b, on="w", before=5).aggregate(sum=agg.sum("v"), median=agg.median("v")),
    "band join": lambda a, b: a.band_join(b, on="w", before=3, after=3),
    "prev": lambda a, b: a.match("a", define={"a": (v > tp.prev("v")) | (w == "x")}, contiguity="strict", within=3),
    "union": lambda a, b: windowed(a.union(b), tp.Tumbling(8), SLICED),
    "join": lambda a, b: a.with_duration(4).join(b.with_duration(4), on="v"),
    "left join": lambda a, b: a.with_duration(4).join(
        b.with_duration(4), on="k", how="left", where=v <= col("v_right")
    ),
    "as-of join": lambda a, b: a.asof_join(b, on="k", tolerance=6),
    "full join": lambda a, b: a.with_duration(4).join(b.with_duration(4), on="v", how="full"),
    "clip": lambda a, b: a.with_duration(9).clip_by(b, on="v"),
    "match": lambda a, b: a.group_by("k").match("a b", within=6, **RISE),
    "match in windows": lambda a, b: a.group_by("k").window(tp.Tumbling(10)).match("a b", **RISE),
}
TYPES = {"t": int, "k": float, "v": float, "w": str}


def rows_of(chance, count):
    """Each column is blank at first, and numbers are whole for a while after that."""
    stages = {name: sorted(chance.choices(range(-4, count), k=2)) for name in "kvw"}

    def number(name, row, most):
        blank, whole = stages[name]
        if row < blank or chance.random() < 0.1:
            return None
        return chance.randrange(most) + (0.5 if row >= whole and chance.random() < 0.4 else 0)

    for row in range(count):
        text = chance.choice(["x", "xy", "z", None]) if row >= stages["w"][0] else None
        yield {"t": row + chance.randrange(3), "k": number("k", row, 2), "v": number("v", row, 5), "w": text}


def items_of(chance, kind):
    recent = []
    for number, row in enumerate(rows_of(chance, 24)):
        if kind == "points":
            yield row
            continue
        recent.append(tp.Insert(row["t"], row["t"] + 1, row | {"id": number}))
        yield recent[-1]
        if chance.random() < 0.3:
            gone = recent.pop(chance.randrange(max(len(recent) - 3, 0), len(recent)))
            yield tp.Retract(gone.start, gone.end, gone.start, gone.payload)


def source(name, kind, schema):
    if kind == "points":
        return tp.points(name, time="t", lateness=4, schema=schema)
    id_column = "id" if kind == "ids" else None
    return tp.changes(name, id_column, "int", lateness=6, order_by="id", schema=schema and schema | {"id": int})


def canonical(rows):
    def value(each):
        return (
            tuple(map(value, each)) if isinstance(each, list) else round(each, 9) if isinstance(each, float) else each
        )

    return Counter(tuple(map(value, row.values())) for row in rows.to_pylist())


def outcome(query, kind, emit, optimize, pushes, schema):
    def started():
        engine = tp.Engine(optimize)
        stream = QUERIES[query](source("a", kind, schema), source("b", kind, schema))
        return engine, engine.start(stream, emit, current=True)

    (engine, running), parts = started(), []
    for name, items, then in pushes:
        if name in engine.stats()["sources"]:
            engine.push(name, items)
        if then == "read":
            parts.append(running.read())
        elif then == "restore" and schema is None:
            snapshot, (engine, running) = engine.snapshot(), started()
            engine.restore(snapshot)
    current = canonical(running.current())
    engine.finish()
    return current, canonical(tp.history([*parts, running.read()]))


@pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")
@pytest.mark.parametrize("emit", ["final", "speculative", "eager"])
@pytest.mark.parametrize("query", QUERIES)
def test_widening_gives_the_result_of_the_final_types(query, emit):
    for example in range(round(6 * EXAMPLES)):
        chance = random.Random(f"{SEED} {query} {emit} {example}")
        kind, optimize = ("points", "changes", "ids")[example % 3], chance.random() < 0.7
        feeds, pushes = {name: list(items_of(chance, kind)) for name in "ab"}, []
        while waiting := [name for name in feeds if feeds[name]]:
            name, size = chance.choice(waiting), chance.randint(1, 3)
            pushes.append((name, feeds[name][:size], chance.choice(["read", "read", "read", "restore", None, None])))
            del feeds[name][:size]
        found, expected = (outcome(query, kind, emit, optimize, pushes, schema) for schema in (None, TYPES))
        assert found == expected, f"example {example}"
