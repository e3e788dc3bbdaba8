"""Sources whose rows amend and cancel events by their ids."""

import pytest

from tests.properties.harness import assert_matches_oracle

QUERIES = [
    "a",
    'a.group_by("k").window(tp.Tumbling(6)).aggregate(all=agg.collect("v"), s=agg.sum("n"))',
    'a.select("k", "v").window(tp.Snapshot()).aggregate(c=agg.count())',
]


@pytest.mark.parametrize("kind", ["upserts", "lasting upserts", "remembered"])
@pytest.mark.parametrize("query", QUERIES)
def test_amendments_and_cancels(query, kind):
    assert_matches_oracle(query, examples=40 if query == "a" else 8, kinds=(kind,))
