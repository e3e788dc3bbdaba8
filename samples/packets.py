"""Packets on three network links whose feeds run up to 40 seconds apart: how many, and how many handshakes?

The queries follow Q1 and Q3 of Li et al., "Out-of-Order Processing" (VLDB 2008). Each link is in order and
says so with `lateness=0`. No query has to know the skew between the links, and none sorts to undo it.
"""

from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import temporal as tp
from temporal import agg, col

BEGAN = datetime(2025, 1, 1)
SKEW = {"control": timedelta(seconds=40), "main1": timedelta(0), "main2": timedelta(seconds=15)}
DELIVERY_INTERVAL = timedelta(seconds=5)

CONTROL, MAIN1, MAIN2 = (tp.points(link, time="time", lateness=0, late="error") for link in SKEW)

PACKET_COUNTS = CONTROL.union(MAIN1, MAIN2).window(tp.Tumbling("1m")).aggregate(packets=agg.count())

# A negative `before` makes the answer strictly later. A handshake counts in the minute that completes it.
HANDSHAKES = MAIN1.where(col("flag") == "SYN").band_join(
    MAIN2.where(col("flag") == "SYN-ACK"),
    on={"src_ip": "dst_ip", "src_port": "dst_port", "dst_ip": "src_ip", "dst_port": "src_port"},
    before="-1us",
    after="2m",
)
HANDSHAKE_COUNTS = HANDSHAKES.window(tp.Tumbling("1m")).aggregate(handshakes=agg.count())


def generate(minutes: int = 6, connections: int = 6_000, seed: int = 2008) -> dict[str, pa.Table]:
    """Each link's packets, in order. Clients send on main1, and servers on main2."""
    random = np.random.default_rng(seed)
    span_ms = minutes * 60_000
    clients = random.integers(1, 255, connections), random.integers(1024, 65_536, connections)
    servers = random.integers(1, 9, connections), random.choice([22, 80, 443], connections)
    client = np.char.add("10.0.0.", clients[0].astype(str)), clients[1]
    server = np.char.add("192.0.2.", servers[0].astype(str)), servers[1]

    def packets(flag: str, ms: np.ndarray, connection: np.ndarray, *, from_server: bool = False) -> pa.Table:
        ends = (*server, *client) if from_server else (*client, *server)
        names = ["time", "flag", "src_ip", "src_port", "dst_ip", "dst_port"]
        times = np.datetime64(BEGAN) + ms.astype("timedelta64[ms]")
        columns = [times, np.full(len(ms), flag), *(column[connection] for column in ends)]
        return pa.table(columns, names=names).filter(ms < span_ms)

    opened = random.integers(span_ms, size=connections)
    answered = np.flatnonzero(random.random(connections) < 0.9)
    # Most answers take a moment, and a few miss the two minutes.
    slowest = random.choice([200, 180_000], len(answered), p=[0.9, 0.1])
    replied = opened[answered] + random.integers(slowest)

    def traffic(flag: str, count: int, *, from_server: bool = False) -> pa.Table:
        chosen = random.integers(len(answered), size=count)
        sent = replied[chosen] + random.integers(1, 5_000, count)
        return packets(flag, sent, answered[chosen], from_server=from_server)

    links = {
        "control": [traffic("RST", 5 * minutes)],
        "main1": [packets("SYN", opened, np.arange(connections)), traffic("ACK", 10 * connections)],
        "main2": [
            packets("SYN-ACK", replied, answered, from_server=True),
            traffic("ACK", 10 * connections, from_server=True),
        ],
    }
    return {link: pa.concat_tables(parts).sort_by("time") for link, parts in links.items()}


def deliveries(
    links: Mapping[str, pa.Table], skew: Mapping[str, timedelta]
) -> Iterator[tuple[str, pa.Table, datetime]]:
    """A link, its next packets, and the time that they bring it up to."""
    last = max(pc.max(packets["time"]).as_py() + skew[link] for link, packets in links.items())
    now = BEGAN
    while now <= last:
        now += DELIVERY_INTERVAL
        for link, packets in links.items():
            until = now - skew[link]
            is_due = (pc.field("time") >= until - DELIVERY_INTERVAL) & (pc.field("time") < until)
            yield link, packets.filter(is_due), until


def monitor(
    stream: tp.Stream, links: Mapping[str, pa.Table], skew: Mapping[str, timedelta] = SKEW
) -> tuple[pa.Table, int]:
    """The results of a live run, and the most rows of state that it held."""
    engine, peak_state = tp.Engine(), 0
    query = engine.start(stream)
    read = {link: links[link] for link in engine.stats()["sources"]}
    for link, packets, until in deliveries(read, skew):
        engine.push(link, packets)
        # Without this heartbeat, a lull on the control link would hold up every result.
        engine.advance(link, until)
        peak_state = max(peak_state, sum(each["state_rows"] for each in engine.stats()["operators"]))
    engine.finish()
    return tp.history(query.read()), peak_state


def main() -> None:
    links = generate()
    for link, packets in links.items():
        print(f"{link:8}{len(packets):7,} packets, {SKEW[link].seconds:2} s behind")
    counts, count_state = monitor(PACKET_COUNTS, links)
    handshakes, join_state = monitor(HANDSHAKE_COUNTS, links)
    handshakes_in = {row["_start"]: row["handshakes"] for row in handshakes.to_pylist()}
    print("\nminute  packets  handshakes")
    for row in counts.to_pylist():
        print(f"{row['_start']:%H:%M}{row['packets']:10,}{handshakes_in.get(row['_start'], 0):12,}")
    print(f"\nRows of state at the peak: {count_state:,} for the count, {join_state:,} for the handshakes.")


if __name__ == "__main__":
    main()
