"""The hosting interface, under a host so simple that any fault is the interface's own."""

import random

import cloudpickle
import pyarrow as pa
import pytest

import temporal as tp
import udm
from temporal import agg, col, hosting
from temporal.hosting import packing, running, shuffle, stages
from temporal.model.batch import Batch
from tests.adapters.queries import POINTS, QUERIES, SPANS, TWO_INPUTS, counted, multiset, rows, several_inputs

pytestmark = pytest.mark.filterwarnings("ignore:A tie between events")


def hosted(stage, data):
    if stage.source:
        narrow = (data[stage.source.name] if isinstance(data, dict) else data).select(stage.source.columns)
        partitions = [narrow.slice(0, 0), narrow.slice(0, 30), narrow.slice(30)]
        if stage.source.together_by:
            partitions = [narrow.sort_by([(name, "ascending") for name in stage.source.sorted_by])]
    else:
        sent = pa.concat_tables(hosted(each, data) for each in stage.inputs)
        sent = sent.sort_by([("bucket", "ascending"), ("sequence", "ascending")])
        first = pa.compute.field("bucket") == 0
        partitions = [sent.filter(first), sent.filter(~first)]
    shipped = cloudpickle.loads(cloudpickle.dumps(stage))
    batches = [
        batch
        for n, each in enumerate(partitions)
        for batch in hosting.run_stage(shipped, each.to_batches(50), partition=n)
    ]
    return pa.Table.from_batches(batches, stage.schema)


def all_stages(stage):
    return [*(each for upstream in stage.inputs for each in all_stages(upstream)), stage]


@pytest.mark.parametrize("partitions", [1, 5])
@pytest.mark.parametrize("name", QUERIES)
def test_stages_give_the_result_of_one_engine(name, partitions):
    (query, stage_count), data = QUERIES[name], rows()
    last = hosting.cut(query, data.schema, partitions)
    assert multiset(hosted(last, data)) == multiset(tp.evaluate(query, data))
    assert len(all_stages(last)) == stage_count


@pytest.mark.parametrize("name", TWO_INPUTS)
def test_stages_take_several_inputs(name):
    query, data = TWO_INPUTS[name], several_inputs()
    last = hosting.cut(query, {source: table.schema for source, table in data.items()}, 3)
    assert multiset(hosted(last, data)) == multiset(tp.evaluate(query, data))


def test_only_the_columns_that_are_read_travel():
    query = SPANS.where(col("v") > 1).group_by("k").window(tp.Tumbling(5)).aggregate(s=agg.sum("f"))
    first, _ = all_stages(hosting.cut(query, rows().schema, 1))
    assert first.source.columns == ("t", "u", "k", "f", "v")
    packed = hosted(first, rows())["events"].drop_null()[0].as_py()
    assert list(packing.unpacked(packed).payload) == ["k", "f"]


def test_keys_are_spread_over_the_buckets():
    data = rows()
    first, _ = all_stages(hosting.cut(counted(POINTS.group_by("seq")), data.schema, 4))
    sent = hosted(first, data).filter(pa.compute.field("events").is_valid())
    assert set(sent["bucket"].to_pylist()) == {0, 1, 2, 3}


def test_an_ungrouped_window_is_split_by_time_or_else_said_to_be_in_one_partition():
    split = hosting.describe(hosting.cut(counted(SPANS), rows().schema, 4))
    assert "by time range (4 stripes)" in split
    assert "ONE" not in split
    whole = hosting.cut(POINTS.window(tp.Session(3)).aggregate(n=agg.count()), rows().schema, 4)
    assert whole.partitions == 1
    assert "in ONE partition, because this has no keys to split by" in hosting.describe(whole)


@pytest.mark.parametrize("aggregate", [agg.count(), agg.call("approx_count_distinct", "seq")], ids=str)
def test_slices_are_combined_before_the_shuffle(aggregate):
    data, query = rows(3000), POINTS.group_by("k").window(tp.Tumbling(40)).aggregate(n=aggregate)
    first, _ = all_stages(hosting.cut(query, data.schema, 2))
    sent = hosted(first, data)["events"].drop_null().to_pylist()
    assert 0 < sum(len(packing.unpacked(each)) for each in sent) <= 2 * 6 * 3  # partitions, keys and windows


