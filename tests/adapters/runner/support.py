import json

import temporal as tp
from temporal import agg

CLICKS = tp.points("clicks", time="t", lateness=5)
TOTALS = CLICKS.group_by("user").window(tp.Hopping(20, 10)).aggregate(n=agg.count(), total=agg.sum("v"))


def clicks(count, first=0):
    """A little out of order, but never late."""
    return [{"t": n - n * 7 % 5, "user": f"u{n * n % 3}", "v": n % 11} for n in range(first, first + count)]


def append(path, rows):
    with path.open("a") as file:
        file.writelines(json.dumps(row) + "\n" for row in rows)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def multiset(rows):
    return sorted(json.dumps(row, default=str) for row in (rows if isinstance(rows, list) else rows.to_pylist()))
