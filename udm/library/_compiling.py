"""Loops that numba compiles when they are first called, so that importing the library stays quick."""

import functools
from collections.abc import Callable
from typing import Any


def compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    @functools.cache
    def kernel() -> Any:
        import numba

        return numba.njit(loop)

    return lambda *arguments: kernel()(*arguments)