@pytest.mark.parametrize("seed", range(40))
def test_hopping_windows_that_are_split_by_time_give_the_result_of_one_engine(seed):
    draw, data = random.Random(seed), rows(seed=seed)
    spec = tp.Hopping(draw.randint(1, 6), draw.randint(1, 4), draw.randint(0, 3))
    groups = draw.choice([POINTS, SPANS]).group_by(*draw.sample(["k"], draw.randrange(2)))
    mergeable = {"n": agg.count(), "s": agg.sum("v"), "mean": agg.mean("v"), "least": agg.min("f")}
    window = groups.window(spec, members=draw.choice(["overlap", "start"]))
    query = window.aggregate(**draw.choice([mergeable, {"m": agg.median("v")}]))
    last = hosting.cut(query, data.schema, 3, split_keys=3)
    assert multiset(hosted(last, data)) == multiset(tp.evaluate(query, data))


@pytest.mark.parametrize(("spread", "copies"), [(stages.Spread.ANYWHERE, 1), (stages.Spread.EVERYWHERE, 3)])
def test_events_without_keys_go_to_one_bucket_or_to_all(spread, copies):
    events = Batch(rows()["t"].to_numpy(), None, None, {})
    sent = shuffle.event_blocks(events, stages.Route(0, spread, 3))
    starts = [t for packed in sent["events"].to_pylist() for t in packing.unpacked(packed).start]
    assert sorted(starts) == sorted(events.start.tolist() * copies)


def test_a_stage_needs_no_repository():
    repository = udm.Repository()

    @repository.register("private_total")
    class Total(udm.UDA):
        def compute_result(self, values):
            return sum(values)

    query, data = POINTS.window(tp.Tumbling(9)).aggregate(s=agg.call("private_total", "v")), rows()
    last = hosting.cut(query, data.schema, 2, repository)
    assert multiset(hosted(last, data)) == multiset(tp.evaluate(query, data, repository=repository))


LEFT, RIGHT = tp.intervals("left", start="t", end="u"), tp.points("right", time="t")
PARTITIONED = {
    "union": LEFT.select("k").union(RIGHT.select("k")).group_by("k").window(tp.Session(2)).aggregate(n=agg.count()),
    "left": LEFT.join(RIGHT, on="k", how="left"),
    "other names and widths": LEFT.join(RIGHT.select(w=col("v").cast(pa.int32())), on={"v": "w"}),
    "one key of another type": LEFT.join(RIGHT.with_columns(v=col("v") * 1.0), on=["k", "v"], how="semi"),
    "band": LEFT.band_join(RIGHT, on="k", before=1, after=3, how="anti"),
    "clip": LEFT.clip_by(RIGHT, on="k"),
    "table": counted(LEFT.join(tp.table("right").select("k", w="v"), on="k", how="left").group_by("w")),
    "sustained": LEFT.union(RIGHT.with_columns(u=col("t"))).select("k", "v").sustained(2),
    "top": LEFT.union(RIGHT.with_columns(u=col("t"))).to_points().top(1, by="v", per="k"),
}


@pytest.mark.parametrize("name", PARTITIONED)
def test_operators_with_two_inputs_are_partitioned_on_their_keys(name):
    query, data = PARTITIONED[name], {"left": rows(), "right": rows().slice(7)}
    last = hosting.cut(query, {source: table.schema for source, table in data.items()}, 4)
    assert {stage.partitions for stage in all_stages(last)} == {4}
    assert multiset(hosted(last, data)) == multiset(tp.evaluate(query, data)) != multiset(last.schema.empty_table())


@pytest.mark.parametrize("times", [["09:15", "10:15"], [915, 1015], ["09:15Z", "12:15+02:00"]], ids=str)
def test_stages_take_a_date_column_and_a_time_column(times):
    source = tp.points("a", time=["day", "time"], timezone="UTC")
    query = source.window(tp.Tumbling("1h")).aggregate(n=agg.count())
    data = pa.table({"day": ["2023-06-14"] * 2, "time": times})
    assert multiset(hosted(hosting.cut(query, data.schema, 2), data)) == multiset(tp.evaluate(query, data))


