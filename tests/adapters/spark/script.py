"""A user's script, whose modules are in `__main__` and beside it. `test_scripts.py` runs it."""

import os
import sys

import neighbour
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

import temporal as tp
import udm
from adapters import spark
from temporal import agg
from tests.adapters.cluster import SETTINGS
from tests.adapters.micro_batches import cti, with_kinds
from tests.adapters.queries import POINTS, multiset, rows


@udm.register("spread")
class Spread(udm.UDA):
    def compute_result(self, values: list[int]) -> int:
        return max(values) - min(values)


def whole(session, query):
    return spark.evaluate(query, session.createDataFrame(rows())).toArrow()


def streamed(session, query):
    data = with_kinds(rows())
    pq.write_to_dataset(pa.concat_tables([data, cti(data.schema)]), "rows")
    frame = session.readStream.schema(session.read.parquet("rows").schema).parquet("rows")
    writer = spark.run(query, frame, buckets=2).writeStream.option("checkpointLocation", "checkpoint")
    writer.trigger(availableNow=True).start("changes").awaitTermination()
    return tp.history(session.read.parquet("changes").toArrow())


def connect():
    os.environ["SPARK_TESTING"] = "1"  # the server then takes a free port, and the client asks it which
    loopback = {"spark.connect.grpc.binding.address": "127.0.0.1"}
    return SparkSession.builder.remote("local[2]").config(map=SETTINGS | loopback)


if __name__ == "__main__":
    groups = POINTS.with_columns(v=tp.call(neighbour.doubled, "v")).group_by("k")
    query = groups.window(tp.Hopping(10, 5)).aggregate(spread=agg.call("spread", "v"))
    is_connect = sys.argv[1] == "connect"
    builder = connect() if is_connect else SparkSession.builder.master(sys.argv[1]).config(map=SETTINGS)
    with builder.getOrCreate() as session:
        results = [whole(session, query), *([streamed(session, query)] if is_connect else [])]
    print(all(len(each) > 0 and multiset(each) == multiset(tp.evaluate(query, rows())) for each in results))
