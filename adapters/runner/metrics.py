"""A runner's statistics, served to Prometheus."""

import contextlib
import datetime
import math
import time
from collections.abc import Callable, Iterator
from typing import Any

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.metrics_core import CounterMetricFamily, GaugeMetricFamily, Metric

import temporal as tp

_LABELS = {"sources": "source", "feeds": "source", "queries": "query", "sinks": "query"}
_COUNTERS = [
    ("rows_read", "feeds", "read", "Records taken from a feed since the runner started."),
    ("events", "sources", "events_out", "Changes that a source has let in."),
    ("late_rows", "sources", "late", "Rows that were behind the CTI."),
    ("invalid_rows", "sources", "invalid", "Rows that were no valid change."),
    ("rows_written", "sinks", "written", "Changes handed to a sink."),
]


@contextlib.contextmanager
def serving(stats: Callable[[], dict[str, Any]], host: str, port: int) -> Iterator[int]:
    """Serves the metrics meanwhile. Gives the port, which the system chooses if it is 0."""
    registry = CollectorRegistry(auto_describe=False)
    registry.register(_Collector(stats))
    try:
        server, thread = start_http_server(port, host, registry)
    except (OSError, OverflowError) as error:
        raise tp.TemporalError(f"Metrics cannot be served at {host}, port {port}: {error}.") from None
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
        thread.join()


class _Collector:
    def __init__(self, stats: Callable[[], dict[str, Any]]) -> None:
        self._stats = stats

    def collect(self) -> Iterator[Metric]:
        stats = self._stats()
        for name, section, field, meaning in _COUNTERS:
            counter = CounterMetricFamily(f"spanwise_{name}", meaning, labels=[_LABELS[section]])
            for label, figures in stats[section].items():
                counter.add_metric([label], figures[field])
            yield counter
        yield CounterMetricFamily("spanwise_rejected_rows", "Dead letters of every kind.", stats["dead_letters"])

        for section in ("sources", "queries"):
            kind, ctis = _LABELS[section], {name: each["cti"] for name, each in stats[section].items()}
            yield _gauge(f"{kind}_cti", "The CTI, in Unix seconds or integer ticks.", kind, ctis, _number)
            yield _gauge(f"{kind}_cti_lag_seconds", "How far the CTI is behind the wall clock.", kind, ctis, _lag)
        yield _gauge("query_running", "0 if an error has stopped it.", "query", stats["queries"], _is_running)

        lag = GaugeMetricFamily("spanwise_feed_lag", "What a feed has that is not read yet.", labels=["source", "unit"])
        for name, feed in stats["feeds"].items():
            for unit, amount in feed["lag"].items():
                lag.add_metric([name, unit], amount)
        yield lag

        holders = [*stats["sources"].values(), *stats["operators"]]
        for unit in ("rows", "bytes"):
            total = sum(each[f"state_{unit}"] for each in holders)
            yield GaugeMetricFamily(f"spanwise_state_{unit}", "Of all sources and operators.", total)
        for field, name in (("age", "age_seconds"), ("seconds", "duration_seconds"), ("bytes", "bytes")):
            if (value := stats["checkpoint"][field]) is not None:
                yield GaugeMetricFamily(f"spanwise_checkpoint_{name}", "Of the last checkpoint.", value)


def _gauge(name: str, meaning: str, label: str, items: dict[str, Any], read: Callable[[Any], float | None]) -> Metric:
    gauge = GaugeMetricFamily(f"spanwise_{name}", meaning, labels=[label])
    for key, item in items.items():
        if (value := read(item)) is not None:
            gauge.add_metric([key], value)
    return gauge


def _is_running(query: dict[str, Any]) -> float:
    return float(query["running"])


def _number(cti: Any) -> float | None:
    """A time without a zone is taken as UTC."""
    if isinstance(cti, datetime.datetime):
        return cti.replace(tzinfo=cti.tzinfo or datetime.UTC).timestamp()
    return None if cti is None else float(cti)


def _lag(cti: Any) -> float | None:
    if isinstance(cti, datetime.datetime):
        return time.time() - (_number(cti) or 0)
    return 0 if cti == math.inf else None
