"""Three roles around a stock feed whose trades come out of order, and are amended or cancelled afterwards.

A module writer knows markets, a query writer knows what the desk wants to see, and only the engine knows
about the disorder.
"""

import random
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

import pyarrow as pa

import temporal as tp
import udm
from temporal import agg, col

OPENING = datetime(2025, 3, 3, 14, 30, tzinfo=UTC)
OPENING_CENTS = {"ACME": 12_000, "BOLT": 4_500, "CRUX": 30_000}
TRADING_SECONDS = 30 * 60
LONGEST_DELAY = 40
"""In seconds, from a trade to its report, and again from the report to a correction."""
TICK = timedelta(microseconds=1)

Report = tp.Insert | tp.Retract


# The module writer's part: no module mentions arrival order or corrections.
@udm.register("average_paid", version="1.0")
class AveragePaid(udm.IncrementalUDA):
    """The mean price of a share in dollars, from (cents, shares). Integers let `remove` undo `add`."""

    def create_state(self) -> tuple[int, int]:
        return 0, 0

    def add(self, state: tuple[int, int], trades: list[tuple[int, int]]) -> tuple[int, int]:
        paid, volume = state
        for cents, shares in trades:
            paid, volume = paid + cents * shares, volume + shares
        return paid, volume

    def remove(self, state: tuple[int, int], trades: list[tuple[int, int]]) -> tuple[int, int]:
        return self.add(state, [(cents, -shares) for cents, shares in trades])

    def compute_result(self, state: tuple[int, int]) -> float | None:
        paid, volume = state
        return paid / volume / 100 if volume else None


@udm.register("sell_off", version="1.0")
class SellOff(udm.TimeSensitiveUDO):
    """A point at the window's first trade that is `percent` below the high before it."""

    reads = ("cents",)
    output = {"high": float, "price": float}
    time_bound = True  # an alert depends on no later trade, so it can be final before its window ends

    def __init__(self, percent: float) -> None:
        self.percent = percent

    def compute_result(self, events: list[udm.Event], window: udm.Window) -> Iterator[udm.Event]:
        high = 0
        for event in events:
            cents = event.payload["cents"]
            high = max(high, cents)
            if 100 * (high - cents) >= self.percent * high:
                yield udm.Event(event.start, event.start + 1, {"high": high / 100, "price": cents / 100})
                return


# The query writer's part: modules are known only by name. "ohlc" comes from udm.library.
TRADES = tp.changes("trades", id="trade", lateness=timedelta(seconds=2 * LONGEST_DELAY), late="error")
WINDOWS = TRADES.where(col("shares") >= 100).group_by("symbol").window(tp.Tumbling("5m"))
QUERIES = {
    "bars": WINDOWS.aggregate(
        trades=agg.count(),
        average=agg.call("average_paid", ["cents", "shares"]),
        ohlc=agg.call("ohlc", col("cents") / 100),
    ),
    "alerts": WINDOWS.apply("sell_off", percent=1.5),
}


def generate_feed(seed: int = 1) -> list[Report]:
    """A trade a second, in order of arrival. Some are first reported at a wrong price, some cancelled."""
    chance, prices = random.Random(seed), dict(OPENING_CENTS)
    arrivals: list[tuple[float, Report]] = []
    for second in range(TRADING_SECONDS):
        symbol = chance.choice(list(prices))
        prices[symbol] = round(prices[symbol] * chance.gauss(1, 0.001))
        shares = chance.choice([10, 100, 200, 500])
        trade = {"trade": second, "symbol": symbol, "cents": prices[symbol], "shares": shares}

        time, fate = OPENING + timedelta(seconds=second), chance.random()
        reports: list[Report] = [tp.Insert(time, time + TICK, trade)]
        if fate < 0.01:
            reports.insert(0, tp.Insert(time, time + TICK, trade | {"cents": prices[symbol] * 9 // 10}))
        elif fate < 0.02:
            reports.append(tp.Retract(time, time + TICK, time, trade))

        arrival = float(second)
        for report in reports:
            arrival += chance.uniform(0, LONGEST_DELAY)
            arrivals.append((arrival, report))
    return [report for _, report in sorted(arrivals, key=lambda pair: pair[0])]


# The engine's part: it answers early, and takes back what later reports prove wrong.
def run_live(feed: list[Report], reports_per_push: int = 10) -> dict[str, list[tp.Changes]]:
    engine = tp.Engine()
    output: dict[str, list[tp.Changes]] = {name: [] for name in QUERIES}
    for name, query in QUERIES.items():
        engine.start(query, emit="speculative", sink=output[name].append, name=name)
    for first in range(0, len(feed), reports_per_push):
        engine.push("trades", feed[first : first + reports_per_push])
    engine.finish()
    return output


def sorted_rows(history: pa.Table) -> list[dict[str, Any]]:
    return sorted(history.to_pylist(), key=lambda row: (row["_start"], row["symbol"]))


def results_in(output: list[tp.Changes]) -> list[Report]:
    return [change for changes in output for change in changes if not isinstance(change, tp.Cti)]


def verb(change: Report) -> str:
    return "insert" if isinstance(change, tp.Insert) else "retract"


def main() -> None:
    feed = generate_feed()
    output = run_live(feed)
    print(f"{len(feed):,} reports of {TRADING_SECONDS:,} trades, out of order and with corrections.")

    print("\nACME's first five-minute bar, as stragglers come in:")
    for change in results_in(output["bars"]):
        if change.start == OPENING and (bar := change.payload)["symbol"] == "ACME":
            figures = f"average {bar['average']:.3f}, close {bar['ohlc']['close']:.2f}"
            print(f"  {verb(change):8}{bar['trades']} trades, {figures}")

    print("\nThe sell-offs that still stand at the end:")
    for row in sorted_rows(tp.history(output["alerts"])):
        print(f"  {row['_start']:%H:%M:%S} {row['symbol']} from {row['high']:.2f} to {row['price']:.2f}")

    print()
    for name, query in QUERIES.items():
        counts = Counter(map(verb, results_in(output[name])))
        remaining = sorted_rows(tp.history(output[name]))
        if remaining != sorted_rows(tp.evaluate(query, feed)):
            raise SystemExit(f"The live {name} differ from those of the whole history.")
        print(
            f"{name}: {counts['insert']} inserted, {counts['retract']} retracted, "
            f"and the {len(remaining)} that remain equal evaluate's."
        )


if __name__ == "__main__":
    main()
