"""Translates the live events of a `changes` source from format 1."""

from typing import Any

import numpy as np
import pyarrow as pa


def translated_live_events(saved: dict[str, Any], has_id: bool) -> dict[str, Any]:
    """Format 1 has a table of names, and records that refer to a name's id and to a payload's row.

    Without an id, a name's three words are the start and end as named, and the payload's fingerprint.
    """
    names, records = saved["names"], saved["records"]["rows"].sort_by("end")
    events = {name: records[name] for name in ("start", "end", "named_start")} | {"born": records["mark"]}
    if has_id:
        return {"events": pa.table(events), "payload": saved["records"]["payloads"].take(records["ref"])}
    ids = np.asarray(names["id"])
    order = np.argsort(ids)
    named = names.take(order[np.searchsorted(ids, np.asarray(records["key"]), sorter=order)])
    return {"events": pa.table(events | {"named_end": named["b"], "fingerprint": named["c"]}), "payload": pa.table({})}
