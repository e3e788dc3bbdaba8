import functools
import importlib
import inspect
import lzma
import pkgutil
import shutil
import zipfile

import pyarrow as pa
import pytest

import temporal as tp
from adapters import files
from temporal.hosting import live
from temporal.runtime.checkpoint.container import FORMAT_VERSION, decode
from tests.adapters.micro_batches import Host, cti, with_kinds
from tests.stored.queries import CASES, HALF, HERE, IN_HOURS, QUERIES, feed, halves, inputs, runner, started_together
from tests.stored.situations import SITUATIONS

pytestmark = pytest.mark.filterwarnings("ignore:A tie between events")
FORMATS = sorted(HERE.glob("format-*"))
SNAPSHOTS = sorted(HERE.glob("format-*/snapshots/*.xz"))
STORED_SITUATIONS = sorted(HERE.glob("format-*/situations/*.xz"))
CURRENT = HERE / f"format-{FORMAT_VERSION}"
every_format = pytest.mark.parametrize("folder", FORMATS, ids=lambda folder: folder.name)


def as_stored(name, folder):
    """Format 1 had no local days or weeks, so its state opens under the window's spelling in hours."""
    return IN_HOURS.get(name, QUERIES[name]) if folder.name == "format-1" else QUERIES[name]


def in_stored_order(rows, folder):
    """Format 1 ordered tied rows by their columns, and they stay ahead of later ones."""
    if folder.name != "format-1" or rows.column_names != ["t", "k", "v"]:
        return rows
    return pa.concat_tables([rows[:HALF].sort_by([("k", "ascending"), ("v", "ascending")]), rows[HALF:]])


def assert_is_the_answer(changes, query, folder):
    def rounded(table):
        rows = ([round(v, 9) if isinstance(v, float) else v for v in row.values()] for row in table.to_pylist())
        return sorted(map(repr, rows))

    expected = tp.evaluate(query, {name: in_stored_order(rows, folder) for name, rows in inputs(query).items()})
    assert rounded(tp.history(changes).cast(expected.schema)) == rounded(expected) != []


def fields_of(saved):
    """The name and value of each field at any depth, but for those in which the query chooses the names."""
    for each in saved if isinstance(saved, list) else ():
        yield from fields_of(each)
    for name, value in saved.items() if isinstance(saved, dict) else ():
        yield name, value
        if name not in ("options", "aggregates", "since"):
            yield from fields_of(value)


@functools.cache
def stored_fields():
    """For each field in the current format's snapshots, whether any of them has something in it."""
    found = {}
    for path in CURRENT.rglob("*.xz"):
        for name, value in fields_of(decode(lzma.decompress(path.read_bytes()))[1]):
            holds_types = isinstance(value, pa.Table) and name in ("schema", "type", "columns")
            found[name] = found.get(name) or bool(value.column_names if holds_types else value)
    return found


def restored(path, stream=None, data=None):
    name, emit, _ = path.name.split(".")
    engine, stream = tp.Engine(), stream or as_stored(name, path.parents[1])
    query = engine.start(stream, emit, name=name, current=name == "snapshots")
    engine.restore(data or lzma.decompress(path.read_bytes()))
    return engine, query, stream


@pytest.mark.parametrize("path", SNAPSHOTS, ids=lambda path: f"{path.parents[1].name}/{path.stem}")
def test_a_snapshot_carries_on_to_the_answer(path):
    engine, running, query = restored(path)
    for source, rows in halves(query)[1].items():
        engine.push(source, rows)
    engine.finish()
    assert_is_the_answer(running.read(), query, path.parents[1])


@pytest.mark.parametrize("path", SNAPSHOTS, ids=lambda path: f"{path.parents[1].name}/{path.stem}")
def test_a_snapshot_that_is_saved_again_carries_on_to_the_answer(path):
    """The format of this release holds all that an earlier one did, and no field that its own files lack."""
    again = restored(path)[0].snapshot()
    assert {name for name, _ in fields_of(decode(again)[1])} <= stored_fields().keys()
    engine, running, query = restored(path, data=again)
    for source, rows in halves(query)[1].items():
        engine.push(source, rows)
    engine.finish()
    assert_is_the_answer(running.read(), query, path.parents[1])


@pytest.mark.filterwarnings("ignore::temporal.TemporalWarning")
@pytest.mark.parametrize("path", STORED_SITUATIONS, ids=lambda path: f"{path.parents[1].name}/{path.stem}")
def test_a_stored_situation_carries_on_as_an_engine_that_never_stopped(path):
    def histories(engine, running):
        situation.carry_on(engine)
        parts = ([tp.history(each) for each in [query.read(), query.read()] if len(each)] for query in running)
        return [[sorted(map(repr, table.to_pylist())) for table in each] for each in parts]

    situation = SITUATIONS[path.stem]
    expected = histories(*situation.reached())
    assert histories(*situation.restored(lzma.decompress(path.read_bytes()))) == expected
    assert any(rows for query in expected for rows in query)


