"""Edits and refreshed tables at a restart of micro-batches, held to what the engine's own tests ask of it."""

import math

import pyarrow as pa
import pytest

import temporal as tp
from temporal import agg, col
from temporal.hosting import declarations
from tests import oracle
from tests.adapters.micro_batches import Host, cti, log_small_states, with_kinds
from tests.adapters.queries import POINTS, counted
from tests.oracle.changes import ticks
from tests.properties import test_edits as edits
from tests.properties.harness import EXAMPLES

pytestmark = pytest.mark.filterwarnings("ignore:A tie between events")


def schema_of(name):
    heads = {"named": "_start _end _new_end id", "plain": "_start _end _new_end"}.get(name, "t u")
    return pa.schema([("_kind", pa.string()), *((each, pa.int64()) for each in f"{heads} k v x era".split())])


def as_row(item):
    match item:
        case ("Insert", start, end, row):
            return {"_kind": "insert", "_start": start, "_end": end} | row
        case ("Retract", start, end, new_end, row):
            return {"_kind": "retract", "_start": start, "_end": end, "_new_end": new_end} | row
        case ("Cti", time):
            return {"_kind": "cti", "_start": time}
    return item


def hosted_run(texts, feed, rng, *, tables=lambda era: edits.table(0)):
    """`edits.edited_run`, in micro-batches."""
    emit, era, output = rng.choice(["final", "speculative", "eager"]), 0, []
    sources = declarations(edits.plan(texts[0], tp)).keys()

    def started(states):
        inputs = {name: pa.Table.from_pylist(tables(era)) if name == "names" else schema_of(name) for name in sources}
        host = Host(edits.plan(texts[era], tp, 4 + era % 2), inputs, emit, 2, states, evolve=True)
        host.output = output
        return host

    host = started(None)
    for now, pushes in feed.rounds.items():
        if now in feed.cuts or rng.random() < 0.1:
            era += now in feed.cuts
            host = started(host.states)
        news = {name: list(map(as_row, items)) for name, items in pushes if name in sources}
        host.run({name: pa.Table.from_pylist(rows, schema_of(name)) for name, rows in news.items()})
    host.run({name: cti(schema_of(name)) for name in sources - {"names"}})
    return events_in(output), None, emit


def events_in(output):
    rows = tp.history(output).to_pylist()
    return [oracle.Event(row.pop("_start"), ticks(row.pop("_end")), row) for row in rows]


@pytest.mark.parametrize("number", range(math.ceil(8 * EXAMPLES)))
@pytest.mark.parametrize("name", ["earlier_filters_and_formulas", "steps_between_operators", "a_refreshed_table"])
def test_edits_do_what_they_do_in_one_engine(name, number, monkeypatch):
    log_small_states(monkeypatch)
    monkeypatch.setattr(edits, "edited_run", hosted_run)
    getattr(edits, f"test_{name}")(5 * number)


def sales(*rows):
    return with_kinds(pa.table(dict(zip("tkjv", zip(*rows, strict=True), strict=True))))


def restarted(before, after, emit="eager", *, later=None, **options):
    """The history when the edit comes after two micro-batches."""
    first, later = sales((1, 1, 2, 5)), sales((3, 1, 2, 7), (12, 2, 1, 8)) if later is None else later
    host = Host(before, first.schema, emit)
    output = [host.run(first), host.run(sales((2, 2, 1, 6)))]
    host = Host(after, later.schema, emit, states=host.states, **options)
    output += [host.run(later), host.run(cti(later.schema))]
    names = output[-1].column_names
    output = [pa.concat_tables([each, output[-1][:0]], promote_options="default").select(names) for each in output]
    return sorted((tuple(row.values()) for row in tp.history(output).to_pylist()), key=lambda row: row[:3])


TENS = POINTS.group_by("k").window(tp.Tumbling(10))


@pytest.fixture(params=[0, 3], ids=["snapshots", "logs"])
def _either_storage(request, monkeypatch):
    log_small_states(monkeypatch, request.param)


@pytest.mark.usefixtures("_either_storage")
@pytest.mark.parametrize("emit", ["final", "eager"])
class TestEdits:
    def test_a_last_filter_needs_nothing_and_applies_to_what_was_shown(self, emit):
        query = TENS.aggregate(n=agg.count())
        assert restarted(query, query.where(col("n") > 1), emit) == [(0, 10, 1, 2)]

    def test_aggregates_come_and_go(self, emit):
        before, after = TENS.aggregate(n=agg.count(), gone=agg.max("j")), TENS.aggregate(n=agg.count(), s=agg.sum("v"))
        with pytest.raises(tp.SnapshotError, match="evolve=True"):
            restarted(before, after, emit)
        if emit != "final":
            with pytest.raises(tp.SnapshotError, match=r"removes the columns \['gone'\]"):
                restarted(before, after, emit, evolve=True)
            after = after.with_columns(gone=tp.lit(None).cast(int))
        found = [row[:5] for row in restarted(before, after, emit, evolve=True)]
        assert found == [(0, 10, 1, 2, None), (0, 10, 2, 1, None), (10, 20, 2, 1, 8)]

    def test_an_aggregate_that_needs_the_order_of_rows(self, emit):
        after = TENS.aggregate(n=agg.count(), last=agg.last("v"))
        assert restarted(TENS.aggregate(n=agg.count()), after, emit, evolve=True)[-1] == (10, 20, 2, 1, 8)

    def test_the_input_gains_a_column(self, emit):
        later = sales((3, 1, 2, 7), (12, 2, 1, 8)).append_column("w", [[10, 20]])
        before = TENS.aggregate(n=agg.count())
        with pytest.raises(tp.SnapshotError, match=r"other columns.*evolve=True"):
            restarted(before, before, emit, later=later)
        after = TENS.aggregate(n=agg.count(), w=agg.sum("w"))
        assert restarted(before, after, emit, later=later, evolve=True)[::2] == [
            (0, 10, 1, 2, None),
            (10, 20, 2, 1, 20),
        ]

    def test_a_column_that_only_passes_through_a_later_stage(self, emit):
        def latest(*names):
            return POINTS.select(*names).to_edges("k")

        found = restarted(latest("k"), latest("k", "v"), emit, evolve=True)
        assert found == [(1, 3, 1, None), (2, 12, 2, None), (3, None, 1, 7), (12, None, 2, 8)]


def twice(**columns):
    first = POINTS.group_by("k").window(tp.Tumbling(10)).aggregate(n=agg.count())
    return counted(first.select(**{name: col(origin) for name, origin in columns.items()}).group_by("a", "b"), 20)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (twice(a="k", b="n"), twice(a="n", b="n")),
        (twice(a="k", b="n"), twice(a="n", b="k")),
        (counted(POINTS.group_by("k")), counted(POINTS.with_columns(k=col("k") / 1).group_by("k"))),
        (counted(POINTS), counted(tp.points("s", time="t", max_jump=100))),
    ],
    ids=["a new cut", "exchanged keys", "a key's type", "one bucket for the source"],
)
def test_an_edit_that_would_move_state_is_refused(before, after):
    with pytest.raises(tp.SnapshotError, match="would move state between buckets"):
        restarted(before, after, evolve=True)
