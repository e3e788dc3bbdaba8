import random
from datetime import timedelta
from itertools import accumulate, pairwise

import pytest

import temporal as tp
from tests.samples.scripts import load_sample

SAMPLE = load_sample("sensor_alerts")
BEGAN, MINUTE = SAMPLE["BEGAN"], timedelta(minutes=1)
HOT, SILENT = "hot for ten minutes", "silent for five minutes"


def erratic_readings(seed):
    """Gaps are whole minutes, so that spells of exactly five and ten occur."""
    chance = random.Random(seed)
    readings = [
        {"time": BEGAN + minute * MINUTE, "sensor": sensor, "celsius": chance.choice([80, 81, 90, 95, 99])}
        for sensor in "abc"
        for minute in accumulate(chance.choices([1, 2, 5, 6], [5, 5, 1, 1], k=40))
    ]
    return sorted(readings, key=lambda reading: reading["time"] + chance.random() * MINUTE)


def alerts_by_a_loop(readings):
    alerts = []
    for sensor in {reading["sensor"] for reading in readings}:
        own = sorted((each["time"], each["celsius"]) for each in readings if each["sensor"] == sensor)
        hot_spells = []
        for (time, celsius), (following, _) in pairwise([*own, (BEGAN + timedelta(days=1), None)]):
            stale = time + 5 * MINUTE
            if following > stale:
                alerts.append((stale, sensor, SILENT))
            if celsius > 80:
                since = hot_spells.pop()[0] if hot_spells and hot_spells[-1][1] == time else time
                hot_spells.append((since, min(following, stale)))
        alerts += [(since + 10 * MINUTE, sensor, HOT) for since, end in hot_spells if end - since > 10 * MINUTE]
    return sorted(alerts)


@pytest.mark.parametrize("seed", range(3))
def test_the_history_equals_a_plain_loop(seed):
    readings = erratic_readings(seed)
    alerts = tp.evaluate(SAMPLE["ALERTS"], readings).drop_columns("_end").to_pylist()
    assert {alert["alert"] for alert in alerts} == {HOT, SILENT}
    assert sorted(tuple(alert.values()) for alert in alerts) == alerts_by_a_loop(readings)


def test_live_it_raises_every_alert_that_is_due():
    readings = erratic_readings(0)
    settled = max(reading["time"] for reading in readings) - SAMPLE["LATENESS"]
    raised = [(alert.start, *alert.payload.values()) for _, alert in SAMPLE["watch"](readings)]
    assert sorted(raised) == [alert for alert in alerts_by_a_loop(readings) if alert[0] < settled]


def test_it_prints_each_alert_while_the_trouble_goes_on(capsys):
    SAMPLE["main"]()
    assert capsys.readouterr().out.splitlines()[3:] == [
        f"09:15:00  09:16:30  boiler  {HOT}",
        f"09:37:30  09:39:00  kiln    {SILENT}",
        f"09:50:00  09:51:30  boiler  {HOT}",
        f"09:54:30  09:56:00  fan     {SILENT}",
    ]
