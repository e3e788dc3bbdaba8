"""A query over a history in many partitions, up to a CTI, and the state from which one engine carries on.

A host runs the stages of `cut` as it runs any others, with `run_stage`. They give what the CTI makes final. If they
hand over, the last one also gives rows that have only a `STATE`. `merged` makes one snapshot of those, and `adopted`
fits that to the queries of a service.

    rows -> [read, filter] -> [window] -> [join] -> [barrier] -> settled rows
                 |               |          |          |
                 +---- states ---+----------+----------+-> merged -> adopted -> restore

Each operator that has state gets a stage of its own, so all its partitions end at the CTI that it would see in one
engine. Their keys differ, so their states add up to that engine's.
"""

from temporal.hosting.backfill.adopting import adopted
from temporal.hosting.backfill.cutting import cut
from temporal.hosting.backfill.merging import merged
from temporal.hosting.backfill.stages import STATE

__all__ = ["STATE", "adopted", "cut", "merged"]
