"""The partial results of a compiled aggregate as rows of words, and as Python values.

A row is a count of values, and then the partial result as C would lay it out. A *form* is the name of a number's type,
or a list of forms for a tuple.
"""

from typing import Any

import numpy as np

from temporal.model.compiled import Ints, IntTable
from temporal.operators.base import Saved, saved_ints

NOTHING = ...  # unlike None, no module uses it as a partial result; unlike object(), it survives pickling


def values_of(saved: Saved, count: int) -> list[Any]:
    rows = saved_ints(saved["words"], "word").reshape(count, -1)
    return [value if held else NOTHING for held, value in _records(rows, saved["form"]).tolist()]


def saved_counts(saved: Saved, count: int) -> Ints:
    """How many values each partial result stands for. Where that was not saved, none of them can be retracted."""
    if "words" in saved:
        return saved_ints(saved["words"], "word").reshape(count, -1)[:, 0]
    return saved_ints(saved["counts"], "count") if "counts" in saved else np.ones(count, np.int64)


def words_of(values: list[Any], form: Any, width: int) -> IntTable:
    """Raises `ValueError` for a value that does not have the form."""
    rows = np.zeros((len(values), width), np.int64)
    records = _records(rows, form)
    for place, value in enumerate(values):
        if value is not NOTHING:
            if not _fits(value, form):
                raise ValueError(f"{repr(value)[:200]} is not {form}")
            records[place] = 1, value
    return rows


def _records(rows: IntTable, form: Any) -> Any:
    fields = {"names": ["count", "value"], "formats": [np.int64, _dtype(form)], "offsets": [0, 8]}
    return rows.view(np.dtype(fields | {"itemsize": 8 * rows.shape[1]}))[:, 0]  # type: ignore[call-overload]


def _dtype(form: Any) -> np.dtype[Any]:
    return np.dtype(form if isinstance(form, str) else [("", _dtype(each)) for each in form], align=True)


def _fits(value: Any, form: Any) -> bool:
    if isinstance(form, list):
        return isinstance(value, tuple) and len(value) == len(form) and all(map(_fits, value, form))
    try:
        return isinstance(value, int | float | np.generic) and ("float" in form or np.array(value, form) == value)
    except (OverflowError, ValueError):
        return False
