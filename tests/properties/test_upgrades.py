"""At each restore every module has a new version, with the same behaviour. So the answer is still the oracle's."""

import attrs
import pytest

import udm
from temporal.query import modules
from tests.properties.harness import Trial, assert_matches_oracle

QUERIES = [
    'a.group_by("k").scan(Trail)',
    'a.group_by("k").scan(Pulse)',
    'a.group_by("k").window(tp.Hopping(6, 2)).aggregate(x=agg.call(Concatenation, "v"), y=agg.call(Checksum, "v"))',
    'a.window(tp.Snapshot()).aggregate(x=agg.call(Checksum, "v"))',
]


@pytest.fixture(autouse=True)
def upgrades(monkeypatch):
    start, load, version = Trial._start, modules.load, [1]

    def start_upgraded(trial):
        version[0] += 1
        monkeypatch.setattr(udm.Module, "state_version", version[0])
        start(trial)

    def at_version(reference, earlier):
        return attrs.evolve(reference, loaded=attrs.evolve(reference.loaded, version=earlier))

    monkeypatch.setattr(Trial, "_start", start_upgraded)
    monkeypatch.setattr(udm.Module, "migrate", lambda self, state, from_version: state)
    monkeypatch.setattr(modules, "load", lambda *given: attrs.evolve(load(*given), version=str(version[0])))
    monkeypatch.setattr(modules.ModuleRef, "at_version", at_version)


@pytest.mark.parametrize("query", QUERIES)
def test_an_upgrade_changes_no_result(query):
    assert_matches_oracle(query, examples=10)
