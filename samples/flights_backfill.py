"""Backfills the flights of 2013 on Spark up to December, and carries on live into SQLite.

The service starts from the state that Spark leaves, and is stopped and started as each week of December comes in.
In the end, the database equals one evaluation of the whole year.
"""

import argparse
import contextlib
import sqlite3
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from flights import console, has_java, in_the_air, load_flights, spark_session, step

import temporal as tp
from adapters import files, spark
from adapters.runner import Folder, Runner
from adapters.sql import SqlSink

CUT = datetime(2013, 12, 1, tzinfo=UTC)
WEEK = timedelta(days=7)
QUERY = in_the_air(tp.intervals("flights", start="takeoff", end="landing", lateness="20m"))


def backfill(flights: pa.Table, master: str, folder: Path) -> None:
    with spark_session(master) as session, step("Backfilling up to December on Spark"):
        settled = spark.backfill(QUERY, spark.write(flights, session), until=CUT, checkpoint=folder / "state")
        settled.write.parquet(str(folder / "settled"))


def serve_december(flights: pa.Table, url: str, folder: Path) -> None:
    """The feed begins a week early. The runner passes over that week, which Spark has had."""
    (folder / "feed").mkdir()
    runner = Runner(QUERY, Folder(folder / "feed"), SqlSink(url, "live"), folder / "state", emit="speculative")
    with step("Carrying on live"):
        for first in (CUT + number * WEEK for number in range(-1, 5)):
            week = flights.filter((pc.field("takeoff") >= first) & (pc.field("takeoff") < first + WEEK))
            files.write(week.sort_by("takeoff"), folder / "feed" / f"{first:%Y-%m-%d}.csv")
            runner.run(until="idle")
        summary = runner.run(until="end")
    console.print(f"The service read {summary.read:,} flights, and rejected {summary.rejected}.")


def copy_settled(url: str, folder: Path) -> None:
    rows = tp.intervals("settled", start="_start", end="_end")
    with step("Copying Spark's results into SQLite"):
        Runner(rows, Folder(folder / "settled"), SqlSink(url, "settled"), folder / "copy").run(until="end")


def read_all(path: Path) -> list[tuple]:
    """Makes the view that has both Spark's results and the service's, and reads it."""
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("CREATE VIEW in_the_air AS SELECT * FROM settled UNION ALL SELECT * FROM live")
        for table in ("settled", "live"):
            console.print(f"{database.execute(f'SELECT count(*) FROM {table}').fetchone()[0]:,} results are {table}.")
        rows = database.execute("SELECT * FROM in_the_air").fetchall()
    return [(datetime.fromisoformat(start), datetime.fromisoformat(end), *rest) for start, end, *rest in rows]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--master", default="local-cluster[2,1,1024]", help="a local master (default: %(default)s)")
    parser.add_argument("--months", type=int, choices=range(1, 12), default=11, help="of history (default: 11)")
    parser.add_argument("--database", type=Path, default="flights.db", help="a new file (default: %(default)s)")
    options = parser.parse_args()
    if options.database.exists():
        parser.error(f"{options.database} is there already. Delete it, or give another with --database.")
    if not has_java():
        sys.exit("Spark needs Java 17 or later, which was not found.")

    flights = load_flights().filter(pc.field("takeoff") >= CUT.replace(month=12 - options.months))
    with tempfile.TemporaryDirectory() as name:
        url, folder = f"sqlite:///{options.database}", Path(name)
        backfill(flights, options.master, folder)
        serve_december(flights, url, folder)
        copy_settled(url, folder)
    found, expected = read_all(options.database), tp.evaluate(QUERY, flights).to_pylist()
    if sorted(found) != sorted(tuple(row.values()) for row in expected):
        console.print("The database differs from one evaluation of all the flights.", style="bold red")
        return 1
    console.print(f"All {len(found):,} results equal one evaluation of {len(flights):,} flights.", style="bold green")
    return 0


if __name__ == "__main__":
    sys.exit(main())