def test_stages_need_names_in_their_own_case():
    with pytest.raises(tp.QueryError, match="Unknown column 'K'"):
        hosting.cut(counted(POINTS.group_by("K")), rows().schema, 2)


@pytest.mark.parametrize("seed", range(20))
def test_parts_of_sessions_merge_into_the_sessions_of_one_engine(seed):
    draw, data = random.Random(seed), rows(60, seed)
    groups = draw.choice([POINTS, SPANS, SPANS.where(col("u") < col("t") + 3)]).group_by("k")
    options = {"members": draw.choice(["overlap", "start", "end"]), "timestamps": draw.choice([None, "end"])}
    query = groups.window(tp.Session(1 + seed % 7), **options).aggregate(n=agg.count(), mean=agg.mean("v"))
    assert multiset(hosted(hosting.cut(query, data.schema, 3), data)) == multiset(tp.evaluate(query, data))


def test_a_join_moves_only_what_it_gives_and_what_is_not_in_place():
    quotes = tp.edges("right", time="t", by="k")
    query = LEFT.join(quotes, on="k").select(x=col("v_right") + col("seq"))
    data = {"left": rows(), "right": rows(seed=2)}
    last = hosting.cut(query, {source: table.schema for source, table in data.items()}, 3)
    read = {stage.source.name: stage.source.columns for stage in last.inputs}
    assert read == {"left": ("t", "u", "k", "v", "seq"), "right": ("t", "k", "v", "seq")}
    assert multiset(hosted(last, data)) == multiset(tp.evaluate(query, data))


def test_numbered_rows_need_no_other_columns_to_settle_ties():
    query = POINTS.group_by("k").window(tp.Tumbling(9)).aggregate(last=agg.last(col("v") + 1))
    last = hosting.cut(query, rows().schema, 3)
    assert last.inputs[0].source.columns == ("t", "k", "v")
    assert multiset(hosted(last, rows())) == multiset(tp.evaluate(query, rows()))


@pytest.mark.parametrize("id", [None, "id"])
def test_changes_go_through_a_run_at_a_time(id, monkeypatch):
    monkeypatch.setattr(packing, "_ROWS_AT_ONCE", 70)
    monkeypatch.setattr(running, "CHUNK_ROWS", 50)
    inserts = [{"_kind": "insert", "_start": n % 2, "_end": 90, "_new_end": None, "id": n} for n in range(300)]
    data = pa.Table.from_pylist(
        inserts + [row | {"_kind": "retract", "_new_end": row["id"] % 5 + 1} for row in inserts[9:]]
    )
    query = tp.changes("c", id=id)
    stage = hosting.cut(query, data.schema, 1)
    assert multiset(hosted(stage, data)) == multiset(tp.evaluate(query, data))
    waiting = iter(data.sort_by([(name, "ascending") for name in stage.source.sorted_by]).to_batches(50))
    assert len(next(hosting.run_stage(stage, waiting)))
    assert sum(map(len, waiting)) > 400


@pytest.mark.parametrize("query", [POINTS, POINTS.to_edges("k")], ids=["results", "blocks"])
def test_the_batches_of_a_stage_are_small_however_wide_the_rows(query):
    data = pa.table({"t": range(200), "k": [0] * 200, "note": ["x" * 50_000] * 200})
    first = all_stages(hosting.cut(query, data.schema, 1))[0]
    sizes = [batch.nbytes for batch in hosting.run_stage(first, data.to_batches())]
    assert max(sizes) <= 2**21 < 10**7 < sum(sizes)


@pytest.mark.parametrize("kind", [pa.int64(), pa.timestamp("ns"), pa.timestamp("us", "Asia/Kolkata")], ids=str)
@pytest.mark.parametrize("span", [0, 255, 256, 2**32 - 1, 2**32, 2**64 - 1])
def test_packing_shortens_close_values_and_changes_none(kind, span):
    low, high = (pa.array([first, first + span] * 500) for first in (-(2**63), 2**63 - 1 - span))
    events = Batch(low.to_numpy(), high.to_numpy(), None, {"low": low.view(kind), "high": high.view(kind)})
    found = packing.unpacked(data := packing.packed(events))
    assert (found.payload, found.start.tolist(), found.end.tolist()) == (events.payload, low.tolist(), high.tolist())
    assert (len(data) < 20_000) == (span < 2**32)
