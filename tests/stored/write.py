"""Writes the stored files that the current format still lacks."""

import itertools
import lzma
import zipfile

import pyarrow as pa
import pytest

import temporal as tp
from adapters import files
from temporal.hosting import live
from temporal.runtime.checkpoint.container import FORMAT_VERSION
from tests.adapters.micro_batches import Host, log_small_states, with_kinds
from tests.stored.queries import CASES, HALF, HERE, QUERIES, feed, halves, inputs, runner, started_together
from tests.stored.situations import SITUATIONS


def write_snapshot(path, name, emit):
    """Its output is left unread, so it holds all that the first half of the feed gave."""
    engine = tp.Engine()
    engine.start(QUERIES[name], emit, name=name, current=name == "snapshots")
    for source, rows in halves(QUERIES[name])[0].items():
        engine.push(source, rows)
    path.write_bytes(lzma.compress(engine.snapshot()))


def write_situation(path, name):
    path.write_bytes(lzma.compress(SITUATIONS[name].reached(pausing=True)[0].snapshot()))


def write_shared(path):
    engine, rows = tp.Engine(), feed("s")
    queries = started_together(engine)
    list(itertools.islice(queries, 2))
    engine.push("s", rows[: HALF // 2])
    next(queries)
    engine.push("s", rows[HALF // 2 : HALF])
    path.write_bytes(lzma.compress(engine.snapshot()))


def write_runner_folder(path):
    first, _ = halves(QUERIES["union"])
    (path / "o").mkdir(parents=True)
    files.write(first["s"], path / "s.csv")
    files.write(first["o"], path / "o" / "1.csv")
    runner(path).run("idle")
    (path / "checkpoint" / "lock").unlink(missing_ok=True)


def write_buckets(path, name):
    first = {source: with_kinds(rows) for source, rows in halves(QUERIES[name])[0].items()}
    host = Host(QUERIES[name], {source: rows.schema for source, rows in first.items()}, "eager", buckets=3)
    with pytest.MonkeyPatch.context() as patch:
        log_small_states(patch, entries=int(name == "join"))
        parts = [{source: rows[part] for source, rows in first.items()} for part in (slice(1), slice(1, None))]
        output = pa.concat_tables(map(host.run, parts))
    with zipfile.ZipFile(path, "w", zipfile.ZIP_LZMA) as archive:
        for place, store in host.states.items():
            for piece, value in store.items():
                archive.writestr(place if piece == live.HEAD else f"{place}:{piece}", value)
        with archive.open("output", "w") as file, pa.ipc.new_stream(file, output.schema) as writer:
            writer.write_table(output)


def write_change_log(path):
    query = QUERIES["hopping-intervals"]
    files.write(tp.run(query, inputs(query)["s"].to_batches(12), emit="eager"), path)


if __name__ == "__main__":
    folder = HERE / f"format-{FORMAT_VERSION}"
    wanted = {f"snapshots/{name}.{emit}.xz": (write_snapshot, name, emit) for name, emit in CASES}
    wanted |= {f"situations/{name}.xz": (write_situation, name) for name in SITUATIONS}
    wanted |= {f"changes.{kind}": (write_change_log,) for kind in ("csv", "jsonl", "parquet")}
    wanted |= {"runner": (write_runner_folder,), "shared.xz": (write_shared,), "buckets.zip": (write_buckets, "join")}
    wanted |= {f"buckets-{name}.zip": (write_buckets, name) for name in ("tied-edges", "utc-days", "local-days")}
    for file, (write, *arguments) in wanted.items():
        if not (folder / file).exists():
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            write(folder / file, *arguments)
            print(file)
