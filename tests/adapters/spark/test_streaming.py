"""Continuous queries on real executors. `test_hosting_live.py` takes every operator through the same stages."""

import json
import os
from collections import Counter
from datetime import UTC, datetime, timedelta

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from pyspark.errors import StreamingQueryException

import temporal as tp
from adapters import spark
from temporal import agg
from tests.adapters.cluster import SESSION_ZONE
from tests.adapters.micro_batches import cti, with_kinds
from tests.adapters.queries import POINTS, counted, multiset, rows

pytestmark = [pytest.mark.xdist_group("spark"), pytest.mark.filterwarnings("ignore:PySpark does not yet fully support")]


class Inbox:
    """A folder of arriving files, with a checkpoint and a table beside it."""

    def __init__(self, session, folder, schema, **options):
        self._folder, self._count = folder, 0
        (folder / "inbox").mkdir()
        spark_schema = spark.write(schema.empty_table(), session).schema
        self.frame = session.readStream.schema(spark_schema).options(**options).parquet(str(folder / "inbox"))
        self.table = spark.TableSink(folder / "table")

    def add(self, *tables):
        self._count += 1
        pq.write_table(pa.concat_tables(tables), self._folder / "draft")
        (self._folder / "draft").rename(self._folder / "inbox" / f"{self._count}.parquet")

    def start(self, query, emit, sink=None, tables=None, **options):
        writer = spark.run(
            query, {"s": self.frame, **(tables or {})}, emit, buckets=2, **options
        ).writeStream.foreachBatch(sink or self.table)
        return writer.option("checkpointLocation", str(self._folder / "checkpoint")).start()

    def drain(self, *arguments, **options):
        running = self.start(*arguments, **options)
        try:
            running.processAllAvailable()
        finally:
            running.stop()
        return running


def test_a_query_that_is_stopped_and_one_that_fails_restart_to_the_answer(session, tmp_path):
    trap = tmp_path / "trap"

    def checked(count: int) -> int:
        if trap.exists():
            raise RuntimeError("the trap was sprung")
        return count

    def fail_after_writing(changes, number):
        inbox.table(changes, number)
        raise RuntimeError("the driver went down")

    spans = tp.intervals("s", start="t", end="u", lateness=30)
    query = counted(spans.group_by("k")).with_columns(n=tp.call(checked, "n"))
    data = with_kinds(rows())
    inbox, is_early = Inbox(session, tmp_path, data.schema), pc.field("t") + pc.field("v") < 30
    inbox.add(data.filter(is_early))
    inbox.drain(query, "eager")
    assert inbox.table.read(session).count()

    inbox.add(data.filter(~is_early), cti(data.schema))
    trap.touch()
    with pytest.raises(StreamingQueryException, match="the trap was sprung"):
        inbox.drain(query, "eager")
    trap.unlink()
    with pytest.raises(StreamingQueryException, match="the driver went down"):
        inbox.drain(query, "eager", fail_after_writing)
    inbox.drain(query, "eager")
    assert multiset(inbox.table.read(session).toArrow()) == multiset(tp.evaluate(query, rows()))

    with pytest.raises(tp.DataError, match="ahead of this query"):
        spark.TableSink(tmp_path / "table")(spark.write(tp.run(query, rows(0)), session), 0)


