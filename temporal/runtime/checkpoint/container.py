"""The bytes of a snapshot: a header, a JSON tree, and the Arrow tables and pickles that it points to.

"SPANWISE"  version: u32  length of the JSON: u64  CRC-32 of all that follows: u32  JSON  blobs
"""

import functools
import json
import struct
import zlib
from typing import Any

import pyarrow as pa

from temporal.model.errors import SnapshotError

FORMAT_VERSION = 2
_MAGIC = b"SPANWISE"
_HEADER = struct.Struct("<8sIQI")


def encode(state: dict[str, Any]) -> bytes:
    blobs: list[Any] = []
    size = 0

    def pointer(leaf: Any) -> dict[str, list[int]]:
        nonlocal size
        is_table = isinstance(leaf, pa.Table)
        blobs.append(table_bytes(leaf) if is_table else leaf)
        size += len(blobs[-1])
        return {"$table" if is_table else "$bytes": [size - len(blobs[-1]), size]}

    tree = json.dumps(state, default=pointer).encode()
    checksum = functools.reduce(lambda so_far, blob: zlib.crc32(blob, so_far), blobs, zlib.crc32(tree))
    return b"".join([_HEADER.pack(_MAGIC, FORMAT_VERSION, len(tree), checksum), tree, *blobs])


def decode(data: bytes) -> tuple[int, dict[str, Any]]:
    """The format's version, and the state."""
    if not isinstance(data, bytes | bytearray | memoryview) or len(data) < _HEADER.size or data[:8] != _MAGIC:
        raise SnapshotError("This is not a snapshot. restore() takes the bytes that snapshot() returned.")
    _, version, length, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise SnapshotError(
            f"The snapshot has format version {version}, but this release reads up to {FORMAT_VERSION}. "
            "Upgrade Spanwise."
        )
    body = memoryview(data)[_HEADER.size :]

    def leaf(node: dict[str, Any]) -> Any:
        for kind in node.keys() & {"$table", "$bytes"}:
            blob = bytes(body[length + node[kind][0] : length + node[kind][1]])
            return pa.ipc.open_stream(blob).read_all() if kind == "$table" else blob
        return node

    try:
        if version < 1 or zlib.crc32(body) != checksum:
            raise ValueError("its checksum does not match")
        state: dict[str, Any] = json.loads(bytes(body[:length]), object_hook=leaf)
    except (ValueError, OSError) as error:
        raise SnapshotError(f"The snapshot is damaged or cut short: {error}. Restore an earlier one.") from None
    return version, state


def table_bytes(table: pa.Table) -> pa.Buffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    return sink.getvalue()
