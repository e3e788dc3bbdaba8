"""A host for `temporal.hosting.live` that is so simple that any fault is the interface's own."""

import random
from collections import Counter

import cloudpickle
import pyarrow as pa
import pyarrow.compute as pc

import temporal as tp
from temporal.hosting import live
from temporal.hosting.live.states import State


class Host:
    """Like a cluster, it splits rows into partitions, and keeps no order in a shuffle or in the output."""

    def __init__(self, query, inputs, emit="final", buckets=2, states=None, rejected=False, **options):
        self.last = cloudpickle.loads(cloudpickle.dumps(live.cut(query, inputs, emit, buckets, rejected=rejected)))
        self.states = {place: dict(store) for place, store in (states or {}).items()}
        self.counts, self.output, self.rejected = Counter(), [], []
        self.backlog = None
        """With one, the rows have the columns `rank` and `file`."""
        self._options, self._random = options, random.Random(0)

    def run(self, rows):
        """One micro-batch, from the new rows of some sources. Returns its changes."""
        sent = self._messages(self.last, rows if isinstance(rows, dict) else {"s": rows}, "last")
        batches = [batch for _, each in self._shuffled(sent) for batch in live.changes(self.last, each)]
        self.rejected += [each for each in batches if isinstance(each, tp.Rejected)]
        batches = [each for each in batches if not isinstance(each, tp.Rejected)]
        self.output.append(self._in_any_order(pa.Table.from_batches(batches, self.last.change_schema)))
        return self.output[-1]

    def _messages(self, stage, rows, place):
        received = []
        if stage.source and stage.source.name in rows:
            narrow = rows[stage.source.name].select([*stage.source.columns, *(["rank", "file"] * bool(self.backlog))])
            partitions = [narrow.slice(0, 0), narrow.slice(0, len(narrow) // 3), narrow.slice(len(narrow) // 3)]
            received = [
                m
                for number, each in enumerate(partitions)
                for m in live.address(stage, number, each.to_batches(7), self.backlog)
            ]
        for number, upstream in enumerate(stage.inputs):
            received += self._messages(upstream, rows, f"{place}.{number}")
        sent = []
        for bucket, messages in self._shuffled(received):
            sent += live.step(stage, bucket, self.states.setdefault(f"{place} {bucket}", {}), messages, **self._options)
        self.counts += {name: sum(sum(each[name].to_pylist()) for each in sent) for name in live.REJECTIONS}
        return sent

    def _shuffled(self, messages):
        table = self._in_any_order(pa.Table.from_batches(messages, live.MESSAGES))
        for bucket in sorted(set(table["bucket"].to_pylist())):
            yield bucket, table.filter(pc.field("bucket") == bucket).to_batches(3)

    def _in_any_order(self, table):
        return table.take(pa.array(self._random.sample(range(len(table)), len(table)), pa.int64()))


def log_small_states(monkeypatch, entries=3):
    monkeypatch.setattr(State, "has_room", lambda state, size: state.entries < entries)


def with_kinds(table):
    return table.append_column("_kind", pa.nulls(len(table), pa.string()))


def cti(schema, **time):
    """A row that is a CTI. Without a time it ends its source."""
    return pa.Table.from_pylist([{"_kind": "cti", **time}], schema)
