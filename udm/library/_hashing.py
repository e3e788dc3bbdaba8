"""64-bit hashes of Arrow values, the same in every process. Stored sketches hold them, so they must not change.

Equal values hash alike whatever their column's type, since a source can widen under a running query: 1 and 1.0, 0.0
and -0.0, one instant in two units or zones. So do all NaNs.
"""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from udm.library._compiling import compiled

_GOLDEN, _NULL = np.uint64(0x9E3779B97F4A7C15), np.uint64(0x5BD1E9955BD1E995)
_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


def hashes(values: Any) -> Any:
    """Takes an array, or a tuple or dict of arrays for the fields of each value."""
    if isinstance(values, tuple | Mapping):
        fields = values.values() if isinstance(values, Mapping) else values
        return functools.reduce(lambda before, field: _mixed(before * _GOLDEN + field), map(hashes, fields))
    if len(values) and not values.null_count:
        return _mixed(_words(values))
    found, known = np.full(len(values), _NULL), values.drop_null()
    if len(known):
        found[values.is_valid().to_numpy(zero_copy_only=False)] = hashes(known)
    return found


def _words(values: pa.Array) -> Any:
    kind = values.type
    if pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return values.to_numpy(zero_copy_only=False).astype(np.uint64)
    if pa.types.is_floating(kind):
        return _of_floats(values.to_numpy().astype(np.float64))
    if pa.types.is_temporal(kind):
        ticks = _words(values.view(pa.int64() if kind.bit_width == 64 else pa.int32()))
        return ticks * np.uint64(_NANOSECONDS[getattr(kind, "unit", "ns")])
    if pa.types.is_struct(kind):
        return hashes(tuple(values.flatten()))
    if pa.types.is_list(kind) or pa.types.is_map(kind):
        bounds = values.offsets.to_numpy().astype(np.int64)
        return _folded(hashes(values.values[bounds[0] : bounds[-1]]), bounds - bounds[0])
    if pa.types.is_decimal(kind):
        values = pc.replace_substring_regex(values.cast(pa.string()), r"\.0*$|(\.\d*?)0+$", r"\1")
    return _of_bytes(values.cast(pa.large_binary()))


def _of_floats(numbers: Any) -> Any:
    numbers[numbers != numbers] = np.nan
    whole = np.where(np.abs(numbers) < 2.0**63, numbers, 0).astype(np.int64)
    return np.where(whole == numbers, whole.view(np.uint64), _mixed(numbers.view(np.uint64) ^ _NULL))


def _of_bytes(values: pa.Array) -> Any:
    _, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets, np.int64, len(values) + 1, 8 * values.offset)
    return _folded(np.frombuffer(data or b"", np.uint8), bounds)


@compiled
def _folded(items: Any, bounds: Any) -> Any:
    """A word for each run of items. Every step is one to one, and carries high bits down as well as low ones up."""
    words = np.empty(len(bounds) - 1, np.uint64)
    for run in range(len(words)):
        word = _NULL
        for at in range(bounds[run], bounds[run + 1]):
            word = (word ^ items[np.uint64(at)]) * _GOLDEN
            word ^= word >> np.uint64(32)
        words[run] = word
    return words


def _mixed(words: Any) -> Any:
    """A step of SplitMix64."""
    words = words + _GOLDEN
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        words ^= words >> shift
        words *= np.uint64(factor)
    return words ^ (words >> 31)
