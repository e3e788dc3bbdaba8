"""The engine, batch by batch in arrival order, beside engines that hold all the rows at once."""

import functools

import pyarrow as pa

import temporal as tp
from tests.benchmarks import peers
from tests.benchmarks.timing import BATCH, digest, raced, readings, require_equal, streamed
from tests.benchmarks.workloads import QUERIES

MILLIONS = dict.fromkeys(QUERIES, 2) | {"sessions": 5, "snapshots": 5, "band join": 3}
MILLIONS |= dict.fromkeys(("tumbling", "hopping", "compiled UDA"), 20)
BYTEWAX_ROWS = 300_000


def feeds_for(name, rows, **keys):
    return {source: readings(rows, seed=n, **keys) for n, source in enumerate("ab" if name == "band join" else "a")}


def bytewax_speed(name):
    """It gets fewer rows, in proportion to its speed."""
    feeds = feeds_for(name, BYTEWAX_ROWS)
    ((seconds, result),) = raced(functools.partial(peers.BYTEWAX[name], **feeds), rounds=1)
    require_equal(digest([result]), digest([tp.evaluate(QUERIES[name], feeds)]))
    return f"{BYTEWAX_ROWS / seconds / 1e6:.2f}"


def race(name, rows, **keys):
    feeds = feeds_for(name, rows, **keys)
    batches = {source: table.to_batches(BATCH) for source, table in feeds.items()}
    rivals = [peers.LOOPS[name]] if name in peers.LOOPS else [peers.POLARS[name], peers.DUCKDB[name]]
    outcomes = raced(lambda: streamed(QUERIES[name], batches), *(functools.partial(each, **feeds) for each in rivals))
    for _, result in outcomes[1:]:
        require_equal(digest(outcomes[0][1]), digest([pa.table(result.select(["total"]))]))
    ours, *theirs = (rows * len(feeds) / seconds / 1e6 for seconds, _ in outcomes)
    bytewax = bytewax_speed(name) if name in peers.BYTEWAX and not keys else ""
    figures = [f"{speed:.1f}" for speed in (ours, *theirs)] + [""] * (2 - len(theirs))
    title = f"{name}, {keys['keys']:,} text keys" if keys else name
    print(f"| {title}", *figures, bytewax, f"{ours / max(theirs):.2f} |", sep=" | ", flush=True)


def main():
    print("| million events/s | Spanwise | Polars, or a loop | DuckDB | Bytewax | ratio to the best |")
    print("|---|---|---|---|---|---|")
    for name, millions in MILLIONS.items():
        race(name, millions * 10**6)
    for name in ("tumbling", "hopping", "sessions", "snapshots"):
        race(name, 5 * 10**6, keys=3000, text_keys=True)


if __name__ == "__main__":
    main()
