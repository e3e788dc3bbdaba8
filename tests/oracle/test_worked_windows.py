"""Session, row, trailing, delimited and band windows, and `fill`, on examples worked out on paper."""

import pytest

from tests.oracle import (
    OPEN,
    Band,
    Cti,
    Delimited,
    Due,
    Insert,
    LastRows,
    RefusedError,
    Retract,
    Rows,
    Session,
    Trailing,
    Tumbling,
    agg,
    col,
)
from tests.oracle.test_worked_examples import ONE, SOURCE, answer, lasting, run

IS_LARGE = col("v") > 5


def counted(spec, expire=None, **options):
    return SOURCE.group_by(expire=expire).window(spec, **options).aggregate(n=agg.count())


def points(*starts):
    return lasting(*((start, start + 1) for start in starts))


def test_a_point_reaches_from_its_start_and_an_interval_from_its_end():
    events = lasting((0, 1), (3, 5), (9, 10), (20, None), (50, 51))
    assert answer(counted(Session(3)), *events) == [(0, 8, 2), (9, 12, 1), (20, OPEN, 2)]


def test_a_retraction_splits_a_session():
    assert answer(counted(Session(5)), *points(0, 8, 4), Retract(4, 5, 4, ONE)) == [(0, 5, 1), (8, 13, 1)]


def test_rows():
    events = points(1, 3, 3, 7, 9, 12)
    assert answer(counted(Rows(3, 2)), *events) == [(1, 4, 3), (3, 10, 3)]
    assert answer(counted(Rows(3, 2, partial=True)), *events) == [(1, 2, 1), (1, 4, 3), (3, 10, 3)]
    assert answer(counted(Rows(1, 4)), *events) == [(1, 2, 1), (9, 10, 1)]


def test_trailing_windows_hold_what_overlaps_unless_members_says_otherwise():
    events = lasting((0, 5), (6, 7), (6, 8))
    assert answer(counted(Trailing(3)), *events) == [(-2, 1, 1), (4, 7, 3)]
    assert answer(counted(Trailing(3), members="start"), *events) == [(-2, 1, 1), (4, 7, 2)]


def test_a_null_condition_delimits_nothing():
    events = [Insert(start, start + 1, {"v": v}) for start, v in [(0, 1), (2, 9), (4, None), (6, 9)]]
    assert answer(counted(Delimited(IS_LARGE)), *events) == [(2, 6, 2), (6, OPEN, 1)]


def test_the_last_delimited_window_of_an_episode_stays_open():
    events = [Insert(start, start + 1, {"v": 9}) for start in (0, 10)]
    history = run(counted(Delimited(IS_LARGE), expire=3), *events, Cti(11)).history()
    assert [(e.start, e.end, e.due) for e in history.events] == [(0, OPEN, Due.EITHER), (10, OPEN, Due.NO)]
    assert history.cti == 10


def test_a_band_is_one_span():
    assert answer(counted(Band(3, 8)), *lasting((0, 3), (1, 4), (7, None), (8, 9))) == [(3, 8, 2)]


def test_last_rows_reach_back_into_earlier_windows():
    assert answer(counted(LastRows(3, 5)), *points(-1, 1, 16, 17)) == [(-5, 0, 1), (0, 5, 2), (15, 20, 3)]


@pytest.mark.parametrize(
    ("spec", "cti", "promised"),
    [
        (Session(3), 9, 1),
        (Session(3), 10, 10),
        (Rows(2), 6, 6),
        (Rows(2), 7, 6),
        (Rows(3, 1, partial=True), 7, 4),
        (Trailing(4), 9, 6),
        (Delimited(col("v") == 1), 4, 1),
        (Delimited(col("v") == 1), 99, 6),
        (Band(2, 8), 7, 2),
        (Band(2, 8), 8, 8),
        (LastRows(2, 5), 9, 5),
    ],
)
def test_the_least_output_cti(spec, cti, promised):
    assert run(counted(spec), *points(1, 4, 6), Cti(cti)).history().cti == promised


def test_fill_stops_at_the_next_result_the_limit_and_the_horizon():
    stream, items = counted(Tumbling(5)), [*points(0, 1, 15), Cti(25)]
    assert answer(stream.fill(0), *items) == [(0, 5, 2), (5, 10, 0), (10, 15, 0), (15, 20, 1), (20, 25, 0)]
    assert answer(stream.fill("forward", limit=1), *items) == [
        (0, 5, 2),
        (5, 10, 2),
        (15, 20, 1),
        (20, 25, 1),
    ]


def test_fill_needs_a_hopping_aggregate():
    with pytest.raises(RefusedError):
        counted(Session(3)).fill(0)
