"""`match` on examples worked out on paper, and against Python's `re`."""

import random

import pytest

from tests import oracle
from tests.oracle import (
    OPEN,
    Cti,
    Delimited,
    Due,
    Hopping,
    Insert,
    LastRows,
    RefusedError,
    Rows,
    Tumbling,
    agg,
    col,
    prev,
    ref,
)
from tests.oracle.test_worked_examples import SOURCE, answer, rows, run
from tests.properties.random_patterns import found_by_re, letter_query, letter_rows, nested_pattern

STARTS = {"starts": agg.collect("_start")}


def spelled(letters):
    """A point for each letter, at its place in the text. A dot is a tick with no event."""
    return [Insert(start, start + 1, {"v": letter}) for start, letter in enumerate(letters) if letter != "."]


def valued(*values):
    return [Insert(start, start + 1, {"v": value}) for start, value in enumerate(values)]


def spelling(pattern, contiguity="strict", stream=SOURCE, **options):
    """Each lower-case variable matches its own letter, and any other variable matches every event."""
    define = {letter: col("v") == letter for letter in pattern if letter.islower()}
    return stream.match(pattern, define=define, measures=STARTS, contiguity=contiguity, **options)


def bound(letters, pattern, contiguity="strict", **options):
    return sorted(starts for _, _, starts in answer(spelling(pattern, contiguity, **options), *spelled(letters)))


@pytest.mark.parametrize(
    ("letters", "pattern", "expected"),
    [
        ("abbb", "a b+", [[0, 1, 2, 3]]),
        ("abbb", "a b+?", [[0, 1]]),
        ("abbb", "a b{,2}", [[0, 1, 2]]),
        ("abbb", "a b{2,}?", [[0, 1, 2]]),
        ("abcbc", "a ANY* c", [[0, 1, 2, 3, 4]]),
        ("abcbc", "a ANY*? c", [[0, 1, 2]]),
        ("ab", "a | a b", [[0]]),
        ("abc", "(a | a b) c", [[0, 1, 2]]),
        ("bacab", "PERMUTE(a, b)", [[0, 1], [3, 4]]),
        ("aba", "a*?", [[0], [2]]),
        ("abb", "a (c? | b)*", [[0]]),
    ],
)
def test_preference_order(letters, pattern, expected):
    assert bound(letters, pattern) == expected


def test_skipping_starts_at_the_opener_and_offers_only_the_first_event():
    assert bound("cacbb", "a b") == []
    assert bound("cacbb", "a b", "skip", consume="none") == [[1, 3]]
    assert bound("abxbc", "a b !x c", "skip") == []
    assert bound("abxbc", "a b !x c", "skip", each=["b"]) == [[0, 3, 4]]


@pytest.mark.parametrize(
    ("consume", "expected"),
    [
        ("none", [[0, 2], [0, 3], [1, 2], [1, 3]]),
        (["b"], [[0, 2], [0, 3]]),
        (["a"], [[0, 2], [1, 2]]),
        ("all", [[0, 2], [1, 3]]),
    ],
)
def test_each_choice_consumes_at_once(consume, expected):
    assert bound("aabb", "a b", "skip", each=["b"], consume=consume) == expected


def test_a_repeated_choice_stops_repeating_only_where_no_choice_matches():
    assert bound("abb", "a b+", "skip", each=["b"], consume="none") == [[0, 1, 2], [0, 2]]


def test_consumed_events_are_stepped_over_but_counted():
    assert bound("aabb", "a ANY? b", consume=["b"]) == [[0, 1, 2], [1, 3]]
    assert bound("aabb", "a b", "skip", within=Rows(3)) == [[0, 2], [1, 3]]
    assert bound("aabcb", "a b", "skip", within=Rows(3)) == [[0, 2]]
    before = SOURCE.match("p q", measures={"before": ref("p", prev("v"))}, contiguity="strict")
    assert answer(before, *valued(5, 6, 7, 8)) == [(0, 2, None), (2, 4, 6)]


def test_an_absence_sees_only_visible_events_that_are_skipped():
    define = {"a": col("v") == "a", "b": col("v") == "b", "x": col("v") > "a"}
    stream = SOURCE.match("a !x b", define=define, measures=STARTS, contiguity="skip")
    assert answer(stream, *spelled("aabbacb")) == [(0, 3, [0, 2]), (1, 4, [1, 3])]


def test_a_trailing_absence_covers_the_window_and_the_match_lives_to_its_end():
    events = spelled("a.xa.c.xa")
    assert answer(spelling("a !x", within=4), *events) == [(3, 7, [3]), (8, 12, [8])]
    assert answer(spelling("a !x", within=4, timestamps="end"), *events) == [(6, 7, [3]), (11, 12, [8])]
    assert answer(spelling("a !x", within=Rows(2)), *events) == [(3, 6, [3]), (8, 9, [8])]


