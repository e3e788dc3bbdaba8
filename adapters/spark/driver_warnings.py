"""Brings warnings from the executors, whose logs few people read, to the driver."""

import sys
import warnings
from typing import Any

from pyspark import AccumulatorParam, SparkContext

import temporal as tp

Messages = dict[str, str]
"""By cause."""


class DriverWarnings:
    """Each cause is warned of once on the driver, when the first task that met it ends.

    Without a context there is no way back, and each task warns in its own log.
    """

    def __init__(self, context: SparkContext | None) -> None:
        self._accumulator = context.accumulator(Messages(), _Merger(warns=True)) if context else None
        self._posted: set[str] = set()

    def post(self, cause: str, message: str) -> None:
        if self._accumulator is not None:
            self._accumulator.add({cause: message})
        elif cause not in self._posted:
            print(f"TemporalWarning: {message}", file=sys.stderr)
        self._posted.add(cause)


class _Merger(AccumulatorParam[Messages]):
    def __init__(self, warns: bool) -> None:
        self._warns = warns

    def __reduce__(self) -> tuple[Any, ...]:
        return _Merger, (False,)  # the executors' copies only collect

    def zero(self, value: Messages) -> Messages:
        return {}

    def addInPlace(self, value1: Messages, value2: Messages) -> Messages:
        for cause in sorted(value2.keys() - value1.keys()) if self._warns else ():
            try:
                warnings.warn(value2[cause], tp.TemporalWarning, stacklevel=1)
            except tp.TemporalWarning as warning:
                # A filter has made it an error, which would end the thread that serves all accumulators.
                print(f"TemporalWarning: {warning}", file=sys.stderr)
        return value2 | value1
