"""UDF classes, records, columns and `unnest`. `a` is a source of any kind, with the columns k, v, x and n."""

import pytest

from tests.properties.harness import assert_matches_oracle

QUERIES = [
    'a.select("k", near=tp.call(Neighbours, "v", reach=2), was="v").unnest("near").where(col("least") > 0)',
    'a.with_columns(h=tp.call(Halves, "n")).unnest("h", prefix="n_").rename(n_odd="odd")'
    '.group_by("odd").window(tp.Tumbling(4)).aggregate(s=agg.sum("n_half"))',
    'a.where(~tp.call(exceeds, "v", limit=2) | tp.call(exceeds, "n", limit=1))',
    'a.window(tp.Hopping(6, 2)).aggregate(s=agg.call(Summarise)).unnest("s")',
    'a.group_by("k").window(tp.Snapshot()).aggregate(s=agg.call(Summarise))',
    'a.group_by("k").window(tp.Hopping(6, 3)).apply(Tally)',
    'a.group_by("k").scan(RangeSoFar)',
]


@pytest.mark.parametrize("query", QUERIES)
def test_natural_values(query):
    assert_matches_oracle(query, examples=30)
