"""A new version of a module takes over a snapshot, or is refused by name."""

import itertools

import pyarrow as pa
import pytest

import temporal as tp
import udm
from temporal import agg, col
from tests.adapters.micro_batches import Host, cti, with_kinds
from tests.properties import modules
from tests.stored.queries import BY_KEY, HERE, QUERIES, halves
from tests.stored.test_stored import assert_is_the_answer, restored

POINTS, CHANGES = tp.points("a", time="t", lateness=10), tp.changes("a")
TENS = POINTS.window(tp.Tumbling(10))
TOTAL = TENS.aggregate(x=agg.call("m", "v"))


def repository(*versions, first=1):
    found = udm.Repository()
    for number, module in enumerate(versions, first):
        found.register("m", version=f"{number}.0")(module)
    return found


def derived(base, **members):
    return type(base.__name__, (base,), members)


class Service:
    """Runs a query with one version of its module, and then with the next."""

    def __init__(self, stream, old, rows, emit="final"):
        self._stream, self._emit, self._old, self.output = stream, emit, old, []
        self.engine = tp.Engine(repository=repository(old))
        self.query = self.engine.start(stream, emit)
        self.engine.push("a", rows)

    def upgrade(self, new, *, keeps_old=False, evolve=False):
        self.output.append(self.query.read())
        engine = tp.Engine(repository=repository(self._old, new) if keeps_old else repository(new, first=2))
        query = engine.start(self._stream, self._emit)
        engine.restore(self.engine.snapshot(), evolve=evolve)
        self.engine, self.query = engine, query
        return self

    def finish(self, rows):
        self.engine.push("a", rows)
        self.engine.finish()
        return tp.history([*self.output, self.query.read()])["x"].to_pylist()


def at(*times):
    return [{"t": t, "v": 1} for t in times]


class Sum(udm.UDA):
    def compute_result(self, values) -> int:
        return sum(values)


class Hundreds(udm.IncrementalUDA):
    commutative = True

    def create_state(self):
        return 0

    def add(self, state, values):
        return state + sum(values)

    def remove(self, state, values):
        return state - sum(values)

    def compute_result(self, state) -> int:
        return 100 * state


class Units(udm.Scan):
    output = {"x": int}

    def create_state(self):
        return {"total": 0}

    def step(self, state, payload):
        if not payload["v"]:
            return state, []
        return {"total": state["total"] + payload["v"]}, [{"x": 100 * (state["total"] + payload["v"])}]


class Cents(Units):
    state_version = 2

    def migrate(self, state, from_version):
        assert from_version == 1
        state["total"] *= 100
        return state

    def step(self, state, payload):
        total = state["total"] + 100 * payload["v"]
        return {"total": total}, [{"x": total}] * bool(payload["v"])


class Partial(udm.AlgebraicUDA):
    commutative = True

    def lift(self, value):
        return value

    def combine(self, a, b):
        return a + b

    def lower(self, partial) -> float:
        return partial


class Pair(Partial):
    state_version = 2

    def migrate(self, state, from_version):
        return state > 0, state / 2

    def lift(self, value):
        return value > 0, value / 2

    def combine(self, a, b):
        return a[0] or b[0], a[1] + b[1]

    def lower(self, partial) -> float:
        return 2 * partial[1] if partial[0] else 0.0


@pytest.mark.parametrize("emit", ["final", "speculative", "eager"])
def test_results_that_are_not_final_come_from_the_new_version(emit):
    assert Service(TOTAL, derived(Sum), at(1, 12, 25), emit).upgrade(derived(Hundreds)).finish(at(26)) == [1, 100, 200]


def test_a_result_that_has_begun_stays():
    def giving(*rows):
        return derived(udm.UDO, output={"x": int}, compute_result=lambda self, values: rows)

    for old, expected in ((giving({"x": 1}), [1, 2, 2]), (giving(), [2, 2])):
        rows = [tp.Insert(0, 20, {"v": 1}), tp.Cti(5)]
        service = Service(CHANGES.window(tp.Snapshot()).apply("m"), old, rows, "eager").upgrade(giving({"x": 2}))
        assert service.finish([tp.Insert(8, 20, {"v": 1}), tp.Insert(9, 20, {"v": 1})]) == expected


