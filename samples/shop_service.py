"""A service for a shop's orders: takings by the minute in a database, and large orders in a file.

    python samples/shop_service.py FOLDER            follows FOLDER/orders.jsonl until it is stopped
    python samples/shop_service.py FOLDER --demo     makes up orders, and goes through a deployment and two upgrades

It reads the older orders in FOLDER/archive first. To use PostgreSQL, set DATABASE_URL.
"""

import argparse
import json
import os
import random
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import temporal as tp
from adapters.runner import Backfill, FileSink, GrowingFile, Runner
from adapters.sql import SqlSink
from temporal import agg, col

GOES_LIVE = datetime(2025, 3, 1, 9, 30)
SHOPS = ("north", "south")

ORDERS = tp.points("orders", time="time", lateness="2m")
MINUTES = ORDERS.group_by("shop").window(tp.Tumbling("1m"))

# A new query keeps the others' state. An added aggregate does too, but needs `evolve`: it is null in the minutes
# that were open at the upgrade, since it has not seen all of their orders.
FIRST = {"takings": MINUTES.aggregate(cents=agg.sum("cents"))}
SECOND = FIRST | {"large": ORDERS.where(col("cents") > 9_900)}
THIRD = SECOND | {"takings": MINUTES.aggregate(cents=agg.sum("cents"), largest=agg.max("cents"))}


def service(folder: Path, queries: dict[str, tp.Stream], **options: Any) -> Runner:
    database = os.environ.get("DATABASE_URL", f"sqlite:///{folder / 'shop.db'}")
    sinks = {"takings": SqlSink(database, "takings"), "large": FileSink(folder / "large.jsonl")}
    orders = Backfill(folder / "archive", then=GrowingFile(folder / "orders.jsonl"), at=GOES_LIVE)
    return Runner(
        queries, orders, {name: sinks[name] for name in queries}, folder / "state", emit={"takings": "eager"}, **options
    )


def generate(seed: int = 1) -> list[dict[str, Any]]:
    """An hour of orders, half of it before the service goes live."""
    chance, began = random.Random(seed), GOES_LIVE - timedelta(minutes=30)
    return [
        {"time": began + timedelta(seconds=second), "shop": chance.choice(SHOPS), "cents": chance.randrange(10_000)}
        for second in range(3600)
    ]


def append(path: Path, orders: list[dict[str, Any]]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a", encoding="utf-8") as file:
        file.writelines(json.dumps(order, default=datetime.isoformat) + "\n" for order in orders)


def demonstrate(folder: Path) -> None:
    orders = generate()
    for shop in SHOPS:  # the archive and the live file overlap by five minutes
        append(folder / "archive" / f"{shop}.jsonl", [order for order in orders[:2000] if order["shop"] == shop])
    steps = [
        ("deployed", FIRST, orders[1700:2430], False),
        ("with a new query", SECOND, orders[2430:3030], False),
        ("with an added aggregate", THIRD, orders[3030:], True),
    ]
    for title, queries, arriving, evolve in steps:
        append(folder / "orders.jsonl", arriving)
        runner = service(folder, queries, evolve=evolve)
        summary, final_until = runner.run(until="idle"), runner.stats()["queries"]["takings"]["cti"]
        print(f"{title}: {summary.read:,} orders read, {summary.rejected} rejected, final until {final_until:%H:%M}")
    if "DATABASE_URL" not in os.environ:
        with closing(sqlite3.connect(folder / "shop.db")) as database:
            print("shop, cents, minutes, minutes with a largest order")
            for row in database.execute("select shop, sum(cents), count(*), count(largest) from takings group by 1"):
                print(*row, sep=", ")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--demo", action="store_true")
    arguments = parser.parse_args()
    if arguments.demo:
        demonstrate(arguments.folder)
    else:
        service(arguments.folder, THIRD, metrics_port=9464).run()
