"""A program for mypy, never run. Each line that ends in `# wrong` is a mistake, and all others are right."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

import temporal as tp
import udm
from adapters import files, kafka, spark, timeline
from adapters.runner import FileSink, GrowingFile, Runner
from temporal import agg, col
from temporal.typing import Emit


class Alarm(NamedTuple):
    level: int


class Bare(udm.UDA):
    vectorized = True

    def compute_result(self, values: NDArray[np.float64]) -> float:
        return float(values.max())


class Total(udm.IncrementalUDA[int, list[int], int]):
    def create_state(self) -> str:  # wrong
        return ""

    def add(self, state: int, values: list[int]) -> int:
        return state + sum(values)

    def remove(self, state: list[int], values: list[int]) -> int:  # wrong
        return 0

    def compute_result(self, state: int) -> float:  # wrong
        return state


class Mean(udm.AlgebraicUDA[tuple[float, int]]):
    def lift(self, value: float) -> tuple[float, int]:
        return value, 1

    def combine(self, a: tuple[float, int], b: tuple[float, int]) -> float:  # wrong
        return a[0] + b[0]

    def lower(self, partial: tuple[float, int]) -> float:
        return partial[0] / partial[1]


class Alarms(udm.TimeSensitiveUDO[list[udm.Event[dict[str, int]]], Alarm]):
    def compute_result(self, events: list[udm.Event[dict[str, int]]], window: udm.Window) -> Iterator[udm.Event[Alarm]]:
        yield udm.Event(window.start, window.end, Alarm(events[0].payload["level"]))
        yield udm.Event(window.start, window.end, events[0].payload)  # wrong


class Count(udm.Scan[int]):
    def create_state(self) -> int:
        return 0

    def step(self, state: int, payload: dict[str, Any]) -> list[Alarm]:  # wrong
        return []


class Silence(udm.TimeSensitiveScan[int | None]):
    def create_state(self) -> None:
        return None

    def step(self, state: int | None, event: udm.Event, clock: udm.Clock) -> tuple[int, list[udm.Event]]:
        return event.start, []

    def next_timer(self, state: int) -> int:  # wrong
        return state + 10


class Kinds(udm.MergeableUDA[set[str], list[str], int]):
    def create_state(self) -> set[str]:
        return set()

    def add(self, state: set[str], values: list[str]) -> set[str]:
        return state | set(values)

    def merge(self, state: set[str], other: set[str]) -> None:  # wrong
        state |= other

    def compute_result(self, state: set[str]) -> int:
        return len(state)


class Score(udm.UDF[float]):
    def __call__(self, amount: float, shop: str) -> float:
        return amount


class Label(udm.UDF[float]):
    def __call__(self, amount: float) -> str:  # wrong
        return ""


mode: Emit = "eager"
rows = tp.points("a", time="t", lateness="5m", late="adjust", unit="ms")
windows = rows.with_columns(s=tp.call(Score, "v", "k")).group_by("k").window(tp.Tumbling("1m"), clip="none")
windows.aggregate(a=agg.call(Bare, "v"), b=agg.call(Total(), "v"), c=agg.call("median", "v"))
windows.apply(Alarms).join(rows.scan(Count).union(rows.scan(Silence)), on="k", how="left")
runner = Runner(rows, GrowingFile("a.csv", format="csv"), FileSink("b", format="jsonl"), "state", emit={"q": mode})

tp.points("a", time="t", late="dorp")  # wrong
tp.points("a", time="t", latenes="5m")  # wrong
tp.intervals("a", start="t", end="u", unit="minutes")  # wrong
tp.edges("a", time="t", invalid="adjust")  # wrong
tp.changes("a", clock="float")  # wrong
tp.upserts("a", time="t", id="id", resolution="ms")  # wrong
rows.window(10)  # wrong
rows.window(tp.Tumbling)  # wrong
rows.window(tp.Tumbling(10), members="first")  # wrong
rows.window(tp.Tumbling(10), timestamps="start")  # wrong
rows.window(tp.Calendar("fortnight"))  # wrong
rows.window(tp.Count(3, by="middle"))  # wrong
rows.group_by("k").aggregate(n=agg.count())  # wrong
windows.apply(Bare)  # wrong
windows.aggregate(x=agg.call(Alarms))  # wrong
windows.aggregate(x=agg.call(Score, "v"))  # wrong
rows.scan(Total)  # wrong
rows.join(rows, how="sideways")  # wrong
rows.band_join(rows, time="earlier")  # wrong
rows.to_points(at="middle")  # wrong
rows.match("a b", contiguity="loose")  # wrong
rows.match("a b", contiguity="skip", consume="nothing")  # wrong
rows.asof_join(rows, direction="nearest")  # wrong
rows.window_join(rows, closed="open")  # wrong
agg.sum("v").over("1h", closed="open")  # wrong
col("t").dt.truncate("decade")  # wrong
tp.run(rows, [], emit="early")  # wrong
tp.Engine().start(windows)  # wrong
runner.run(until="done")  # wrong
Runner(rows, [], print, "state", emit={"q": "finale"})  # wrong
files.read("a", format="xls")  # wrong
files.read("a", decimal=";")  # wrong
files.write([], "a", format="xlsx")  # wrong
kafka.Topic("localhost:9092", "a", on_loss="ignore")  # wrong
spark.run(rows, {}, emit="append")  # wrong
timeline.trace(rows, [], emit="all")  # wrong
udm.library.TimeWeightedAverage(over="day")  # wrong
