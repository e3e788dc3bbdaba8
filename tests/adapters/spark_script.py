"""A user's script, whose modules exist only in `__main__`. `test_spark_script.py` runs it."""

import temporal as tp
import udm
from adapters import spark
from temporal import agg
from tests.adapters.cluster import SETTINGS
from tests.adapters.queries import POINTS, multiset, rows


@udm.register("spread")
class Spread(udm.UDA):
    def compute_result(self, values: list[int]) -> int:
        return max(values) - min(values)


def doubled(value: int) -> int:
    return 2 * value


if __name__ == "__main__":
    from pyspark.sql import SparkSession

    groups = POINTS.with_columns(v=tp.call(doubled, "v")).group_by("k")
    query = groups.window(tp.Hopping(10, 5)).aggregate(spread=agg.call("spread", "v"))
    with SparkSession.builder.master("local-cluster[2,1,1024]").config(map=SETTINGS).getOrCreate() as session:
        result = spark.evaluate(query, session.createDataFrame(rows())).toArrow()
    print(len(result) > 0 and multiset(result) == multiset(tp.evaluate(query, rows())))
