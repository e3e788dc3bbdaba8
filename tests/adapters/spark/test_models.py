import os

import pyarrow as pa
import pytest

from adapters import spark
from tests.samples.scripts import load_sample

pytestmark = pytest.mark.xdist_group("spark")


def test_a_model_is_loaded_once_in_each_worker_and_never_on_the_driver(session, tmp_path, monkeypatch):
    sample = load_sample("fraud_scores")
    load, log = sample["Score"].setup, tmp_path / "loads"

    def logged(self):
        with log.open("a") as file:
            print(os.getpid(), file=file)
        load(self)

    monkeypatch.setattr(sample["Score"], "setup", logged)
    query, rows = sample["suspects_by_hour"](sample["train"](tmp_path / "model")), sample["payments"](5_000, seed=3)
    found = pa.table(spark.read(spark.evaluate(query, session.createDataFrame(rows).repartition(8))))
    loads = log.read_text().split()
    assert len(set(loads) - {str(os.getpid())}) == len(loads) < 8
    assert sample["ordered"](found) == sample["ordered"](sample["live"](query, rows))
