"""Filters and projections."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from temporal.model import columns
from temporal.model.batch import Batch, Shape
from temporal.model.columns import HIDDEN
from temporal.model.compiled import Bools
from temporal.model.errors import QueryError
from temporal.model.time import Clock
from temporal.operators.base import Operator
from temporal.operators.spans.evaluation import formula, predicate
from temporal.operators.spans.lifetimes import unfolded
from temporal.query import steps
from temporal.query.nodes import Transform

_Step = Callable[[Batch], Batch]


class TransformOperator(Operator):
    """Runs steps over each batch. A retraction passes the same steps as its event, and so still matches."""

    is_pure = True

    def __init__(self, node: Transform, upstream: Shape) -> None:
        self._steps, self._reads_end = list[_Step](), node.reads_end
        trial = Batch.empty(upstream.schema)
        for step in node.steps:
            self._steps.append(_prepared(step, trial.payload, upstream.clock))
            trial = self._steps[-1](trial)
        self.shape = Shape(columns.schema_of(trial.payload), upstream.clock)

    def receive(self, port: int, batch: Batch) -> Batch | None:
        if self._reads_end:  # netting upstream can have joined a deletion and an insert into a change of end
            batch = unfolded(batch)
        for step in self._steps:
            batch = step(batch)
            if not len(batch.start):
                return None
        return batch


def _prepared(step: steps.Step, payload: columns.Columns, clock: Clock) -> _Step:
    """Checks a step against the columns that reach it."""
    match step:
        case steps.Where(condition, unread):
            test, narrowed = predicate(condition, clock), _keeping(payload, [k for k in payload if k not in unread])
            return lambda batch: _where(narrowed(batch), test(batch))
        case steps.Project(terms, keeps_others):
            others = _keeping(payload, [name for name in payload if keeps_others or name.startswith(HIDDEN)])
            formulas = [(name, formula(term, clock)) for name, term in terms]
            return lambda batch: batch.with_payload(others(batch).payload | {k: each(batch) for k, each in formulas})
        case steps.Rename(pairs):
            columns.require_columns(dict(pairs), payload)
            renamed = [dict(pairs).get(name, name) for name in payload]
            for name in renamed:
                if renamed.count(name) > 1:
                    raise QueryError(f"rename would give two columns the name {name!r}. Drop one first.")
            return _keeping(payload, list(payload), renamed)
        case steps.Drop(dropped):
            columns.require_columns(dropped, payload)
            return _keeping(payload, [name for name in payload if name not in dropped])
        case steps.Prune(needed):
            return _keeping(payload, [name for name in payload if name in needed or name.startswith(HIDDEN)])
        case steps.Explode(name):
            columns.require_columns([name], payload)
            if pa.types.is_null(payload[name].type):
                return lambda batch: batch.slice(0, 0)
            if not pa.types.is_list(payload[name].type):
                raise QueryError(f"explode takes a list column, but {name!r} is {payload[name].type}.")
            return lambda batch: _explode(batch, name)
        case steps.Unnest():
            return _unnesting(step, payload)
    raise AssertionError(step)


def _unnesting(step: steps.Unnest, payload: columns.Columns) -> _Step:
    columns.require_columns([step.name], payload)
    kind = payload[step.name].type
    if not (pa.types.is_struct(kind) or pa.types.is_null(kind)):
        mend = " For a list, use explode." if pa.types.is_list(kind) else ""
        raise QueryError(f"unnest takes a struct column, but {step.name!r} is {kind}.{mend}")
    if pa.types.is_null(kind):
        fields = sorted(name for name in step.read if name == step.name or name not in payload)
    else:
        fields = [step.prefix + name for name in kind.names]
    for field in fields:
        if field in columns.RESERVED or field.startswith(HIDDEN):
            raise QueryError(f"unnest({step.name!r}) would give the column {field!r}, the engine's own. Add a prefix=.")
        if field in payload and field != step.name:
            raise QueryError(
                f"unnest({step.name!r}) would give two columns the name {field!r}. "
                "Drop or rename that column first, or add a prefix=."
            )
    names = [new for name in payload for new in (fields if name == step.name else [name])]

    def unnest(batch: Batch) -> Batch:
        struct = batch.payload[step.name]
        found = batch.payload | dict(zip(fields, columns.children(struct) or [struct] * len(fields), strict=True))
        return batch.with_payload({name: found[name] for name in names})

    return unnest


def _keeping(payload: columns.Columns, names: list[str], renamed: list[str] | None = None) -> _Step:
    if len(names) == len(payload) and not renamed:
        return lambda batch: batch
    pairs = list(zip(renamed or names, names, strict=True))
    return lambda batch: batch.with_payload({new: batch.payload[old] for new, old in pairs})


def _where(batch: Batch, keep: Bools) -> Batch:
    return batch.where(keep) if np.count_nonzero(keep) else batch.slice(0, 0)


def _explode(batch: Batch, name: str) -> Batch:
    lists = batch.payload[name]
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    others = batch.with_payload({k: v for k, v in batch.payload.items() if k != name})
    repeated = others.take(np.repeat(np.arange(len(batch)), lengths))
    payload = repeated.payload | {name: lists.flatten()}
    return repeated.with_payload({column: payload[column] for column in batch.payload})
