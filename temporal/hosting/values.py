"""Conversions that keep a value's meaning, so that an adapter reads data as the engine does."""

from temporal.model.casts import exact_cast
from temporal.model.columns import foreign_extension, plain
from temporal.model.zones import localised, wall_times

__all__ = ["exact_cast", "foreign_extension", "localised", "plain", "wall_times"]
