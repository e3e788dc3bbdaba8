"""Takes one bucket of a stage through one micro-batch."""

import itertools
import operator
from collections.abc import Iterable, Sequence

import attrs
import pyarrow as pa

from temporal.hosting import packing
from temporal.hosting.live import states
from temporal.hosting.live.bucket_ingress import BucketIngress
from temporal.hosting.live.messages import REJECTIONS, Message, Sender, in_order
from temporal.hosting.live.stages import Stage
from temporal.hosting.running import numberings
from temporal.hosting.stages import Exchange, sources_by_port
from temporal.model.batch import Batch, Progress, Shape
from temporal.model.difference import consolidated
from temporal.model.time import BEGINNING
from temporal.operators.base import Operator, Saved
from temporal.query.nodes import Node, Source, replace_all
from temporal.query.stream import Stream
from temporal.query.window_node import Window
from temporal.runtime.barrier import Outlet
from temporal.runtime.dispatch import Dispatcher
from temporal.runtime.engine import Engine
from temporal.runtime.ingress.source import Ingress, Push
from temporal.runtime.planner import MAX_WINDOWS, Planner
from temporal.runtime.running import OnReject, final_events


def step(
    stage: Stage,
    bucket: int,
    state: bytes | None,
    messages: Iterable[pa.RecordBatch],
    *,
    on_reject: OnReject = None,
    optimize: bool = True,
    max_windows: int | None = None,
) -> tuple[bytes, list[pa.RecordBatch]]:
    """Takes a bucket's state, None at first, and all its messages. Returns its new state and the messages it sends.

    The options are those of `tp.run`.
    """
    limit = MAX_WINDOWS if max_windows is None else max_windows
    engine = _BucketEngine(stage, on_reject if stage.reports else None, optimize, limit)
    if state is None:
        engine.begin()
    else:
        engine.restore(states.snapshot_in(state, stage._identity))
    sent = engine.answer(bucket, in_order(messages))
    return states.encode(stage._identity, engine.snapshot()), sent


@attrs.frozen
class _InnerStagePlanner(Planner):
    """Plans a stage that is not the last, whose output must go on as it would to the next operator."""

    def prepare(self, resolved: Node, emit: str, pinned: frozenset[str] = frozenset()) -> Node:
        plan = super().prepare(resolved, emit, pinned)
        return replace_all(plan, Window, lambda last: attrs.evolve(last, waits=False))

    def outlet(self, plan: Node, upstream: Shape, emit: str, *, is_net: bool) -> Operator:
        return Outlet(upstream, is_net=is_net)


class _ExchangeIngress(Ingress):
    """Takes an earlier stage's output. Its columns follow from the plan, even where stored state has fewer."""

    def load(self, saved: Saved) -> None:
        assert isinstance(self.source, Exchange)
        super().load(saved | {"schema": self.source.shape.schema.empty_table()})


class _BucketDispatcher(Dispatcher):
    def new_ingress(self, source: Source) -> Ingress:
        return _ExchangeIngress(source) if isinstance(source, Exchange) else BucketIngress(source)


class _BucketEngine(Engine):
    def __init__(self, stage: Stage, on_reject: OnReject, optimize: bool, max_windows: int) -> None:
        super().__init__(optimize, max_windows=max_windows, workers=1)  # the host spreads the work
        self._stage, self._route, self._inputs = stage, stage._cut._route, sources_by_port(stage._cut._plan)
        planner = (_InnerStagePlanner if self._route else Planner)(optimize, max_windows)
        self._dispatcher = _BucketDispatcher(planner, on_reject, whole_history=False)
        self._query = self.start(Stream(stage._cut._plan), stage._emit)
        self._dispatcher.jobs[0].silent_pushes = None  # one bucket's silence tells nothing

    def begin(self) -> None:
        """Settles the types and loads the tables."""
        if feed := self._stage._cut.source:
            self.push(feed.name, feed.schema.empty_table())
            return
        for exchange in self._inputs:
            assert isinstance(exchange, Exchange)
            decoder = self._source(exchange.name).decoder
            decoder.schema, decoder.clock = exchange.shape.schema, exchange.shape.clock
        for port, rows in self._stage._tables.items():
            self._take(port, rows, Progress())

    def answer(self, bucket: int, messages: list[Message]) -> list[pa.RecordBatch]:
        previous_cti, counts = self._query._mailbox.cti, {}
        if self._stage.source:
            ingress = self._source(self._stage.source.name)
            assert isinstance(ingress, BucketIngress)
            push = ingress.prepare_messages(messages, self._dispatcher.pushes)
            graph = self._dispatcher.jobs[0].graph
            assert graph is not None
            # Every bucket moves on by all the micro-batch's rows, so that those of the next come after them.
            rows = sum(each["rows"] for each in messages)
            following = {each: each.next_number + rows for each in numberings(graph)}
            self._dispatcher.dispatch(ingress.source.name, push)
            for numbering, number in following.items():
                numbering.next_number = max(numbering.next_number, number)
            counts = {name: push.counts[name] for name in REJECTIONS if self._stage.reports}
        else:
            for port, sent in itertools.groupby(messages, operator.itemgetter("port")):
                self._receive_messages(port, list(sent))
        changes = final_events(self._query)
        if any(batch.old_ends is not None for batch in changes):
            changes = [consolidated(Batch.concatenate(changes))]

        output, sender = self._dispatcher.jobs[0].output, Sender(bucket, self._route.port if self._route else 0)
        assert output is not None
        if self._route:
            return [
                *sender.routed(changes, self._route),
                sender.progress(self._route.buckets, output.progress, counts),
            ]
        events = [sender.events([(bucket, batch)]) for batch in packing.gathered(changes)]
        return [
            *events,
            sender.progress(1, Progress(self._query._mailbox.cti), {"previous_cti": previous_cti} | counts),
        ]

    def _receive_messages(self, port: int, messages: list[Message]) -> None:
        """Takes one input's messages. In a micro-batch, all of that stage's buckets send progress or none does."""
        told = [Progress(*(each[name] for name in Progress._fields)) for each in messages if each["is_progress"]]
        ctis, horizons, watermarks = zip(*told, strict=True)
        assert len(told) == self._stage.inputs[port - len(self._stage._tables)].buckets
        events = [each["events"] for each in messages if not each["is_progress"]]
        self._take(port, events, Progress(min(ctis), max(horizons), min(watermarks)))

    def _take(self, port: int, packed: Sequence[bytes], progress: Progress) -> None:
        exchange = self._inputs[port]
        assert isinstance(exchange, Exchange)
        batches = list(packing.gathered(packing.received(data, exchange.shape.schema) for data in packed))
        self._dispatcher.dispatch(
            exchange.name, Push(self._source(exchange.name).decoder, progress, BEGINNING, batches)
        )
