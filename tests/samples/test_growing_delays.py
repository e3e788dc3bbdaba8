import itertools
from zoneinfo import ZoneInfo

import pytest

import temporal as tp
from tests.samples.scripts import load_sample


@pytest.fixture(scope="module")
def sample():
    return load_sample("growing_delays")


def growing_runs(delays):
    run = []
    for delay in [*delays, float("-inf")]:
        if run and delay > run[-1]:
            run.append(delay)
            continue
        if len(run) >= 3:
            yield run
        run = [delay] if delay > 0 else []


def test_it_finds_what_a_loop_finds(sample):
    legs, zone = sample["load_legs"](), ZoneInfo("America/New_York")
    ordered = legs.sort_by([(name, "ascending") for name in ("tailnum", "scheduled", "flight")]).to_pylist()
    days = itertools.groupby(ordered, lambda leg: (leg["tailnum"], leg["scheduled"].astimezone(zone).date()))
    expected = [(tail, run) for (tail, _), day in days for run in growing_runs(leg["dep_delay"] for leg in day)]

    found = tp.evaluate(sample["GROWING_DELAYS"], legs)
    assert len(expected) > 100
    assert sorted(zip(found["tailnum"].to_pylist(), found["delays"].to_pylist(), strict=True)) == sorted(expected)


def test_it_prints_the_ten_worst(sample, capsys):
    sample["main"]()
    assert capsys.readouterr().out.count("minutes") == 10
