"""Modules that are ready to use, by class or by registered name."""

from udm.library.alarms import Gaps, ThresholdAlarm
from udm.library.charts import M4, DoubleBottom
from udm.library.distinct import ApproxCountDistinct
from udm.library.markets import OHLC, VWAP
from udm.library.quantiles import ApproxQuantile
from udm.library.ranks import Median, TopK
from udm.library.weighted import TimeInState, TimeWeightedAverage

__all__ = [
    "M4",
    "OHLC",
    "VWAP",
    "ApproxCountDistinct",
    "ApproxQuantile",
    "DoubleBottom",
    "Gaps",
    "Median",
    "ThresholdAlarm",
    "TimeInState",
    "TimeWeightedAverage",
    "TopK",
]
