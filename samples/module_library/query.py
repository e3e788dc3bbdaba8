"""Use the installed sample library by name, without importing it."""

import temporal as tp
from temporal import agg

CELSIUS = [20.0, 20.0, -40.0, 20.0, 85.0, 20.0, 50.0, 20.0]

smoothed = (
    tp.points("readings", time="t")
    .with_columns(degrees=tp.call("fahrenheit", "celsius"))
    .window(tp.Tumbling(10))
    .aggregate(newest=agg.call("trimmed_mean", "degrees"), pinned=agg.call("trimmed_mean@1.0", "degrees"))
)

if __name__ == "__main__":
    readings = [{"t": t, "celsius": celsius} for t, celsius in enumerate(CELSIUS)]
    for row in tp.evaluate(smoothed, readings).to_pylist():
        print(f"trimmed_mean: {row['newest']:.1f} F, trimmed_mean@1.0: {row['pinned']:.1f} F")
