"""Finds the rows of whole DataFrames that their sources reject."""

import functools
import itertools
from collections.abc import Mapping

import attrs
import pyarrow as pa
from pyspark.sql import DataFrame

import temporal as tp
from adapters.spark import pipeline, types
from adapters.spark.executor import Batches, HistoryTask, Settings, mapper
from adapters.spark.notices import Notices
from adapters.spark.rejects import LETTER, opened, with_letters
from temporal import hosting


def rejected_rows(stream: tp.Stream, frames: Mapping[str, DataFrame]) -> DataFrame:
    """Each source is read alone, since nothing after it rejects a row."""
    spark_schema, schema = types.spark_schema(pa.schema([LETTER]))
    letters = []
    for name, source in hosting.source_streams(stream).items():
        frame = frames[name]
        stage = pipeline.cut(source, {name: frame}, None, None, optimize=False, split_keys=1)
        assert stage.source is not None
        rows = pipeline.arranged(frame, stage.source, stage).select(types.numbered(frame).columns)
        with pipeline.own_interpreter(frame.sparkSession):
            letters.append(rows.mapInArrow(mapper(functools.partial(_letters, stage), schema), spark_schema))
    return opened(functools.reduce(lambda a, b: a.union(b), letters))


@attrs.frozen(eq=False)
class _QuietTask(HistoryTask):
    """Whoever asks for the rejected rows needs no warning of them."""

    def _warn(self, rejected: tp.Rejected) -> None:
        pass


def _letters(stage: hosting.Stage, batches: Batches) -> Batches:
    found: list[tp.Rejected] = []
    task = _QuietTask(Settings(found.append, False, None), Notices(None), stage.source, stage)
    for _ in itertools.chain(task.run(batches), [None]):
        yield from (with_letters(each, pa.schema([])) for each in found)
        found.clear()
