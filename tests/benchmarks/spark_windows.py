"""Windows over 10 million rows of Parquet on Spark, beside Spark's own `window()`.

python -m tests.benchmarks.spark_windows
"""

import math
import os
import statistics
import sys
import tempfile
import time

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession, functions

import temporal as tp
from adapters import spark
from temporal import agg
from tests.adapters.cluster import SETTINGS
from tests.benchmarks.timing import readings

ROWS = 10_000_000
# The seconds of a window and of its hop, and how often each is timed.
WINDOWS = {"tumbling": (10, 10, 5), "60-fold sliding": (60, 1, 1)}


def ours(frame, size, hop):
    windows = tp.points("readings", time="time").group_by("key").window(tp.Hopping(f"{size}s", f"{hop}s"))
    return spark.evaluate(windows.aggregate(n=agg.count(), total=agg.sum("value"), top=agg.max("value")), frame)


def sparks(frame, size, hop):
    windows = frame.groupBy("key", functions.window("time", f"{size} seconds", f"{hop} seconds"))
    return windows.agg(
        functions.count("*").alias("n"), functions.sum("value").alias("total"), functions.max("value").alias("top")
    )


def timed(result):
    began = time.perf_counter()
    digest = result.selectExpr("count(*)", "sum(n)", "sum(total)", "sum(top)").first()
    return time.perf_counter() - began, digest


def compare(frame):
    for way in (ours, sparks):
        timed(way(frame, 10, 10))  # loads the kernels, and warms the JVM
    print("window             ours      Spark's   speed-up")
    for name, (size, hop, repeats) in WINDOWS.items():
        runs = [[timed(way(frame, size, hop)) for way in (ours, sparks)] for _ in range(repeats)]
        assert all(all(map(math.isclose, mine, theirs)) for (_, mine), (_, theirs) in runs)
        mine, theirs = (statistics.median(run[side][0] for run in runs) for side in (0, 1))
        print(f"{name:16} {mine:5.1f} s {theirs:9.1f} s {theirs / mine:9.2f}")


if __name__ == "__main__":
    os.environ |= {"SPARK_LOCAL_IP": "127.0.0.1", "PYSPARK_PYTHON": sys.executable}
    with tempfile.TemporaryDirectory() as folder:
        feed = readings(ROWS)
        table = feed.select(["key", "value"]).append_column("time", feed["ms"].cast(pa.timestamp("ms", "UTC")))
        pq.write_table(table, f"{folder}/readings.parquet", row_group_size=500_000)
        builder = SparkSession.builder.master("local[*]").config(map=SETTINGS | {"spark.driver.memory": "4g"})
        with builder.getOrCreate() as session:
            compare(session.read.parquet(folder))