def test_an_absence_trails_only_where_it_is_written_last_and_reached():
    assert answer(spelling("a (b | !x)", within=3), *spelled("abxac")) == [(0, 2, [0, 1]), (3, 6, [3])]
    assert answer(spelling("a !x b?", "skip"), *spelled("axb")) == [(0, 1, [0])]
    assert bound("axb", "a !x !y", within=3) == bound("ayb", "a !x !y", within=3) == []


def test_a_condition_counts_the_event_on_trial():
    define = {"b": agg.sum(ref("b", "v")) <= ref("a", "v")}
    measures = {"n": agg.count(), "total": agg.sum(ref("b", "v")), "last": "v", "unbound": ref("c", "v")}
    stream = SOURCE.match("a b+ c??", define=define, measures=measures, contiguity="strict")
    assert answer(stream, *valued(6, 2, 4, 1)) == [(0, 3, 3, 6, 4, None)]


def test_a_null_condition_is_false():
    stream = SOURCE.match("up", define={"up": col("v") > prev(prev("v"))}, measures={"v": "v"}, contiguity="strict")
    assert answer(stream, *valued(1, None, 3, 4, 5)) == [(2, 3, 3), (4, 5, 5)]


def test_an_expired_key_starts_afresh():
    assert bound("a.b.a..b", "a b", stream=SOURCE.group_by(expire=2)) == [[0, 2]]


def test_consumption_carries_over_from_window_to_window():
    hopping = SOURCE.window(Hopping(4, 2))
    assert bound("..ab.ab", "a b", stream=hopping) == [[2, 3], [5, 6]]
    assert bound("..ab.ab", "a b", stream=hopping, consume="none") == [[2, 3], [2, 3], [5, 6]]
    assert bound("...ab", "a b", stream=SOURCE.window(Tumbling(4))) == []


def test_a_window_ends_a_trailing_absence():
    tumbling = SOURCE.window(Tumbling(5))
    assert answer(spelling("a !x", stream=tumbling), *spelled(".a...x")) == [(1, 5, [1])]
    assert answer(spelling("a !x", stream=tumbling, within=3), *spelled("a..ax...a")) == [(0, 3, [0]), (8, 10, [8])]
    delimited = SOURCE.window(Delimited(col("v") == "a"))
    assert answer(spelling("a !x", stream=delimited), *spelled("a.a")) == [(0, 2, [0]), (2, OPEN, [2])]
    assert answer(spelling("a !x", stream=delimited, timestamps="end"), *spelled("a.a")) == [(1, 2, [0])]


def test_a_windowed_match_is_due_with_its_window():
    history = run(spelling("a", stream=SOURCE.window(Tumbling(3))), *spelled("a..a")).history()
    assert [event.due for event in history.events] == [Due.YES, Due.NO]


@pytest.mark.parametrize(
    ("stream", "promised"),
    [
        (spelling("a b"), 6),
        (spelling("a b+"), 1),
        (spelling("a b+", within=5), 6),
        (spelling("a b+", within=6), 1),
        (spelling("a b+", within=Rows(3)), 6),
        (spelling("a b+", stream=SOURCE.group_by(expire=2)), 6),
        (spelling("a b+", stream=SOURCE.group_by(expire=3)), 1),
        (spelling("a !x", within=6), 1),
        (spelling("a !b", within=6), 6),
        (spelling("a b", stream=SOURCE.window(Tumbling(5))), 5),
        (spelling("a b", stream=SOURCE.window(LastRows(2, 5))), 2),
    ],
)
def test_the_least_output_cti(stream, promised):
    assert run(stream, *spelled("cabb"), Cti(6)).history().cti == promised


def test_a_member_that_began_before_its_window_holds_the_cti():
    stream = spelling("a b", stream=SOURCE.window(Tumbling(5)))
    assert run(stream, Insert(1, 9, {"v": "a"}), Cti(6)).history().cti == 1


def test_the_cti_does_not_leap_a_gap_between_windows_as_a_member_may_start_in_it():
    assert run(spelling("a b", stream=SOURCE.window(Hopping(2, 5))), Cti(3)).history().cti == 3


@pytest.mark.parametrize("pattern", ["", "a |", "(a", "a)", "a{}", "a{2,1}", "a**", "a !(b c)", "PERMUTE(a, !x)"])
def test_a_malformed_pattern_is_refused(pattern):
    with pytest.raises(RefusedError):
        spelling(pattern, within=5)


@pytest.mark.parametrize("consume", ["all", "none"])
def test_strict_patterns_agree_with_re(consume):
    chance, matches = random.Random(consume), 0
    for _ in range(150):
        pattern, letters = nested_pattern(chance), letter_rows(chance)
        found = rows(oracle.evaluate(letter_query(oracle, pattern, consume), {"a": letters}))
        assert found == found_by_re(letters, pattern, consume), f"{pattern.text} on {letters}"
        matches += len(found)
    assert matches > 1000
