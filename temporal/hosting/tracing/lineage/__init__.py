"""Which events are behind each result of a traced query.

The query is run once more over what its sources accepted, with a number, its *tag*, in a hidden column of each event.
The engine's own operators carry the tags to their results, so membership and pairing are decided only there.

    source         a=1  b=2  c=3             the tags 1, 2 and 3
    window         [n=2]{1, 2}  [n=1]{3}     a further aggregate collects them, and the results get tags of their own
"""

from temporal.hosting.tracing.lineage.replay import Bars, Lineage
from temporal.hosting.tracing.lineage.tags import Cause, tags_in

__all__ = ["Bars", "Cause", "Lineage", "tags_in"]
