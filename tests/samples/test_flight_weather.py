from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pyarrow.compute as pc
import pytest

import temporal as tp
from tests.samples.scripts import load_sample


@pytest.fixture(scope="module")
def sample():
    return load_sample("flight_weather")


@pytest.fixture(scope="module")
def inputs(sample):
    return sample["load"]()


def as_of_in_pandas(inputs):
    def frame(source, time):
        return inputs[source].to_pandas().astype({time: "datetime64[us, UTC]"}).sort_values(time)

    return pd.merge_asof(
        frame("flights", "takeoff"),
        frame("weather", "time_hour"),
        left_on="takeoff",
        right_on="time_hour",
        by="origin",
        tolerance=pd.Timedelta("3h"),
    )


def test_it_prints_the_delays_that_pandas_finds(sample, inputs, capsys):
    flights = as_of_in_pandas(inputs)
    labels = ["under 1 mile", "1 to 5 miles", "5 miles or more"]
    visibility = pd.cut(flights["visib"], [0, 1, 5, np.inf], right=False, labels=labels)
    visibility = visibility.cat.add_categories("no recent report").fillna("no recent report")
    expected = [
        [label, f"{len(delays):,}", f"{delays.mean():.1f}", f"{delays.median():.1f}"]
        for label, delays in flights["dep_delay"].groupby(visibility, observed=False)
    ]
    sample["main"]()
    printed = [line.rsplit(maxsplit=3) for line in capsys.readouterr().out.splitlines()[3:]]
    assert sorted(printed) == sorted(expected)


def test_weather_that_comes_after_the_flights_corrects_them(sample, inputs):
    # The reports stop a day before the flights do, so some flights have none.
    since = datetime(2013, 12, 29, tzinfo=UTC)
    last_days = {
        "flights": inputs["flights"].filter(pc.field("takeoff") >= since),
        "weather": inputs["weather"].filter(pc.field("time_hour") >= since),
    }
    engine = tp.Engine()
    query = engine.start(sample["WEATHER_AT_TAKEOFF"], emit="speculative")
    reports = last_days["weather"].take(np.random.default_rng(1).permutation(len(last_days["weather"])))
    engine.push("flights", last_days["flights"])
    for batch in reports.to_batches(max_chunksize=20):
        engine.push("weather", batch)
    engine.finish()
    changes = query.read()

    def comparable(flights):
        columns = ["takeoff", "origin", "dep_delay", "visib"]
        return sorted(flights[columns].fillna({"visib": -1}).itertuples(index=False, name=None))

    assert any(isinstance(change, tp.Retract) for change in changes)
    assert comparable(tp.history(changes).to_pandas()) == comparable(as_of_in_pandas(last_days))
