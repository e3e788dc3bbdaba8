import pyarrow as pa
import pytest

from adapters.spark import spooling


@pytest.mark.parametrize("room", [0, 100, 10**6])
def test_nothing_is_written_until_all_is_read(room, monkeypatch):
    monkeypatch.setattr(spooling, "_IN_MEMORY", room)
    batches = [pa.record_batch({"n": [n] * 5}) for n in range(9)]

    def echo(given):
        yield from given
        yield from batches[:2]

    waiting = iter(batches)
    results = spooling.after_input(echo, waiting, batches[0].schema)
    first = next(results)
    assert not list(waiting)
    assert [first, *results] == batches + batches[:2]
