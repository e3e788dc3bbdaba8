"""Worked examples of the operators that relate events to each other."""

import math

import pytest

import udm
from tests import oracle
from tests.oracle import OPEN, Cti, Due, Insert, Tumbling, agg, col

SCHEMA = {"k": str, "v": int}
A, B = oracle.changes("a", schema=SCHEMA), oracle.changes("b", schema=SCHEMA)


class Digits(udm.Scan):
    output = {"digits": int}

    def create_state(self):
        return 0

    def step(self, state, payload):
        state = state * 10 + payload["v"]
        return state, [{"digits": state}]


def inserts(*events):
    return [Insert(start, end, {"k": k, "v": v}) for start, end, k, v in events]


def history(stream, **inputs):
    running = oracle.Run(stream)
    for source in stream.sources:
        running.push(source, inputs[source])
    return running.history()


def answer(stream, **inputs):
    events = history(stream, **inputs).events
    return sorted(((event.start, event.end, *event.payload.values()) for event in events), key=lambda row: row[:2])


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (A.join(B, on="k"), [(2, 4, "p", 1, 5), (4, 6, "p", 1, 6)]),
        (A.join(B, on="k", how="semi"), [(2, 6, "p", 1)]),
        (A.join(B, on="k", how="anti"), [(0, 2, "p", 1), (1, 3, None, 2), (6, OPEN, "p", 1)]),
        (
            A.join(B, on="k", where=col("v_right") > 5, how="left"),
            [(0, 4, "p", 1, None), (1, 3, None, 2, None), (4, 6, "p", 1, 6), (6, OPEN, "p", 1, None)],
        ),
        (A.band_join(B, on="k", after=3), [(2, 3, "p", 1, 5)]),
        (A.band_join(B, on="k", after=4, time="right", how="semi"), [(0, 1, "p", 1)]),
        (A.band_join(B, on="k", after=3, how="left"), [(1, 2, None, 2, None), (2, 3, "p", 1, 5)]),
        (A.clip_by(B, on="k"), [(0, 2, "p", 1), (1, 3, None, 2)]),
    ],
)
def test_two_streams(query, expected):
    left = inserts((0, None, "p", 1), (1, 3, None, 2))
    right = inserts((2, 4, "p", 5), (4, 6, "p", 6), (2, 9, None, 7))
    assert answer(query, a=left, b=right) == expected


def test_a_join_drops_the_right_keys_and_pads_an_empty_side():
    joined = history(A.join(B, on={"k": "v"}, how="left"), a=inserts((0, 1, "p", 1)), b=[])
    assert [event.payload for event in joined.events] == [{"k": "p", "v": 1, "k_right": None}]


def test_a_table_holds_for_all_time_and_takes_no_part_in_progress():
    query = A.join(oracle.table("names"), on="k")
    inputs = {"a": [*inserts((-5, None, "p", 1)), Cti(3)], "names": [{"k": "p", "name": "Pat"}]}
    assert answer(query, **inputs) == [(-5, OPEN, "p", 1, "Pat")]
    assert history(query, **inputs).cti == 3


@pytest.mark.parametrize(("right_order", "digits"), [("v", 12), (None, 21)])
def test_a_union_has_a_sequence_only_if_both_sides_do(right_order, digits):
    left, right = oracle.changes("a", order_by="v"), oracle.changes("b", order_by=right_order)
    query = left.union(right.select("v", "k")).scan(Digits)
    assert answer(query, a=inserts((0, 1, "q", 1)), b=inserts((0, 1, "p", 2)))[-1] == (0, 1, digits)


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        (A.select("k").distinct(), [(0, 3, "p"), (3, 5, "p"), (6, 8, "p"), (10, OPEN, "p")]),
        (A.distinct(on="k", within=4), [(0, 2, "p", 1), (10, OPEN, "p", 5)]),
        (A.select("k").merge_adjacent(), [(0, 5, "p"), (6, 8, "p"), (10, OPEN, "p")]),
        (A.select("k").sustained(2), [(2, 5, "p"), (12, OPEN, "p")]),
        (A.group_by(expire=3).scan(Digits).where(col("_start") > 3), [(6, 7, 1234), (10, 11, 5)]),
    ],
)
def test_one_stream(query, expected):
    events = inserts((0, 2, "p", 1), (0, 3, "p", 2), (3, 5, "p", 3), (6, 8, "p", 4), (10, None, "p", 5))
    assert answer(query, a=events) == expected


def test_top_ranks_nan_first_and_null_last_within_one_lifetime():
    events = inserts((0, 2, "n", None), (0, 2, "q", 1), (0, 2, "p", 1), (0, 2, "r", math.nan), (0, 3, "s", 0))
    assert answer(A.top(2, by="v").select("k"), a=events) == [(0, 2, "r"), (0, 2, "p"), (0, 3, "s")]


@pytest.mark.parametrize(
    ("query", "cti"),
    [
        (A.union(B), 20),
        (A.band_join(B, before=15, after=4, time="left"), 16),
        (A.band_join(B, before=15, after=4, time="right"), 15),
        (A.band_join(B, before=15, after=4, how="anti"), 16),
        (A.top(1, by="v"), 2),
        (A.to_points().top(1, by="v"), 30),
    ],
)
def test_the_promised_cti(query, cti):
    assert history(query, a=[*inserts((2, 30, "p", 1)), Cti(30)], b=[Cti(20)]).cti == cti


def test_a_window_between_the_watermarks_of_two_inputs_may_wait():
    query = A.union(B).window(Tumbling(5)).aggregate(n=agg.count())
    events = history(query, a=inserts((1, 2, "p", 1), (11, 12, "p", 1)), b=inserts((6, 7, "p", 1))).events
    assert [event.due for event in events] == [Due.YES, Due.EITHER, Due.NO]
