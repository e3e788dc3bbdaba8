import warnings

import numpy as np
import pyarrow as pa
import pytest

import temporal as tp
from tests.temporal.support import at, started

TRADES, RATES = tp.points("trades", time="t", lateness=0), tp.edges("rates", time="t", by="k", lateness=0)


def warned(stream, rate_at, step=5000, pushes=50):
    """The warnings, if a rate comes at `rate_at(time)` after each push of trades."""
    engine, _ = started(stream)
    engine.start(stream.select("k"))
    engine.push("rates", at(0, k=1))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for time in range(step, step * pushes, step):
            engine.push("trades", pa.table({"t": np.arange(time - step, time), "k": np.ones(step, np.int64)}))
            if rate := rate_at(time):
                engine.push("rates", at(rate, k=1))
    return [str(each.message) for each in caught if each.category is tp.TemporalWarning]


@pytest.mark.parametrize("rate_at", [lambda time: None, lambda time: time // 1000], ids=["quiet", "crawling"])
@pytest.mark.parametrize("stream", [TRADES.join(RATES, on="k"), RATES.join(TRADES, on="k", how="anti")])
def test_a_source_that_holds_a_join_back_is_named_once(stream, rate_at):
    (message,) = warned(stream, rate_at)
    assert message.startswith("Source 'rates' holds back")


@pytest.mark.parametrize(
    ("stream", "rate_at", "options"),
    [
        (TRADES.join(RATES, on="k"), lambda time: time, {}),
        (TRADES.join(RATES, on="k"), lambda time: time, {"step": 150_000, "pushes": 4}),
        (TRADES.join(RATES, on="k"), lambda time: time % 75_000 == 0 and time, {}),
        (TRADES.shift_time(200_000).join(RATES, on="k"), lambda time: time, {}),
    ],
    ids=["abreast", "large pushes", "sparse", "shifted"],
)
def test_a_healthy_feed_gives_no_warning(stream, rate_at, options):
    assert warned(stream, rate_at, **options) == []