def test_every_state_that_a_replay_may_need_is_migrated_once():
    rows = [*at(1), {"t": 2, "v": 0}, *at(5)]  # the first two steps leave one object
    service = Service(POINTS.scan("m"), derived(Units), rows, "speculative").upgrade(derived(Cents))
    assert service.finish(at(3, 6)) == [100, 200, 300, 400]


def test_a_scan_may_drop_a_column():
    def giving(**row):
        return derived(Units, output=dict.fromkeys(row, int), step=lambda self, state, payload: (state, [row]))

    service = Service(POINTS.scan("m"), giving(x=1, y=1), at(1)).upgrade(giving(x=2), evolve=True)
    service.output.clear()
    assert service.finish(at(2)) == [1, 2]


@pytest.mark.parametrize("old", [derived(Partial, compiled=each) for each in (False, True)])
@pytest.mark.parametrize("new", [derived(Pair, compiled=each) for each in (False, True)])
def test_partial_results_are_migrated_compiled_or_not(old, new):
    assert Service(TOTAL, old, at(1, 2, 12)).upgrade(new).finish(at(3)) == [3.0, 1.0]


class Kinds(udm.MergeableUDA):
    def create_state(self):
        return set()

    def add(self, state, values):
        return state | set(values)

    merge = add

    def compute_result(self, state) -> int:
        return len(state)


def test_mergeable_states_are_migrated():
    def add(self, state, values):
        return state | set(map(str, values))

    new = derived(Kinds, state_version=2, add=add, migrate=lambda self, state, _: set(map(str, state)))
    assert Service(TOTAL, derived(Kinds), at(1, 12)).upgrade(new).finish([*at(2), {"t": 13, "v": 2}]) == [1, 2]


def test_a_shorter_time_out_fires_no_earlier_than_the_cti():
    def after(gap):
        return derived(modules.Silence, next_timer=lambda self, state: state and state[0] + gap)

    stream = CHANGES.scan("m").select(x=col("_start"))
    assert Service(stream, after(50), [tp.Insert(0, 1, {"v": 1}), tp.Cti(20)]).upgrade(after(5)).finish([]) == [20]


@pytest.mark.parametrize(
    ("old", "new", "mend"),
    [
        (Units, derived(Units, state_version=2), "state_version 2, but .* state_version 1. Give it a method migrate"),
        (Units, derived(Cents, migrate=lambda self, state, _: state["gone"]), "migrate failed with KeyError: 'gone'"),
        (Cents, Units, "State cannot go back"),
    ],
)
def test_a_refusal_names_both_versions_and_loses_nothing(old, new, mend):
    service = Service(POINTS.scan("m"), derived(old), at(1))
    with pytest.raises(tp.SnapshotError, match=r"^Module 'm' has version 2.0 .*version 1.0") as refusal:
        service.upgrade(derived(new))
    refusal.match(mend)
    assert service.upgrade(derived(old)).finish(at(2)) == [100, 200]


def test_another_kind_of_module_is_refused():
    with pytest.raises(tp.SnapshotError, match=r"'m' \(version 2.0, after 1.0\): combine was declared.*new name"):
        Service(TOTAL, derived(Partial), at(1)).upgrade(derived(Sum))


def times(factor):
    return udm.function(output=int)(lambda v: factor * v)


def summed(stream):
    return stream.window(tp.Tumbling(10)).aggregate(x=agg.sum(tp.call("m", "v")))


def test_a_function_of_rows_that_cannot_change_needs_no_old_version():
    assert Service(summed(POINTS), times(1), at(1)).upgrade(times(100)).finish(at(2)) == [101]


