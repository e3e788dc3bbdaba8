from collections import Counter

import joblib

from tests.samples.scripts import load_sample


def test_the_stream_flags_what_the_model_flags_in_one_call(tmp_path):
    sample = load_sample("fraud_scores")
    model, rows = sample["train"](tmp_path / "model"), sample["payments"](5_000, seed=3)
    frame = rows.to_pandas()
    flagged = frame[joblib.load(model).predict(frame[sample["FEATURES"]])]
    found = sample["live"](sample["suspects_by_hour"](model), rows).to_pylist()
    expected = Counter(zip(flagged["second"] // 3600 * 3600, flagged["shop"], strict=True))
    assert {(row["_start"], row["shop"]): row["suspects"] for row in found} == expected
    assert sum(row["frauds"] for row in found) > 0.8 * len(flagged) > 0
