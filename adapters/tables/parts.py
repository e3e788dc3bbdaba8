"""A batch that is too large for one process comes in parts, which must apply in any order."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import pyarrow as pa


class Part(NamedTuple):
    changes: pa.Table
    """Laid out like `Changes.table`."""
    files: Sequence[Any] = ()
    """Further inserts, which are in the table's storage already and only wait for the commit."""


Prepare: TypeAlias = Callable[[pa.Table], Part]
"""What a sink wants done to a part's changes where they lie. It can be pickled."""

Parts: TypeAlias = Callable[[Prepare], Iterable[Part]]
"""Gives all of a batch's parts, each time that it is called."""
