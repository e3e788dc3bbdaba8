"""Continuous queries in micro-batches, held to `evaluate` and to one engine."""

from collections import Counter

import pyarrow as pa
import pyarrow.compute as pc
import pytest

import temporal as tp
from temporal.hosting import declarations
from tests.adapters.micro_batches import Host, cti, log_small_states, with_kinds
from tests.adapters.queries import OPERATORS, POINTS, QUERIES, TWO_INPUTS, counted, multiset, several_inputs

pytestmark = pytest.mark.filterwarnings("ignore:A tie between events", "ignore:Source .* rejected")

MODES = ("final", "speculative", "eager")
EVERY_QUERY = {name: query for name, (query, _) in QUERIES.items()} | TWO_INPUTS | OPERATORS


def assert_valid(output, emit):
    """Each micro-batch keeps the CTIs of those before it, and retracts only what they gave."""
    promised, live = float("-inf"), Counter()
    for changes in output:
        before, ctis = live.copy(), []
        for row in changes.to_pylist():
            kind, start, end, new_end = (row.pop(name) for name in ("_kind", "_start", "_end", "_new_end"))
            if kind == "cti":
                ctis.append(float("inf") if start is None else start)
            elif kind == "insert":
                assert start >= promised
                live[start, end, repr(row)] += 1
            else:
                assert emit != "final"
                assert min(time for time in (end, new_end) if time is not None) >= promised
                assert before[start, end, repr(row)] > 0
                live.update({(start, end, repr(row)): -1, (start, new_end, repr(row)): 1})
        assert len(ctis) <= 1
        assert all(time > promised for time in ctis)
        promised = max([promised, *ctis])
    assert promised == float("inf")


def history_of(output):
    return multiset(tp.history(output))


@pytest.mark.parametrize("emit", MODES)
@pytest.mark.parametrize("name", EVERY_QUERY)
def test_micro_batches_give_what_one_engine_gives_as_soon_as_it_does(name, emit, monkeypatch):
    log_small_states(monkeypatch, entries=2)
    query, sources = EVERY_QUERY[name], declarations(EVERY_QUERY[name])
    data = {source: table.slice(0, 90) for source, table in several_inputs().items() if source in sources}
    data |= {
        name: rows.take(pc.sort_indices(pc.add(rows["t"], rows["v"])))
        for name, rows in data.items()
        if "t" in rows.column_names
    }
    tables = {source: data[source] for source in data if sources[source].kind == "table"}
    feeds = {source: with_kinds(data[source]) for source in data.keys() - tables.keys()}
    host, engine = (
        Host(query, tables | {source: feed.schema for source, feed in feeds.items()}, emit, cache_bytes=0),
        tp.Engine(),
    )
    reference, seen = engine.start(query, emit), []
    for source, table in (tables | {source: data[source].slice(0, 0) for source in feeds}).items():
        engine.push(source, table)

    # Rows arrive up to 8 ticks behind, and the source "o" is silent at first.
    arrival = pc.add(pc.field("t"), pc.field("v"))
    for since, until in [(-99, 5), (5, 30), (30, 55)]:
        news = {}
        for source in sorted(feeds.keys() - ({"o"} if since < 0 else set())):
            earliest = -99 if source == "o" and since == 5 else since
            fresh = feeds[source].filter((arrival >= earliest) & (arrival < until))
            news[source] = pa.concat_tables([cti(fresh.schema, t=until - 8), fresh])
            engine.push(source, fresh.drop_columns("_kind"))
            engine.advance(source, until - 8)
        host.run(news)
        seen.append(reference.read().table)
        assert history_of(host.output) == history_of(seen)
    host.run(
        {source: pa.concat_tables([cti(each.schema), each.filter(arrival >= 55)]) for source, each in feeds.items()}
    )

    assert history_of(host.output[::-1]) == multiset(tp.evaluate(query, data)) != Counter()
    assert_valid(host.output, emit)
    assert not host.counts


def test_late_rows_follow_the_policy_and_are_counted():
    query, rejected = counted(tp.points("s", time="t", lateness=5).group_by("k")), []
    schema = pa.schema({"t": pa.int64(), "k": pa.string(), "_kind": pa.string()})
    host = Host(query, schema, on_reject=rejected.append)
    # Within a micro-batch nothing is late, whatever its order.
    host.run(pa.Table.from_pylist([{"t": 30, "k": "a"}, {"t": 1, "k": "b"}], schema))
    host.run(pa.Table.from_pylist([{"t": 24, "k": "a"}, {"t": 25, "k": "b"}, {"t": None, "k": "b"}], schema))
    host.run(cti(schema))
    assert host.counts == {"late": 1, "invalid": 1}
    assert sorted((each.reason, each.rows["k"].to_pylist()) for each in rejected) == [
        ("invalid", ["b"]),
        ("late", ["a"]),
    ]
    assert sorted(tuple(row.values()) for row in tp.history(host.output).to_pylist()) == [
        (0, 10, "b", 1),
        (20, 30, "b", 1),
        (30, 40, "a", 1),
    ]


def test_a_bucket_without_new_rows_still_advances():
    query = counted(tp.points("s", time="t", lateness=0).group_by("k"))
    first = pa.table({"t": [1] * 20, "k": range(20)})
    host = Host(query, first.schema, buckets=8)
    host.run(first)
    assert len(tp.history(host.run(pa.table({"t": [10], "k": [0]})))) == 20


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"query": counted(POINTS, 5)}, r"spec was hopping\(hop=10, size=10\) and is now hopping\(hop=5"),
        ({"emit": "eager"}, "output mode"),
        ({"buckets": 3}, "buckets"),
    ],
)
def test_the_state_of_another_query_is_refused(change, words):
    data = pa.table({"t": [1]})
    before = Host(counted(POINTS), data.schema)
    before.run(data)
    after = Host(**{"query": counted(POINTS)} | change, inputs=data.schema, states=before.states)
    with pytest.raises(tp.SnapshotError, match=words):
        after.run(data)


@pytest.mark.parametrize("strays", [1, 20])
def test_stray_times_in_a_micro_batch_make_no_row_late(strays):
    def rows(times):
        return pa.table({"t": pa.array(times, pa.int64())})

    host = Host(tp.points("s", time="t", lateness=2), rows([]).schema, buckets=3)
    with pytest.warns(tp.TemporalWarning, match="far ahead"):
        host.run(rows([10**12] * strays + list(range(50))))
    assert host.run(rows(range(50, 60))).filter(pc.field("_kind") == "cti")["_start"].to_pylist() == [57]
    with pytest.warns(tp.TemporalWarning, match="far ahead"):
        assert "cti" not in host.run(rows(range(10**9, 10**9 + 6)))["_kind"].to_pylist()
    assert host.run(rows(range(10**9 + 6, 10**9 + 12))).filter(pc.field("_kind") == "cti").num_rows == 1
    assert not host.counts["late"]


def test_days_on_a_host_are_those_of_the_source_or_else_utc():
    rows = pa.table(
        {
            "t": pa.array([1_612_912_200], pa.timestamp("s", "America/Los_Angeles")).cast(
                pa.timestamp("us", "America/Los_Angeles")
            )
        }
    )
    for zone, start in ((None, 1_612_828_800), ("Asia/Tokyo", 1_612_882_800)):
        days = tp.points("s", time="t", timezone=zone).window(tp.Tumbling("1d")).aggregate(n=tp.agg.count())
        assert tp.history(Host(days, rows.schema, "eager").run(rows))["_start"][0].as_py().timestamp() == start
