"""Scores card payments with a scikit-learn model, live in this process and then on Spark.

The query holds only the model's path. Each process that scores loads the model once, and Spark's driver never does.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
from flights import console, has_java, spark_session, step
from sklearn.ensemble import RandomForestClassifier

import temporal as tp
import udm
from adapters import spark
from temporal import agg, col

FEATURES = ["amount", "distance"]
HOUR = 3600


class Verdict(NamedTuple):
    risk: float
    suspect: bool


class Score(udm.UDF):
    """How likely a payment is to be fraud."""

    def __init__(self, path: str, threshold: float = 0.5) -> None:
        self.path, self.threshold = path, threshold

    def setup(self) -> None:
        self.model = joblib.load(self.path)  # a pickle, so only for a file that you trust

    def __call__(self, payments: pd.DataFrame) -> Verdict:
        risk = self.model.predict_proba(payments)[:, 1]
        return Verdict(risk, risk > self.threshold)


def suspects_by_hour(model: Path) -> tp.Stream:
    scored = tp.points("payments", time="second", lateness=60).with_columns(
        verdict=tp.call(Score, *FEATURES, path=str(model))
    )
    hours = scored.unnest("verdict").where(col("suspect")).group_by("shop").window(tp.Tumbling(HOUR))
    return hours.aggregate(suspects=agg.count(), frauds=agg.count().where(col("fraud")), worst=agg.max("risk"))


def payments(count: int, seed: int) -> pa.Table:
    """Made up: one a second, of which one in fifty is a fraud, and tends to be large and far from home."""
    draw = np.random.default_rng(seed)
    fraud = draw.random(count) < 0.02
    amount, distance = draw.lognormal(3 + 2 * fraud, 0.8), draw.lognormal(2 + 3 * fraud, 1.0)
    shop = draw.choice(["books", "fuel", "travel"], count)
    return pa.table({"second": np.arange(count), "shop": shop, "amount": amount, "distance": distance, "fraud": fraud})


def train(path: Path) -> Path:
    past = payments(5_000, seed=1).to_pandas()
    joblib.dump(RandomForestClassifier(20, max_depth=6, random_state=0).fit(past[FEATURES], past["fraud"]), path)
    return path


def live(query: tp.Stream, rows: pa.Table) -> pa.Table:
    return tp.history(tp.run(query, rows.to_batches(1_000)))


def ordered(results: pa.Table) -> list[dict]:
    return results.sort_by([("_start", "ascending"), ("shop", "ascending")]).to_pylist()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--master", default="local[2]", help="a local master (default: %(default)s)")
    parser.add_argument("--in-process", action="store_true", help="leave Spark out")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:  # on a cluster, the model goes where the executors can read it
        query, rows = suspects_by_hour(train(Path(folder, "model.joblib"))), payments(24 * HOUR, seed=2)
        with step("Scoring a day live"):
            results = live(query, rows)
        suspects, frauds = (sum(results[name].to_pylist()) for name in ("suspects", "frauds"))
        console.print(f"Of {len(rows):,} payments {suspects:,} are suspect, and {frauds:,} of those are frauds.")
        if options.in_process:
            return 0
        if not has_java():
            sys.exit("Spark needs Java 17 or later, which was not found.")
        with spark_session(options.master) as session, step("Scoring it on Spark"):
            on_spark = pa.table(spark.read(spark.evaluate(query, spark.write(rows, session))))
    if ordered(on_spark) != ordered(results):
        console.print("Spark's results differ from the live ones.", style="bold red")
        return 1
    console.print(f"All {len(results):,} hourly results are the same on Spark.", style="bold green")
    return 0


if __name__ == "__main__":
    sys.exit(main())