def test_rows_from_before_1970_count_and_late_ones_are_reported(session, tmp_path):
    def at(*hours):
        times = [datetime(1970, 1, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in hours]
        return pa.table(
            {
                "t": pa.array(times, pa.timestamp("us", SESSION_ZONE)),
                "v": pa.array([2**62 + 1] * len(hours), pa.int64()),
            }
        )

    query = tp.points("s", time="t", lateness="1h").group_by("v").window(tp.Tumbling("2h")).aggregate(n=agg.count())
    inbox = Inbox(session, tmp_path, at().schema)
    running = inbox.start(query, "final")
    with pytest.warns(tp.TemporalWarning, match="rejected at least 1 late row"):  # noqa: PT031
        for hours in [(-3, 0, 5), (3, 4, 9)]:
            inbox.add(at(*hours))
            running.processAllAvailable()
    running.stop()
    counts = Counter()
    for progress in running.recentProgress:
        counts += progress.observedMetrics["spanwise.s"].asDict() if progress.numInputRows else {}
    assert counts == {"late": 1}
    expected = tp.evaluate(query, at(-3, 0, 5, 4))  # the window of hour 9 is still open
    assert multiset(inbox.table.read(session).toArrow().cast(expected.schema)) == multiset(expected)


def test_a_large_state_goes_through_a_log_an_edit_and_a_refreshed_table(session, tmp_path):
    def rates(rate):
        return {"rates": session.sql(f"select 'x' k, {rate} rate")}

    def sales(t, users):
        return with_kinds(pa.table({"t": [t] * users, "k": ["x"] * users, "user": range(users)}))

    windows = POINTS.join(tp.table("rates"), on="k").group_by("user").window(tp.Tumbling(10))
    query, inbox = windows.aggregate(paid=agg.sum("rate")), Inbox(session, tmp_path, sales(0, 1).schema)
    running = inbox.start(query, "final", tables=rates(1))
    for users in (30_000, 2):
        inbox.add(sales(1, users))
        running.processAllAvailable()
    running.stop()
    pieces = session.read.format("statestore").options(operatorId=0, stateVarName="spanwise_pieces")
    assert "log 0/0" in {
        row[0] for row in pieces.load(str(tmp_path / "checkpoint")).select("user_map_key.name").collect()
    }

    inbox.add(sales(2, 1), sales(11, 1), cti(sales(0, 1).schema))
    edited, results = windows.aggregate(paid=agg.sum("rate"), n=agg.count()), []
    inbox.drain(edited, "final", lambda changes, _: results.append(changes.toArrow()), tables=rates(100), evolve=True)
    found = Counter((row["paid"], row["n"]) for row in tp.history(results).to_pylist())
    assert found == {(1, None): 29_998, (2, None): 1, (102, None): 1, (100, 1): 1}


def test_history_is_not_late_file_by_file_and_what_is_late_afterwards_is_kept(session, tmp_path):
    def region(name, *times):
        return pa.table({"t": times, "k": [name] * len(times), "note": ["secret"] * len(times)})

    history = [region("north", 1, 50), region("south", 2, 22), region("unwanted", 3)]
    inbox = Inbox(session, tmp_path, history[0].schema, maxFilesPerTrigger=1)
    inbox.frame = inbox.frame.where("k != 'unwanted'")
    for number, (rows_, written) in enumerate(zip(history, (1000, 1000, 1001), strict=True), 1):
        inbox.add(rows_)
        os.utime(tmp_path / "inbox" / f"{number}.parquet", (written, written))
    query = counted(tp.points("s", time="t", lateness=5))
    running = inbox.start(query, "final", spark.SplitSink(inbox.table, tmp_path / "rejected"), rejected=True)
    running.processAllAvailable()
    assert sorted((row._start, row.n) for row in inbox.table.read(session).collect()) == [(0, 2), (20, 1)]
    with pytest.warns(tp.TemporalWarning, match="1 late row") as caught:  # noqa: PT031
        inbox.add(region("south", 4))
        running.processAllAvailable()
    running.stop()
    assert not any("south" in str(each.message) for each in caught)
    (letter,) = session.read.parquet(str(tmp_path / "rejected")).collect()
    assert (letter.source, letter.reason, json.loads(letter.row)) == ("s", "late", region("south", 4).to_pylist()[0])
    with pytest.raises(tp.QueryError, match="cannot be traced to their files"):
        spark.run(query, inbox.frame.union(inbox.frame))


def test_the_rejected_rows_of_a_whole_history(session):
    frame = session.createDataFrame([(1, 5, "a"), (7, 7, "b\n"), (None, 2, "c")], "t long, u long, note string")
    found = spark.rejected(counted(tp.intervals("s", start="t", end="u")), frame).collect()
    assert sorted((row.reason, json.loads(row.row)["note"]) for row in found) == [("invalid", "b\n"), ("invalid", "c")]


def test_streams_and_whole_frames_are_not_mistaken_for_each_other(session, tmp_path):
    stream = Inbox(session, tmp_path, rows().schema).frame
    with pytest.raises(tp.DataError, match=r"Only spark\.run takes streams"):
        spark.evaluate(POINTS, stream)
    with pytest.raises(tp.DataError, match="not a streaming DataFrame"):
        spark.run(POINTS, session.createDataFrame(rows()))
    assert "in ONE bucket" in spark.explain(counted(POINTS), stream)


def test_upserts_correct_the_figures_of_an_earlier_micro_batch(session, tmp_path):
    def trades(*given):
        return pa.table(dict(zip(("id", "t", "k", "size"), zip(*given, strict=True), strict=True)))

    source = tp.upserts("s", time="t", id="id", delete=tp.col("size") == 0, lateness=100)
    query = source.group_by("k").select("id", before=tp.col("size").lag(), total=agg.sum("size").over())
    parts = [trades((1, 1, "x", 5), (2, 2, "x", 7), (3, 3, "x", 1)), trades((1, 4, "y", 6), (2, 2, "x", 0))]
    inbox = Inbox(session, tmp_path, parts[0].schema)
    running = inbox.start(query, "speculative")
    for part in parts:
        inbox.add(part)
        running.processAllAvailable()
    running.stop()
    found = inbox.table.read(session).orderBy("_start").select("id", "before", "total").collect()
    assert list(map(tuple, found)) == [(3, None, 1), (1, None, 6)]


def test_a_slow_key_neither_loses_rows_nor_holds_back_another(session, tmp_path):
    meters = tp.points("s", time="t", progress_by="k", per_key=True, partitions=["quick", "slow"])
    inbox, finals = Inbox(session, tmp_path, pa.schema({"t": pa.int64(), "k": pa.string()})), []
    running = inbox.start(counted(meters.group_by("k")), "final")
    for key, times in (("quick", [2, 15, 99]), ("slow", [1, 5, 12])):
        inbox.add(pa.table({"t": times, "k": [key] * 3}))
        running.processAllAvailable()
        finals.append(sorted(map(tuple, inbox.table.read(session).select("k", "_start", "n").collect())))
    running.stop()
    quick = [("quick", 0, 1), ("quick", 10, 1)]
    assert finals == [quick, [*quick, ("slow", 0, 2)]]
