"""How late did flights leave New York in 2013, by the visibility at their airport when they took off?

An as-of join gives each take-off the last report of its airport, once, even where two reports have the same time.
"""

import pyarrow as pa
from flights import load_flights
from weather import weather_file

import temporal as tp
from adapters import files
from temporal import agg, col

TAKEOFFS = tp.points("flights", time="takeoff")
WEATHER = tp.points("weather", time="time_hour")

# Reports are hourly, with gaps. A flight whose report is too old to trust gets nulls.
WEATHER_AT_TAKEOFF = TAKEOFFS.asof_join(WEATHER, on="origin", tolerance="3h")

VISIBILITY = (
    tp.when(col("visib") < 1)
    .then("under 1 mile")
    .when(col("visib") < 5)
    .then("1 to 5 miles")
    .when(col("visib") >= 5)
    .then("5 miles or more")
    .otherwise("no recent report")
)
# Windows count from the epoch, and one of this size holds all of 2013.
DELAYS = (
    WEATHER_AT_TAKEOFF.with_columns(visibility=VISIBILITY)
    .group_by("visibility")
    .window(tp.Tumbling("3650d"))
    .aggregate(flights=agg.count(), mean_delay=agg.mean("dep_delay"), median_delay=agg.median("dep_delay"))
)


def load() -> dict[str, pa.Table]:
    reports = files.read(weather_file(), columns=["origin", "time_hour", "visib"], missing=["NA"])
    return {"flights": load_flights(), "weather": pa.table(reports)}


def main() -> None:
    delays = tp.evaluate(DELAYS, load()).sort_by([("mean_delay", "descending")])
    print("Departure delays in minutes, by the visibility at take-off\n")
    print(f"{'visibility':18}{'flights':>8}{'mean':>7}{'median':>8}")
    for row in delays.to_pylist():
        print(f"{row['visibility']:18}{row['flights']:8,}{row['mean_delay']:7.1f}{row['median_delay']:8.1f}")


if __name__ == "__main__":
    main()
