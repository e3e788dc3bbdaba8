"""Alerts for a sensor that has been hot for ten minutes, and for one that has been silent for five.

Neither needs a timer or a window. A reading becomes an event that lasts while it is the sensor's latest, and
an alert is the moment at which such a state has lasted long enough. It is final while the trouble goes on.
"""

import random
from collections.abc import Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any

import temporal as tp
from temporal import col

Row = dict[str, Any]

BEGAN = datetime(2025, 1, 1, 9)
HOT_CELSIUS = 80
LATENESS = timedelta(minutes=1)

# In minutes from the start. The pump's spells are too short for alerts, and the kiln falls silent while hot.
HOT_SPELLS = {"boiler": [(5, 25), (40, 55)], "pump": [(10, 18), (19, 27)], "kiln": [(30, 50)], "fan": []}
OUTAGES = {"boiler": [], "pump": [(40, 43)], "kiln": [(33, 45)], "fan": [(50, 60)]}

READINGS = tp.points("readings", time="time", lateness=LATENESS, late="error")

# A reading is trusted for five minutes at most, so that a dead sensor does not go on being hot. Only the
# sensor is selected, since `sustained` merges neighbours whose payloads are equal.
HOT = (
    READINGS.with_duration("5m")
    .clip_by(READINGS, on="sensor")
    .where(col("celsius") > HOT_CELSIUS)
    .select("sensor")
    .sustained("10m")
    .to_points()
)

# Here the time stays in the payload, so no two readings merge, and each has to last five minutes alone.
SILENT = READINGS.to_edges(by="sensor").select("sensor", "time").sustained("5m").to_points()

ALERTS = HOT.select("sensor", alert=tp.lit("hot for ten minutes")).union(
    SILENT.select("sensor", alert=tp.lit("silent for five minutes"))
)


def generate(seed: int = 1) -> list[Row]:
    """An hour of readings, two a minute from each sensor, in the order in which they arrive."""
    chance = random.Random(seed)

    def during(spells: list[tuple[int, int]], second: int) -> bool:
        return any(start <= second / 60 < end for start, end in spells)

    readings = [
        {
            "time": BEGAN + timedelta(seconds=second),
            "sensor": sensor,
            "celsius": (90 if during(HOT_SPELLS[sensor], second) else 60) + chance.uniform(-5, 5),
        }
        for sensor in HOT_SPELLS
        for second in range(0, 3600, 30)
        if not during(OUTAGES[sensor], second)
    ]
    return sorted(readings, key=lambda reading: reading["time"] + chance.random() * LATENESS)


def watch(readings: Iterable[Row]) -> Iterator[tuple[datetime, tp.Insert]]:
    """Each alert, with the time of the newest reading when it was raised.

    The engine is never finished: at the end of time, every sensor would have fallen silent.
    """
    engine, newest = tp.Engine(), datetime.min
    query = engine.start(ALERTS)
    for reading in readings:
        engine.push("readings", [reading])
        newest = max(newest, reading["time"])
        yield from ((newest, change) for change in query.read() if isinstance(change, tp.Insert))


def main() -> None:
    readings = generate()
    print(f"{len(readings)} readings, up to {LATENESS.seconds} s late\n\ndue       raised    sensor  alert")
    for raised, alert in watch(readings):
        print(f"{alert.start:%X}  {raised:%X}  {alert.payload['sensor']:8}{alert.payload['alert']}")


if __name__ == "__main__":
    main()
