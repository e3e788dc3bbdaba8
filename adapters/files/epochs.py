"""Reads numbers as times since 1970, where the query needs timestamps and the source gives no unit."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_LEAST_SECONDS, _MOST_SECONDS = 10**8, 9 * 10**9
"""1973 to 2255. That is less than a factor of 1,000, so a number's size tells its unit."""


def is_epoch(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind))


def as_timestamps(name: str, numbers: pa.Array, resolution: str) -> tuple[pa.Array, Iterator[tuple[int, str]]]:
    """Numbers as times since 1970, and each row that is no such time, with the reason."""
    is_null = pc.is_null(numbers, nan_is_null=True).to_numpy(zero_copy_only=False)
    values = np.where(is_null, _LEAST_SECONDS, numbers.fill_null(0).to_numpy())
    scale = np.zeros(len(values), np.int64)
    for per_second in (1, 10**3, 10**6, 10**9):
        scale[(values >= _LEAST_SECONDS * per_second) & (values < _MOST_SECONDS * per_second)] = 10**9 // per_second
    values[scale == 0] = 0
    whole = values.astype(np.int64)
    # A float's digits beyond the microsecond are noise.
    nanoseconds = whole * scale + np.rint((values - whole) * scale / 1000).astype(np.int64) * 1000
    is_bad = (scale == 0) | ((nanoseconds % 1000 != 0) & (resolution == "us"))

    def problem(row: int) -> str:
        if scale[row]:
            return f"{numbers[row]} in the column {name!r} has nanoseconds. Give the source resolution='ns'."
        return (
            f"the query needs timestamps, and {numbers[row]} in the column {name!r} is no epoch time from 1973 to "
            "2255. If it is one, give the source unit='s', 'ms', 'us' or 'ns'. If it is a spreadsheet's day number, "
            "format the column as dates there."
        )

    ticks = nanoseconds // (1000 if resolution == "us" else 1)
    faults = ((row, problem(row)) for row in np.flatnonzero(is_bad).tolist())
    return pa.array(ticks, pa.timestamp(resolution, "UTC"), mask=is_null | is_bad), faults
