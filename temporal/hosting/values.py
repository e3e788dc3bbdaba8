"""Conversions and comparisons that keep a value's meaning, so that an adapter treats data as the engine does."""

import pyarrow as pa

from temporal.model.casts import exact_cast, merged_type, promoted_type, recast
from temporal.model.columns import as_list, children, columns_of, foreign_extension, is_number, plain, with_items
from temporal.model.difference import unclaimed
from temporal.model.fingerprints import fingerprint
from temporal.model.interner import ABSENT, pair_up
from temporal.model.zones import localised, wall_times

__all__ = [
    "as_list",
    "children",
    "exact_cast",
    "foreign_extension",
    "is_number",
    "localised",
    "merged_type",
    "plain",
    "promoted_type",
    "recast",
    "wall_times",
    "with_items",
    "without_common_rows",
]


def without_common_rows(left: pa.Table, right: pa.Table) -> tuple[pa.Table, pa.Table]:
    """What is left of two multisets of rows, of the same types, when equal rows cancel in pairs."""
    if not (len(left) and len(right)):
        return left, right
    keys = (tuple(fingerprint(columns_of(rows).values(), len(rows), seed) for seed in (1, 2)) for rows in (left, right))
    partners = pair_up(*keys)
    return left.filter(partners == ABSENT), right.filter(unclaimed(partners, len(right)))
