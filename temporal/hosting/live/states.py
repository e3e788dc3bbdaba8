"""The bytes that a host stores for a bucket. Later releases must read them.

"SPANBUCK"  version: u32  length of the JSON: u32  JSON: what the query was  an engine's snapshot

The version also covers where a plan is cut, and which bucket a key goes to.
"""

import json
import struct
from collections.abc import Mapping

from temporal.model.errors import SnapshotError

VERSION = 1
_MAGIC = b"SPANBUCK"
_HEADER = struct.Struct("<8sII")


def encode(identity: Mapping[str, object], snapshot: bytes) -> bytes:
    text = json.dumps(identity).encode()
    return b"".join([_HEADER.pack(_MAGIC, VERSION, len(text)), text, snapshot])


def snapshot_in(state: bytes, identity: Mapping[str, object]) -> bytes:
    """Refuses a state that another query left."""
    try:
        magic, version, length = _HEADER.unpack_from(state)
        if magic != _MAGIC:
            raise ValueError("it does not begin as ours do")
        if version > VERSION:
            raise SnapshotError(
                f"The checkpoint has format version {version}, but this release reads up to {VERSION}. "
                "Upgrade Spanwise."
            )
        stored = json.loads(state[_HEADER.size : _HEADER.size + length])
    except (struct.error, ValueError) as error:
        raise SnapshotError(f"The checkpoint's state is damaged: {error}. Start with a new checkpoint.") from None
    if changed := [
        f"{what} was {stored.get(what)} and is now {now}" for what, now in identity.items() if stored.get(what) != now
    ]:
        raise SnapshotError(
            f"The checkpoint belongs to another query: {'; '.join(changed)}. Run the query as it was, or give this one "
            "a new checkpoint location."
        )
    return state[_HEADER.size + length :]