@pytest.mark.parametrize("emit", ["final", "eager"])
def test_the_results_of_a_last_function_are_issued_anew(emit):
    stream = TENS.aggregate(n=agg.count()).select(x=tp.call("m", "n"))
    assert Service(stream, times(1), at(1), emit).upgrade(times(100)).finish(at(2)) == [200]


LIVE = [tp.Insert(1, 2, {"v": 1}), tp.Insert(2, 3, {"v": 2})]


@pytest.mark.parametrize("stream", [summed(CHANGES), CHANGES.select(x=tp.call("m", "v"))])
def test_an_event_is_retracted_by_the_version_that_served_it(stream):
    service = Service(stream, times(1), LIVE, "eager")
    with pytest.raises(tp.SnapshotError, match=r"m has version 2.0, but version 1.0 .* Keep both registered"):
        service.upgrade(times(100))
    service.upgrade(times(100), keeps_old=True).engine.push("a", [tp.Insert(3, 4, {"v": 3}), tp.Insert(4, 5, {"v": 4})])
    service.upgrade(times(100), keeps_old=True)
    assert sum(service.finish([tp.Retract(1, 2, 1, {"v": 1}), tp.Retract(4, 5, 4, {"v": 4})])) == 302


def test_a_function_in_a_join_waits_until_its_events_are_settled():
    pairs, later = CHANGES.join(CHANGES, where=tp.call("m", "v") > 1), [tp.Insert(5, 6, {"v": 1})]
    stream = pairs.window(tp.Tumbling(10)).aggregate(x=agg.sum("v"))
    with pytest.raises(tp.SnapshotError, match=r"function 'm' \(version 2.0, after 1.0\)"):
        Service(stream, times(1), LIVE).upgrade(times(100), keeps_old=True)
    assert Service(stream, times(1), [*LIVE, tp.Cti(4)]).upgrade(times(100)).finish(later) == [3]


def test_a_window_type_may_move_only_later_windows():
    def cut_at(*edges):
        def spans(self, since, clock):
            return [span for span in itertools.pairwise(edges) if span[1] > since]

        return derived(udm.ContextFreeWindow, spans=spans)

    service = Service(POINTS.window("m").aggregate(x=agg.count()), cut_at(0, 10, 20), at(1, 7))
    with pytest.raises(tp.SnapshotError, match=r"'m' \(version 2.0, after 1.0\) moves windows that are open"):
        service.upgrade(cut_at(0, 5, 10, 20))
    assert service.upgrade(cut_at(0, 10, 15, 20)).finish(at(8, 11, 16)) == [3, 1, 1]


def test_buckets_are_migrated():
    rows = with_kinds(pa.table({"t": [1, 2, 3, 4], "k": [1, 2, 1, 2], "v": [1, 1, 1, 1]}))
    old, new = repository(derived(Units)).get("m").target, repository(derived(Cents), first=2).get("m").target
    before = Host(POINTS.group_by("k").scan(old), {"a": rows.schema})
    before.run({"a": rows[:2]})
    after = Host(POINTS.group_by("k").scan(new), {"a": rows.schema}, states=before.states)
    after.run({"a": pa.concat_tables([rows[2:], cti(rows.schema)])})
    assert tp.history([*before.output, *after.output])["x"].to_pylist() == [100, 100, 200, 200]


def test_format_1_counts_as_state_version_1():
    class Listed(modules.Trail):
        state_version = 2

        def create_state(self):
            return ()

        def migrate(self, state, from_version):
            return tuple(state.split(";")[:-1])

        def step(self, state, payload):
            return (state := (*state, str(payload["v"]))), [{"trail": ";".join(state) + ";"}]

    path, scan = HERE / "format-1/snapshots/scan.eager.xz", QUERIES["scan"]
    udm.Repository().register("Trail", version="2.1")(Listed)
    engine, running, _ = restored(path, BY_KEY.scan(Listed))
    engine.push("s", halves(scan)[1]["s"])
    engine.finish()
    assert_is_the_answer(running.read(), scan, path.parents[1])
