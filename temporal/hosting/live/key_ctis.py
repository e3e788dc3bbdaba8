"""`per_key=True` between stages: how the CTIs of the values that a micro-batch has moved reach the next buckets.

A value is only as far as every sending bucket says. They all say the same after a source, and after windows that follow
from time alone. So only the first sends the CTIs, and each sends a digest. If those differ, the least CTI
stands for all.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from temporal.hosting.live.identity import digest_of
from temporal.hosting.live.messages import Message
from temporal.model.batch import KeyCtis, KeyedProgress, Progress
from temporal.operators.base import Saved, saved_ints
from temporal.runtime.checkpoint import container


def message_fields(steps: Sequence[Progress], bucket: int) -> dict[str, object]:
    """Fields of a bucket's progress message, from its output's progress after each input of the micro-batch."""
    inputs = defaultdict(list)
    for progress in (each for each in steps if isinstance(each, KeyedProgress)):
        for name, ctis in progress.key_ctis.items():
            inputs[name].append(ctis)
    if not inputs:
        return {}
    data = container.encode({name: _packed(inputs[name]) for name in steps[-1].key_ctis if name in inputs})
    return {"events": b"" if bucket else data, "files": digest_of([data])}


def received(progress: Progress, messages: Sequence[Message]) -> Progress:
    """The progress, with the CTIs that the progress messages of all sending buckets agree on, in order."""
    if not messages[0]["events"] or len({each["files"] for each in messages}) > 1:
        return progress
    inputs = container.decode(messages[0]["events"])[1]
    return progress.with_key_ctis({name: _unpacked(each) for name, each in inputs.items()}) if inputs else progress


def _packed(steps: list[KeyCtis]) -> Saved:
    """The CTIs of the values as tables, sorted, since buckets number their values differently."""
    moved = [each for each in steps if len(each.ctis)]
    fields = np.hstack([np.zeros((4, 0), np.int64), *([*each.values, each.ctis] for each in moved)])
    table = pa.table(dict(zip((*"abc", "cti"), fields[:, np.lexsort(fields)], strict=True)))
    kind = pa.schema({"value": moved[0].type if moved else pa.null()}).empty_table()
    return {"least": steps[-1].least, "type": kind, "values": table}


def _unpacked(saved: Saved) -> KeyCtis:
    *words, ctis = (saved_ints(saved["values"], name) for name in (*"abc", "cti"))
    return KeyCtis(saved["least"], tuple(words), saved["type"].schema[0].type, ctis)
