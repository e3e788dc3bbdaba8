"""Queries 3, 4, 5, 7 and 8 of NEXMark, the online-auction benchmark, live over feeds that are out of order.

All five run in one engine. The windows are seconds long, to suit two minutes of generated auctions.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa

import temporal as tp
from temporal import agg, col

BEGAN = datetime(2025, 1, 1)
LATENESS = timedelta(seconds=3)
CITIES = {"OR": "Portland", "ID": "Boise", "CA": "Fresno", "WA": "Seattle", "AZ": "Phoenix", "WY": "Casper"}
NAMES = ["Ada", "Bo", "Chen", "Dara", "Emeka", "Farah", "Gus", "Hana"]

PEOPLE = tp.points("people", time="time", lateness=LATENESS, late="error")
AUCTIONS = tp.intervals("auctions", start="time", end="expires", lateness=LATENESS, late="error")
BIDS = tp.points("bids", time="time", lateness=LATENESS, late="error")


def local_items() -> tp.Stream:
    """Query 3: who is selling in category 10 from Oregon, Idaho or California?"""
    sellers = PEOPLE.where(col("state").is_in(["OR", "ID", "CA"])).with_duration(None)
    openings = AUCTIONS.where(col("category") == 10).to_points()
    return openings.join(sellers, on={"seller": "person"}).select("name", "city", "state", "auction")


def average_closing_prices() -> tp.Stream:
    """Query 4: the mean winning price in each category, over the auctions that have closed so far."""
    # The join needs no condition on time: a bid outside its auction's lifetime overlaps nothing.
    valid_bids = BIDS.join(AUCTIONS, on="auction")
    # Moved to the close, an auction's bids share a lifetime, which is what `top` ranks within.
    at_close = valid_bids.with_duration(col("expires") - col("time")).to_points(at="end")
    winners = at_close.select("auction", "category", "price").top(1, by="price", per="auction")
    return (
        winners.with_duration(None)
        .group_by("category")
        .window(tp.Snapshot())
        .aggregate(sold=agg.count(), mean_price=agg.mean("price"))
    )


def hot_items() -> tp.Stream:
    """Query 5: every 2 seconds, the auctions with the most bids in the last 10."""
    # Hopping windows overlap. As points at their ends, their results meet only those of the same window.
    counts = BIDS.group_by("auction").window(tp.Hopping("10s", "2s"), timestamps="end")
    bid_counts = counts.aggregate(bids=agg.count())
    # NEXMark wants all of a tie, where `top(1)` would choose one.
    most = bid_counts.window(tp.Snapshot()).aggregate(bids=agg.max("bids"))
    return bid_counts.join(most, on="bids")


def highest_bids() -> tp.Stream:
    """Query 7: the highest bids of each 10 seconds."""
    highest = BIDS.window(tp.Tumbling("10s")).aggregate(price=agg.max("price"))
    return BIDS.join(highest, on="price").select("auction", "bidder", "price")


def new_sellers() -> tp.Stream:
    """Query 8: who registered and opened an auction within the same 10-second window?"""
    period = tp.Tumbling("10s")
    opened = AUCTIONS.group_by("seller").window(period, members="start").aggregate(auctions=agg.count())
    return PEOPLE.join(opened, on={"person": "seller"}).select("person", "name", "auctions")


QUERIES = {
    "Q3, local items": local_items(),
    "Q4, average closing prices": average_closing_prices(),
    "Q5, hot items": hot_items(),
    "Q7, highest bids": highest_bids(),
    "Q8, new sellers": new_sellers(),
}


def generate(people: int = 400, seconds: int = 120, seed: int = 2002) -> dict[str, pa.Table]:
    """People, auctions and bids, in NEXMark's proportions of 1 to 3 to 46."""
    random = np.random.default_rng(seed)
    auctions, bids = 3 * people, 46 * people

    def times(count: int) -> np.ndarray:
        # Starting at zero gives the first auction a seller, and the first bid an auction.
        ms = np.sort(np.append(0, random.integers(seconds * 1000, size=count - 1)))
        return np.datetime64(BEGAN) + ms.astype("timedelta64[ms]")

    def recent(created: np.ndarray, at: np.ndarray, typical_age: int) -> np.ndarray:
        """For each time, the number of something that exists by then. Newer ones are likelier."""
        existing = np.searchsorted(created, at, side="right")
        return np.maximum(existing - random.geometric(1 / typical_age, len(at)), 0)

    registered, opened, placed = times(people), times(auctions), times(bids)
    states = random.choice(list(CITIES), people)
    tables = {
        "people": {
            "time": registered,
            "person": np.arange(people),
            "name": random.choice(NAMES, people),
            "city": [CITIES[state] for state in states],
            "state": states,
        },
        "auctions": {
            "time": opened,
            "expires": opened + random.integers(1_000, 20_000, auctions).astype("timedelta64[ms]"),
            "auction": np.arange(auctions),
            "seller": recent(registered, opened, 20),
            "category": random.integers(10, 15, auctions),
        },
        "bids": {
            "time": placed,
            "auction": recent(opened, placed, 30),
            "bidder": recent(registered, placed, 50),
            "price": random.integers(1, 1_000, bids),
        },
    }
    return {source: pa.table(columns) for source, columns in tables.items()}


def deliveries(feeds: Mapping[str, pa.Table], seed: int = 1) -> Iterator[tuple[str, pa.Table]]:
    """Each second's arrivals. A row takes up to `LATENESS`, so a bid may come before its auction."""
    random = np.random.default_rng(seed)
    arrival_second = {}
    for source, rows in feeds.items():
        sent = (rows["time"].to_numpy() - np.datetime64(BEGAN)) / np.timedelta64(1, "s")
        # Waiting for the delivery adds up to a second.
        arrival_second[source] = (sent + random.uniform(0, LATENESS.seconds - 1, len(rows))).astype(int)
    for second in np.unique(np.concatenate(list(arrival_second.values()))):
        for source, rows in feeds.items():
            yield source, rows.filter(arrival_second[source] == second)


def run_live(feeds: Mapping[str, pa.Table], emit: str = "final") -> dict[str, pa.Table]:
    engine = tp.Engine()
    queries = [engine.start(stream, emit, name=name) for name, stream in QUERIES.items()]
    for source, rows in deliveries(feeds):
        engine.push(source, rows)
    engine.finish()
    return {query.name: tp.history(query.read()) for query in queries}


def main() -> None:
    feeds = generate()
    print(", ".join(f"{len(rows):,} {source}" for source, rows in feeds.items()))
    for name, results in run_live(feeds).items():
        print(f"\n{name}: {len(results):,} results, ending with")
        for row in results.drop_columns("_end").to_pylist()[-2:]:
            time = row.pop("_start")
            shown = {key: round(value, 2) if isinstance(value, float) else value for key, value in row.items()}
            print(f"  {time:%X}", *(f"{key}={value}" for key, value in shown.items()), sep="  ")


if __name__ == "__main__":
    main()
