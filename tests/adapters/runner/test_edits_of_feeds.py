"""An edited query may read a column that its feed has so far left as text."""

import pyarrow as pa
import pytest

import temporal as tp
from adapters.runner import GrowingFile, Runner
from temporal import agg, col

ROWS = tp.points("s", time="t", lateness=5)


@pytest.mark.parametrize("first", [agg.count(), agg.first("t")], ids=["pruned", "stored"])
def test_a_column_that_is_newly_read_takes_the_type_of_its_values(tmp_path, first):
    def serve(stream, text, until):
        with (tmp_path / "s.csv").open("a") as file:
            file.write(text)
        Runner(stream, GrowingFile(tmp_path / "s.csv"), received.append, tmp_path / "state", evolve=True).run(until)

    received = []
    serve(ROWS.window(tp.Tumbling(10)).aggregate(n=first), "t,v,name\n1,3,a\n", "idle")
    edited = ROWS.where(col("name") != "c").window(tp.Tumbling(10)).aggregate(n=first, most=agg.max("v"))
    serve(edited, "", "idle")
    serve(edited, "2,1,c\n11,9,a\n12,10,b\n", "end")
    found = tp.history([changes for changes in received if "most" in changes.table.schema.names])
    assert (found["most"].to_pylist(), found["most"].type) == ([None, 10], pa.int64())
