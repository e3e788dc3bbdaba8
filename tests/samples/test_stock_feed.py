from collections import defaultdict

import pytest
from hypothesis import strategies as st

import temporal as tp
import udm.testing
from tests.samples.scripts import load_sample


@pytest.fixture(scope="module")
def sample():
    return load_sample("stock_feed")


def true_trades_by_bar(feed):
    """The last word on each trade, in order of time, worked out without the engine."""
    last_reports = {report.payload["trade"]: report for report in feed}
    bars = defaultdict(list)
    for _, report in sorted(last_reports.items()):
        if isinstance(report, tp.Insert) and report.payload["shares"] >= 100:
            start = report.start.replace(minute=report.start.minute // 5 * 5, second=0)
            bars[start, report.payload["symbol"]].append({"time": report.start, **report.payload})
    return dict(sorted(bars.items()))


def true_bar(trades):
    prices = [trade["cents"] / 100 for trade in trades]
    paid = sum(trade["cents"] * trade["shares"] for trade in trades)
    ohlc = {"open": prices[0], "high": max(prices), "low": min(prices), "close": prices[-1]}
    return len(trades), pytest.approx(paid / 100 / sum(trade["shares"] for trade in trades)), ohlc


def true_alerts(trades):
    highs = [max(trade["cents"] for trade in trades[: place + 1]) for place in range(len(trades))]
    return [
        (trade["time"], trade["symbol"], high / 100, trade["cents"] / 100)
        for trade, high in zip(trades, highs, strict=True)
        if 1000 * trade["cents"] <= 985 * high
    ][:1]


@pytest.mark.parametrize(("seed", "reports_per_push"), [(1, 10), (2, 7), (3, 100)])
def test_speculation_is_corrected_to_the_true_values(sample, seed, reports_per_push):
    feed = sample["generate_feed"](seed)
    output = sample["run_live"](feed, reports_per_push)
    bars, alerts = (sample["sorted_rows"](tp.history(output[name])) for name in ("bars", "alerts"))
    truth = true_trades_by_bar(feed)

    assert [(bar["_start"], bar["symbol"]) for bar in bars] == list(truth)
    assert [(bar["trades"], bar["average"], bar["ohlc"]) for bar in bars] == list(map(true_bar, truth.values()))
    assert alerts
    assert [(alert["_start"], alert["symbol"], alert["high"], alert["price"]) for alert in alerts] == sorted(
        alert for trades in truth.values() for alert in true_alerts(trades)
    )
    for changes in output.values():
        assert any(isinstance(change, tp.Retract) for change in sample["results_in"](changes))


def test_modules_keep_their_laws(sample):
    positive = st.integers(1, 1000)
    udm.testing.check(sample["AveragePaid"], values=st.tuples(positive, positive), examples=30)
    udm.testing.check(sample["SellOff"], values={"cents": positive}, params={"percent": 1.5}, examples=30)


def test_summary_shows_corrections_and_agreement(sample, capsys):
    sample["main"]()
    printed = capsys.readouterr().out
    assert "\n  retract " in printed
    assert "the 18 that remain equal evaluate's" in printed
    assert printed.count("equal evaluate's") == 2
