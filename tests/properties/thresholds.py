"""Lowers the engine's size thresholds, so that the oracle's small feeds meet the paths that large ones take."""

import contextlib
import functools
import random
import sys
from unittest import mock

LOW_VALUES = {
    "KEYS_AT_ONCE": (1, 2),
    "PAIRS_AT_ONCE": (1, 5),
    "NOTES_AT_ONCE": (1, 3),
    "STEPS_AHEAD": (1, 3),
    "FEW_TIES": (0, 1),
    "ARENA_SLACK": (0,),
    "MEMBERS_AT_ONCE": (1, 5),
    "EVENTS_AT_ONCE": (1, 3),
    "LEAVES_AT_ONCE": (1, 4),
    "LEAST_WAITING": (0, 3),
    "LEAF_EVENTS": (1, 4),
    "LEAST_CAPACITY": (2, 4),
    "MOST_RETRACTABLE": (1, 2),
    "RUN_BYTES": (16, 200),
    "SWEEP_FROM": (0,),
    "MERGE_FROM": (2,),
    "MERGE_ONE_IN": (1000,),
    "PARK_FROM": (1,),
    "PARK_FOR_STEPS": (0,),
}


@functools.cache
def _holders(name):
    found = [module for path, module in sys.modules.items() if path.startswith("temporal.") and name in vars(module)]
    assert found, f"the engine has no threshold {name}"
    return found


@contextlib.contextmanager
def lowered(seed, chance=0.5):
    """Lowers each threshold with this chance."""
    draw = random.Random(seed)
    with contextlib.ExitStack() as patches:
        for name, values in LOW_VALUES.items():
            if draw.random() < chance:
                value = draw.choice(values)
                for module in _holders(name):
                    patches.enter_context(mock.patch.object(module, name, value))
        yield
