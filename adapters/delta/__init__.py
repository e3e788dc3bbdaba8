"""Keeps a Delta table equal to a query's results."""

from importlib.util import find_spec

if not find_spec("deltalake"):
    raise ImportError("adapters.delta needs deltalake. Install spanwise[delta].")

from adapters.delta.sink import DeltaSink

__all__ = ["DeltaSink"]
