import sqlite3
from contextlib import closing
from datetime import datetime

from tests.samples.scripts import load_sample


def test_the_table_is_right_through_two_upgrades(tmp_path, monkeypatch):
    monkeypatch.delenv("DATABASE_URL", raising=False)
    sample = load_sample("shop_service")
    sample["demonstrate"](tmp_path)

    minutes, orders = {}, sample["generate"]()
    for order in orders:
        minutes.setdefault((order["time"].replace(second=0), order["shop"]), []).append(order["cents"])
    seen_whole_from = datetime(2025, 3, 1, 9, 51)
    expected = [(*key, sum(each), max(each) if key[0] >= seen_whole_from else None) for key, each in minutes.items()]
    with closing(sqlite3.connect(tmp_path / "shop.db")) as database:
        rows = database.execute("select _start, shop, cents, largest from takings order by 1, 2").fetchall()
    assert [(datetime.fromisoformat(start), *rest) for start, *rest in rows] == sorted(expected)
    large = [order for order in orders[2430:] if order["cents"] > 9_900]
    assert len((tmp_path / "large.jsonl").read_text().splitlines()) == len(large) > 0
