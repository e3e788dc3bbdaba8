"""For a debugger, which runs each part of a query as a query of its own, over a part of the data."""

from temporal.hosting.tracing.excerpts import excerpt
from temporal.hosting.tracing.probes import Link, Probe, probes

__all__ = ["Link", "Probe", "excerpt", "probes"]
