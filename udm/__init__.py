"""Everything that a module writer needs, without the engine.

Derive from a base class, name the result with `register`, and try its laws with `udm.testing.check`.
`udm.library` holds modules that are ready to use.
"""

import importlib
from typing import TYPE_CHECKING

from udm.batching import batched, batched_arrow
from udm.clocks import Clock
from udm.entries import Entry
from udm.errors import ModuleError, RepositoryError, TemporalError
from udm.events import INFINITY, Event, Window
from udm.functions import UDF, function
from udm.mergeable import MergeableUDA
from udm.modules import (
    UDA,
    UDO,
    AlgebraicUDA,
    IncrementalTimeSensitiveUDA,
    IncrementalTimeSensitiveUDO,
    IncrementalUDA,
    IncrementalUDO,
    Module,
    Scan,
    TimeSensitiveScan,
    TimeSensitiveUDA,
    TimeSensitiveUDO,
)
from udm.repository import Repository, default_repository, register
from udm.windows import ContextAwareWindow, ContextFreeWindow

# `library` and `testing` are public too, but listing them would make `from udm import *` load them.
__all__ = [
    "INFINITY",
    "UDA",
    "UDF",
    "UDO",
    "AlgebraicUDA",
    "Clock",
    "ContextAwareWindow",
    "ContextFreeWindow",
    "Entry",
    "Event",
    "IncrementalTimeSensitiveUDA",
    "IncrementalTimeSensitiveUDO",
    "IncrementalUDA",
    "IncrementalUDO",
    "MergeableUDA",
    "Module",
    "ModuleError",
    "Repository",
    "RepositoryError",
    "Scan",
    "TemporalError",
    "TimeSensitiveScan",
    "TimeSensitiveUDA",
    "TimeSensitiveUDO",
    "Window",
    "batched",
    "batched_arrow",
    "default_repository",
    "function",
    "register",
]

if TYPE_CHECKING:
    from udm import library as library
    from udm import testing as testing
else:

    def __getattr__(name):
        if name in ("library", "testing"):
            return importlib.import_module(f"udm.{name}")
        raise AttributeError(f"module 'udm' has no attribute {name!r}")
