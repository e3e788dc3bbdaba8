"""Filters and projections."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.columns import HIDDEN
from temporal.model.errors import QueryError
from temporal.operators.base import Operator
from temporal.operators.spans.evaluation import evaluate, holds
from temporal.operators.spans.lifetimes import unfolded
from temporal.query import steps
from temporal.query.nodes import Transform


class TransformOperator(Operator):
    """Runs steps over each batch. A retraction passes the same steps as its event, and so still matches."""

    is_pure = True

    def __init__(self, node: Transform, upstream: Shape) -> None:
        self._steps, self._clock, self._reads_end = node.steps, upstream.clock, node.reads_end
        trial = Batch.empty(upstream.schema)
        for step in self._steps:
            _check(step, trial.payload)
            trial = self._apply(step, trial)
        self.shape = Shape(columns.schema_of(trial.payload), upstream.clock)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        if self._reads_end:  # netting upstream can have joined a deletion and an insert into a change of end
            batch = unfolded(batch)
        for step in self._steps:
            batch = self._apply(step, batch)
            if not len(batch):
                return None
        return batch

    def _apply(self, step: steps.Step, batch: Batch) -> Batch:
        payload = batch.payload
        match step:
            case steps.Where(condition):
                return batch.where(holds(condition, batch, self._clock))
            case steps.Project(terms, keeps_others):
                computed = {name: evaluate(term, batch, self._clock) for name, term in terms}
                kept = payload if keeps_others else {k: v for k, v in payload.items() if k.startswith(HIDDEN)}
                return batch.with_payload(kept | computed)
            case steps.Rename(pairs):
                names = dict(pairs)
                return batch.with_payload({names.get(name, name): column for name, column in payload.items()})
            case steps.Drop(dropped):
                return batch.with_payload({k: v for k, v in payload.items() if k not in dropped})
            case steps.Prune(needed):
                return batch.with_payload({k: v for k, v in payload.items() if k in needed or k.startswith(HIDDEN)})
            case steps.Explode(name):
                return _explode(batch, name)
        raise AssertionError(step)


def _explode(batch: Batch, name: str) -> Batch:
    lists = batch.payload[name]
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    others = batch.with_payload({k: v for k, v in batch.payload.items() if k != name})
    repeated = others.take(np.repeat(np.arange(len(batch)), lengths))
    payload = repeated.payload | {name: lists.flatten()}
    return repeated.with_payload({column: payload[column] for column in batch.payload})


def _check(step: steps.Step, payload: columns.Columns) -> None:
    match step:
        case steps.Drop(names):
            columns.require_columns(names, payload)
        case steps.Rename(pairs):
            columns.require_columns(dict(pairs), payload)
            renamed = [dict(pairs).get(name, name) for name in payload]
            for name in renamed:
                if renamed.count(name) > 1:
                    raise QueryError(f"rename would give two columns the name {name!r}. Drop one first.")
        case steps.Explode(name):
            columns.require_columns([name], payload)
            if not pa.types.is_list(payload[name].type):
                raise QueryError(f"explode takes a list column, but {name!r} is {payload[name].type}.")
