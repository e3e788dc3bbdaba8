"""Windows over shared slices: alone against the oracle, and in crowds that come and go against the indexed strategy."""

import random

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
from tests.properties.harness import assert_matches_oracle
from tests.properties.scenarios import build

pytestmark = pytest.mark.filterwarnings("ignore:A tie between events")

WINDOWS = [
    "tp.Tumbling(4, offset=1)",
    "tp.Hopping(7, 3)",
    "tp.Hopping(2, 5)",
    "tp.Session(3)",
    "tp.Trailing(5)",
    "tp.Count(3)",
    "tp.Rows(3, 2)",
    "tp.Rows(2, 3)",
    "tp.Rows(4, 1, partial=True)",
    "tp.LastRows(3, 4)",
    'tp.Delimited(col("v") > 2)',
]
COMMUTING = 'n=agg.count(), s=agg.sum("v"), hi=agg.max("x"), f=agg.first("v"), m=agg.median("v")'
IN_ORDER = 'r=agg.call(Concatenation, "v"), n=agg.count()'


@pytest.mark.parametrize("aggregates", [COMMUTING, IN_ORDER], ids=["commuting", "in order"])
@pytest.mark.parametrize("timestamps", ["window", "end"])
@pytest.mark.parametrize("window", WINDOWS)
def test_one_window(window, timestamps, aggregates):
    query = f'a.group_by("k").window({window}, timestamps={timestamps!r}).aggregate({aggregates})'
    assert "slices at" in build(query, tp, a=tp.points("a", time="t")).explain()
    assert_matches_oracle(query, 8, ("points",), emit="final", optimize=True)


@pytest.mark.parametrize("window", [each for each in WINDOWS if "Session" not in each])
def test_intervals_that_count_by_their_starts(window):
    members = "" if "Rows" in window or "Count" in window else ', members="start"'
    query = f"a.window({window}{members}).aggregate({COMMUTING})"
    assert_matches_oracle(query, 6, ("intervals",), emit="final", optimize=True)


def random_window(rng):
    size, hop = rng.choice([1, 3, 10, 64, 500]), rng.choice([1, 2, 7, 50])
    by_time = [
        f"tp.Tumbling({size}, offset={hop})",
        f"tp.Hopping({size}, {hop})",
        f"tp.Session({rng.choice([1, 4, 40])})",
    ]
    return rng.choice([*by_time, *by_time, f"tp.Trailing({size})", f"tp.Count({hop})"])


def random_feed(rng, lateness):
    """Batches of all sizes, with bursts, pauses and disorder."""
    numbers, now = np.random.default_rng(rng.randrange(2**32)), rng.choice([-900, 10**15])
    for _ in range(14):
        count, span = rng.choice([1, 5, 300, 1500]), rng.choice([1, 30, 200])
        times = np.sort(numbers.integers(now, now + span, count)) - numbers.integers(0, lateness + 1, count)
        now += span + rng.choice([0, 0, 0, 5, 700])
        yield pa.table({"t": times, "k": numbers.integers(0, 3, count), "v": numbers.integers(-9, 9, count)})


@pytest.mark.parametrize("seed", range(16))
def test_queries_that_come_and_go_give_what_each_would_alone(seed):
    rng, lateness = random.Random(seed), 20
    aggregates = 'n=agg.count(), s=agg.sum("v"), m=agg.median("v")' if seed % 4 else 'r=agg.call(CompiledHash, "v")'
    source = tp.points("a", time="t", lateness=lateness, schema={"t": int, "k": int, "v": int})
    engine, running, runs, feed = tp.Engine(), {}, {}, []

    def start(name):
        running[name] = engine.start(runs[name]["stream"], name=name)

    def add(name):
        window = random_window(rng)
        stream = build(f'a.group_by("k").window({window}).aggregate({aggregates})', tp, a=source)
        missed = max((max(batch["t"].to_pylist()) for batch in feed), default=-(2**62))
        gap = int(window[11:-1]) if "Session" in window else 0
        extends = any(run["window"] == window for run in runs.values())
        runs[name] = {"stream": stream, "window": window, "output": [], "whole_from": missed + gap + 1}
        runs[name]["may_extend"] = extends and not engine.stats()["sources"].get("a", {}).get("events_in")
        start(name)

    def read():
        for name, query in running.items():
            runs[name]["output"].append(query.read())

    for number in range(3):
        add(f"early {number}")
    for number, batch in enumerate(random_feed(rng, lateness)):
        feed.append(batch)
        engine.push("a", batch)
        read()
        action = rng.choice(["nothing", "start", "start", "stop", "restore", "restore with changes"])
        if action in ("stop", "restore with changes") and len(running) > 1:
            name = rng.choice(list(running))
            runs[name]["stopped"], leaving = True, running.pop(name)
            if action == "stop":
                leaving.stop()
        if action.startswith("restore"):
            snapshot, engine = engine.snapshot(), tp.Engine()
            for name in running:
                start(name)
        if action in ("start", "restore with changes"):
            add(f"late {number}")
        if action.startswith("restore"):
            engine.restore(snapshot)
    assert sum(each["operator"].startswith("slices at edges") for each in engine.stats()["operators"]) <= 1
    engine.finish()
    read()
    assert not any(each["state_rows"] for each in engine.stats()["operators"])

    def rows(table):
        return sorted(zip(*table.to_pydict().values(), strict=True))

    for name, run in runs.items():
        answer, found = rows(tp.evaluate(run["stream"], feed, optimize=False)), rows(tp.history(run["output"]))
        whole = [row for row in answer if row[0] >= run["whole_from"]]
        if run["may_extend"]:  # added at a restore, it also has the windows that an equal query had open
            assert set(found) <= set(answer), name
            found = [row for row in found if row[0] >= run["whole_from"]]
        if run.get("stopped"):
            ctis = [each.time for changes in run["output"] for each in changes if isinstance(each, tp.Cti)]
            assert {row for row in whole if row[0] < max(ctis, default=-(2**62))} <= set(found) <= set(whole), name
        else:
            assert found == whole, name
