"""For a debugger, which runs each part of a query as a query of its own, and keeps an excerpt of what they give."""

from temporal.hosting.tracing.excerpts import Excerpt
from temporal.hosting.tracing.lineage import Bars, Cause, tags_in
from temporal.hosting.tracing.portions import feed
from temporal.hosting.tracing.probes import Probe, probes
from temporal.hosting.tracing.replaying import Replay, count_of_rows
from temporal.hosting.tracing.tracks import Track

__all__ = ["Bars", "Cause", "Excerpt", "Probe", "Replay", "Track", "count_of_rows", "feed", "probes", "tags_in"]
