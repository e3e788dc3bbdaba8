"""The bytes that a host stores for a bucket. Later releases must read them.

"SPANBUCK"  version: u32  length of the JSON: u32  JSON: what the query was  an engine's snapshot

The version also covers where a plan is cut, and which bucket a key goes to.
"""

import json
import struct
from collections.abc import Mapping
from typing import NamedTuple

from temporal.model.errors import SnapshotError
from temporal.query.description import Description, changes, differences

VERSION = 2
_MAGIC = b"SPANBUCK"
_HEADER = struct.Struct("<8sII")


class Identity(NamedTuple):
    """What must stay the same for a stored state to mean anything."""

    settings: Mapping[str, object]
    """Each under the words for it."""
    query: list[Description]
    format_1_digest: str


def encode(identity: Identity, snapshot: bytes) -> bytes:
    text = json.dumps({**identity.settings, "query": identity.query}).encode()
    return b"".join([_HEADER.pack(_MAGIC, VERSION, len(text)), text, snapshot])


def snapshot_in(state: bytes, identity: Identity) -> bytes:
    """The snapshot in a bucket's stored state. Refuses a state that another query left."""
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
    if version == 1:
        changed = [*changes(stored, {**identity.settings, "the digest of the query": identity.format_1_digest})]
    else:
        changed = [*differences(stored.pop("query"), identity.query), *changes(stored, identity.settings)]
    if changed:
        raise SnapshotError(
            f"The checkpoint belongs to another query: {'; '.join(changed)}. Run the query as it was, or give this one "
            "a new checkpoint location."
        )
    return state[_HEADER.size + length :]
