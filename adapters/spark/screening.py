"""Finds the rows of whole DataFrames that their sources reject."""

import functools
import itertools
from collections.abc import Mapping

import attrs
import pyarrow as pa
from pyspark.sql import DataFrame

import temporal as tp
from adapters.spark import pipeline, types
from adapters.spark.driver_warnings import DriverWarnings
from adapters.spark.executor import Batches, HistoryTask, Settings, mapper
from adapters.spark.rejects import DEAD_LETTER, rejected_among, with_dead_letters
from temporal import hosting


def rejected_rows(stream: tp.Stream, frames: Mapping[str, DataFrame]) -> DataFrame:
    """Each source is read alone, since nothing after it rejects a row."""
    spark_schema, schema = types.spark_schema(pa.schema([DEAD_LETTER]))
    letters = []
    for name, source in hosting.source_streams(stream).items():
        frame = frames[name]
        stage = pipeline.cut(source, {name: frame}, None, None, optimize=False, split_keys=1)
        assert stage.source is not None
        rows = pipeline.arranged(frame, stage.source, stage).select(types.numbered(frame).columns)
        with pipeline.own_interpreter(frame.sparkSession):
            letters.append(rows.mapInArrow(mapper(functools.partial(_dead_letters, stage), schema), spark_schema))
    return rejected_among(functools.reduce(lambda a, b: a.union(b), letters))


@attrs.frozen(eq=False)
class _QuietTask(HistoryTask):
    """Whoever asks for the rejected rows needs no warning of them."""

    def _warn(self, rejected: tp.Rejected) -> None:
        pass


def _dead_letters(stage: hosting.Stage, batches: Batches) -> Batches:
    found: list[tp.Rejected] = []
    task = _QuietTask(Settings(found.append, False, None), DriverWarnings(None), stage.source, stage)
    for _ in itertools.chain(task.run(batches), [None]):
        yield from (with_dead_letters(each, pa.schema([])) for each in found)
        found.clear()