@every_format
def test_queries_that_shared_their_slices_carry_on(folder):
    engine = tp.Engine()
    *early, (stream, late) = started_together(engine)
    engine.restore(lzma.decompress((folder / "shared.xz").read_bytes()))
    engine.push("s", feed("s")[HALF:])
    engine.finish()
    for each, running in early:
        assert_is_the_answer(running.read(), each, folder)
    whole = tp.evaluate(stream, feed("s")).select(["_start", "k", "n"]).to_pylist()
    found = tp.history(late.read()).select(["_start", "k", "n"]).to_pylist()
    assert sorted(map(repr, found)) == sorted(repr(row) for row in whole if row["_start"] >= 12)


@pytest.mark.parametrize(("name", "spelling"), [("local-days", "24h"), ("utc-weeks", "168h")])
def test_state_from_before_local_days_names_the_spelling_that_opens_it(name, spelling):
    with pytest.raises(tp.SnapshotError, match=rf"Spell it Tumbling\({spelling}\)"):
        restored(HERE / "format-1" / "snapshots" / f"{name}.final.xz", QUERIES[name])


def test_the_current_format_has_a_snapshot_of_every_query():
    written = {path.stem for path in SNAPSHOTS if path.parents[1] == CURRENT}
    assert written == {f"{name}.{emit}" for name, emit in CASES}
    assert {path.stem for path in CURRENT.glob("situations/*")} == set(SITUATIONS)


def test_every_saved_field_has_a_value_in_some_snapshot():
    # A finished engine takes no more input, and only a backfill onto a topic leaves a column out of events' names.
    assert {name for name, has_value in stored_fields().items() if not has_value} == {"finished", "unnamed"}


def test_the_snapshots_hold_every_kind_of_state(monkeypatch):
    modules = [importlib.import_module(each.name) for each in pkgutil.walk_packages(tp.__path__, "temporal.")]
    classes = {kind for module in modules for _, kind in inspect.getmembers(module, inspect.isclass)}
    stateful = {
        kind for kind in classes if kind.__module__.startswith("temporal.") and {"save", "load"} <= set(vars(kind))
    }
    unseen = {kind for kind in stateful if not stateful.intersection(kind.__subclasses__())}

    def watched(kind, load):
        def noting(*arguments, **options):
            unseen.discard(kind)
            return load(*arguments, **options)

        return noting

    for kind in stateful:
        monkeypatch.setattr(kind, "load", watched(kind, kind.load))
    for path in CURRENT.glob("snapshots/*"):
        restored(path)
    for path in CURRENT.glob("situations/*"):
        SITUATIONS[path.stem].restored(lzma.decompress(path.read_bytes()))
    # Only Spark's buckets, which have files of their own, have that ingress.
    assert {kind.__name__ for kind in unseen} == {"BucketIngress"}


@every_format
def test_a_runner_takes_up_from_its_checkpoint(folder, tmp_path):
    shutil.copytree(folder / "runner", tmp_path, dirs_exist_ok=True)
    _, rest = halves(QUERIES["union"])
    with (tmp_path / "s.csv").open("a") as file:
        file.writelines(",".join(map(str, row.values())) + "\n" for row in rest["s"].to_pylist())
    files.write(rest["o"], tmp_path / "o" / "2.csv")
    assert runner(tmp_path).run("end").rejected == 0
    assert_is_the_answer(files.read(tmp_path / "changes.jsonl"), QUERIES["union"], folder)


@every_format
@pytest.mark.parametrize("name", ["join", "tied-edges", "utc-days", "local-days"])
def test_the_buckets_in_a_spark_checkpoint_carry_on(folder, name):
    with zipfile.ZipFile(folder / ("buckets.zip" if name == "join" else f"buckets-{name}.zip")) as archive:
        earlier, states = pa.ipc.open_stream(archive.read("output")).read_all(), {}
        for file in set(archive.namelist()) - {"output"}:
            place, _, piece = file.partition(":")
            states.setdefault(place, {})[piece or live.HEAD] = archive.read(file)
    rest = {source: with_kinds(rows) for source, rows in halves(QUERIES[name])[1].items()}
    query = as_stored(name, folder)
    host = Host(query, {source: rows.schema for source, rows in rest.items()}, "eager", 3, states)
    later = host.run({source: pa.concat_tables([rows, cti(rows.schema)]) for source, rows in rest.items()})
    assert_is_the_answer([earlier, later], query, folder)


@every_format
@pytest.mark.parametrize("kind", ["csv", "jsonl", "parquet"])
def test_a_change_log_folds_to_the_answer(folder, kind):
    assert_is_the_answer(files.read(folder / f"changes.{kind}"), QUERIES["hopping-intervals"], folder)
