"""The file of all that the query did not take, each as a line of JSON with the reason."""

import json
import warnings
from collections.abc import Mapping
from pathlib import Path

import pyarrow as pa

import temporal as tp
from adapters.files import rendering
from adapters.files.blocks import Unreadable
from adapters.runner.appender import Appender
from adapters.runner.ports import PARTITION, Staged


def rejected_lines(rejected: tp.Rejected) -> bytes:
    heads = {"source": rejected.source, "reason": rejected.reason, "detail": f"it {rejected.detail}"}
    if not rejected.rows.num_columns:  # a result that no one row is at fault for
        return _line(heads)
    rows, lines = rejected.rows.drop_columns(list({PARTITION} & set(rejected.rows.schema.names))), []
    for batch in rows.to_batches(1 << 16):
        try:
            letters = {name: pa.repeat(text, len(batch)) for name, text in heads.items()}
            lines.append(rendering.json_lines(pa.record_batch(letters | {"row": batch.to_struct_array()})))
        except pa.ArrowException:  # such as bytes that are no text
            lines += (_line(heads | {"row": row}) for row in batch.to_pylist())
    return b"".join(lines)


def _line(letter: Mapping[str, object]) -> bytes:
    return json.dumps(letter, default=repr, separators=(",", ":")).encode() + b"\n"


class DeadLetters:
    def __init__(self, path: Path) -> None:
        self._path, self._file, self._has_warned = path, Appender(path), False
        self._waiting = bytearray()
        self.count = 0

    @property
    def waiting_bytes(self) -> int:
        return len(self._waiting)

    def open(self, staged: Staged | None) -> None:
        self._file.open(staged)

    def add_rejected(self, rejected: tp.Rejected) -> None:
        self._waiting += rejected_lines(rejected)
        self.count += max(len(rejected.rows), 1)
        if rejected.reason == "failed":
            self._warn(f"A row of source {rejected.source!r} {rejected.detail.rstrip('.')}.")

    def add_refused(self, source: str, error: Exception, row: pa.Table) -> None:
        self.add_rejected(tp.Rejected(source, "invalid", f"is refused: {error}", row))
        self._warn(f"Source {source!r} has invalid input ({error}).")

    def add_unreadable(self, source: str, unreadable: Unreadable) -> None:
        place, problem, text = unreadable
        self._waiting += _line(
            {"source": source, "reason": "unreadable", "detail": problem, "place": place, "text": text}
        )
        self.count += 1
        self._warn(f"Source {source!r} has unreadable input ({place}: {problem}).")

    def stage(self) -> Staged:
        return self._file.stage(bytes(self._waiting))

    def publish(self, staged: Staged) -> None:
        self._waiting.clear()
        self._file.publish(staged)

    def _warn(self, message: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            warnings.warn(f"{message} This is said once. All such goes to {str(self._path)!r}.", tp.TemporalWarning, 3)
