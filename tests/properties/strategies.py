"""Random scenarios for a query. In every list of choices the plainest is first, where shrinking ends."""

import math
import re

from hypothesis import strategies as st

from tests import oracle
from tests.properties.scenarios import Push, Restore, Scenario, build
from tests.properties.senders import RETRACTIONS, Move, Sender

# Every source has a key, an integer, a float, and a sequence number for `order_by`.
COLUMNS = '"k": str, "v": int, "x": float, "n": int'
IDS = '"id": int, "site": str, "gone": bool}}'
SOURCES = {
    "points": 'tp.points("{name}", time="t", schema={{"t": int, {columns}}}',
    "intervals": 'tp.intervals("{name}", start="t", end="u", schema={{"t": int, "u": int, {columns}}}',
    "changes": 'tp.changes("{name}", clock="int", schema={{{columns}}}',
    "corrections": 'tp.changes("{name}", id="id", clock="int", schema={{{columns}, "id": int}}',
    "remembered": 'tp.changes("{name}", id="id", remember=3, clock="int", schema={{{columns}, "id": int}}',
    "upserts": 'tp.upserts("{name}", "t", ["id", "site"], delete="gone", schema={{"t": int, {columns}, ' + IDS,
    "lasting upserts": 'tp.upserts("{name}", "t", "id", "u", "gone", remember=4, '
    'schema={{"t": int, "u": int, {columns}, ' + IDS,
    "edges": 'tp.edges("{name}", time="t", by="k", delete=col("v") == 0, schema={{"t": int, {columns}}}',
}
TABLE = f'tp.table("lookup", schema={{{COLUMNS}}})'
USUAL_KINDS = ("points", "intervals", "changes", "changes", "changes", "changes", "corrections", "edges")

# 2**53 + 1 is the first integer that a float cannot hold, and it leaves sums room below 2**63.
INTEGERS = [1, 2, 3, 0, -4, 7, 5, None, 2**53 + 1]
FLOATS = [1.0, 0.1, -2.5, 0.0, 3.0, 1e9 + 0.5, 1e9, None, 1e17, -1e17, 1e100, math.nan, math.inf, -math.inf]
PAYLOADS = st.tuples(
    st.sampled_from(["p", "p", "p", "q", None]),
    st.sampled_from(INTEGERS),
    st.sampled_from(FLOATS),
    st.sampled_from([0, 1, 2]),
).map(lambda values: dict(zip("kvxn", values, strict=True)))
TABLE_ROWS = st.lists(PAYLOADS, max_size=6)

ACTIONS = ["nothing", *["insert"] * 9, "duplicate", "twin", "invalid", *RETRACTIONS, "cti", *["advance"] * 3]
MOVES = st.tuples(
    st.sampled_from(ACTIONS),
    st.sampled_from([0, 1, 1, 0, 2, 3, 7]),
    st.sampled_from([0, 0, 0, 1, 1, 2, 3, 5, 9]),
    st.sampled_from([1, 2, 3, 4, 6, 9, 17, None]),
    st.sampled_from([0, 1, 2, 3, 4]),
    PAYLOADS,
    st.sampled_from(["go on", "go on", "go on", "push", "push", "push", "restore"]),
).map(Move._make)
FEEDS = st.lists(MOVES, min_size=14, max_size=30)


@st.composite
def source_texts(draw, name, kind, more_options=None):
    # How much is left of a late edge is not known when it arrives, so "adjust" has no one meaning there.
    adjust = "drop" if kind == "edges" else "adjust"
    options = {
        "lateness": draw(st.sampled_from([None, None, None, 0, 2, 6])),
        "late": draw(st.sampled_from([None, None, None, adjust, adjust, "error"])),
        "invalid": draw(st.sampled_from([None, None, None, "error"])),
        "order_by": draw(st.sampled_from([None, None, "n"])),
        **({} if more_options is None else draw(more_options)),
    }
    given = "".join(f", {option}={value!r}" for option, value in options.items() if value is not None)
    return SOURCES[kind].format(name=name, columns=COLUMNS) + given + ")"


@st.composite
def scenarios(draw, query, kinds=USUAL_KINDS, feeds=FEEDS, options=None):
    """A query reads the source `a`, and `b` if it has two. Each is of any of `kinds`. `lookup` is a table."""
    origin = draw(st.sampled_from([0, -11, -40, 10**15, -(10**15)]))
    sources, senders = {}, []
    for name in sorted(set(re.findall(r"""(?<![\w"'])[ab](?![\w"'=])""", query))):
        kind = draw(st.sampled_from(kinds))
        sources[name] = draw(source_texts(name, kind, options))
        senders.append(Sender(name, kind, build(sources[name], oracle).sources[name], origin))
    table_steps = []
    if re.search(r"\blookup\b", query):
        sources["lookup"] = TABLE
        table_steps.append(Push("lookup", draw(TABLE_ROWS)))
    return Scenario(
        query=query,
        sources=sources,
        emit=draw(st.sampled_from(["final", "speculative", "eager"])),
        optimize=draw(st.sampled_from([True, False])),
        drains=draw(st.booleans()),
        shuffle=draw(st.sampled_from(range(4))),
        until=draw(st.sampled_from([None, None, None, origin + 6, origin + 15])),
        steps=table_steps + draw(_steps(senders, feeds)),
    )


@st.composite
def _steps(draw, senders, feeds):
    batching = draw(st.sampled_from(["as drawn", "as drawn", "one by one", "all at once"]))
    restores = draw(st.booleans())
    ends_time = draw(st.sampled_from([False] * 7 + [True]))
    steps = []
    for move in draw(feeds):
        if move.action == "nothing":
            continue
        sender = draw(st.sampled_from(senders))
        steps += sender.play(move)
        if batching == "one by one" or (batching == "as drawn" and move.then != "go on"):
            steps += sender.flush()
        if restores and move.then == "restore":
            steps.append(Restore())
    for sender in senders:
        steps += sender.flush()
        if ends_time and sender.takes_changes:
            steps.append(Push(sender.name, [oracle.Cti(None)]))
    return steps
