"""What a service needs: asyncio, and the results that hold now."""

import asyncio

import pytest

import temporal as tp
from temporal import agg
from tests.temporal.support import INTERVALS, POINTS, at, counted, refused, rows

PROMPT = tp.points("s", time="t", lateness=0)


async def slowly(*parts, then=None):
    for part in parts:
        await asyncio.sleep(0)
        yield part
    if then:
        await then()


def collected(changes, count=None):
    async def collect():
        output = []
        async for each in changes:
            output.append(each)
            if len(tp.history(output)) == count:
                break
        await changes.aclose()
        return rows(tp.history(output))

    return asyncio.run(asyncio.wait_for(collect(), 300))


@pytest.mark.parametrize("emit", ["final", "eager"])
def test_arun_mixes_async_and_plain_feeds_and_tables(emit):
    query = counted(POINTS.union(tp.points("o", time="t")).join(tp.table("names"), on="k").group_by("name"))
    inputs = {"s": slowly(at(1, 12, k=1), *at(3, k=1)), "o": at(4, k=1), "names": slowly([{"k": 1, "name": "one"}])}
    assert collected(tp.arun(query, inputs, emit)) == [(0, 10, "one", 3), (10, 20, "one", 1)]


def test_arun_answers_while_its_feed_is_silent():
    feed = slowly(at(1, 2), at(15), then=asyncio.Event().wait)
    assert collected(tp.arun(counted(PROMPT), feed), count=1) == [(0, 10, 2)]


def test_arun_flushes_nothing_when_its_feed_fails():
    output = []

    async def fail():
        raise ConnectionError

    async def consume():
        async for changes in tp.arun(counted(PROMPT), slowly(at(1, 15), then=fail)):
            output.append(changes)

    with pytest.raises(ConnectionError):
        asyncio.run(consume())
    assert rows(tp.history(output)) == [(0, 10, 1)]


def test_current_follows_the_watermark_whether_or_not_output_is_read():
    engine = tp.Engine()
    query = engine.start(INTERVALS.window(tp.Snapshot()).aggregate(total=agg.sum("v")), "eager", current=True)
    engine.push("s", [{"a": 1, "b": 9, "v": 1}, {"a": 4, "b": 20, "v": 2}])
    assert rows(query.current()) == [(4, 9, 3)]
    query.read()
    engine.advance("s", 10)
    assert rows(query.current()) == [(9, 20, 2)]
    engine.advance("s", 20)
    assert rows(query.current()) == []


def test_current_must_be_asked_for():
    with refused(tp.QueryError, "current=True"):
        tp.Engine().start(POINTS).current()
