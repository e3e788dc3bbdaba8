"""The file of all that the query did not take, each as a line of JSON with the reason."""

import json
import warnings
from pathlib import Path

import pyarrow as pa

import temporal as tp
from adapters.files import rendering
from adapters.runner.file_sinks import Appender
from adapters.runner.ports import PARTITION, Staged, Unreadable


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
        self.add_rows(rejected.source, rejected.reason, f"it {rejected.detail}", rejected.rows)

    def add_rows(self, source: str, reason: str, detail: str, rows: pa.Table) -> None:
        rows = rows.drop_columns([PARTITION] if PARTITION in rows.schema.names else [])
        for batch in rows.to_batches(1 << 16):
            heads = {"source": source, "reason": reason, "detail": detail}
            try:
                letters = {name: pa.repeat(text, len(batch)) for name, text in heads.items()}
                self._waiting += rendering.json_lines(pa.record_batch(letters | {"row": batch.to_struct_array()}))
            except pa.ArrowException:  # such as bytes that are no text
                for row in batch.to_pylist():
                    self._add(heads | {"row": row})
        self._note(source, reason, detail, len(rows))

    def add_unreadable(self, source: str, unreadable: Unreadable) -> None:
        place, problem, text = unreadable
        self._add({"source": source, "reason": "unreadable", "detail": problem, "place": place, "text": text})
        self._note(source, "unreadable", f"{place}: {problem}", 1)

    def stage(self) -> Staged:
        return self._file.stage(bytes(self._waiting))

    def publish(self, staged: Staged) -> None:
        self._waiting.clear()
        self._file.publish(staged)

    def _add(self, letter: dict[str, object]) -> None:
        self._waiting += json.dumps(letter, default=repr, separators=(",", ":")).encode() + b"\n"

    def _note(self, source: str, reason: str, detail: str, count: int) -> None:
        self.count += count
        if reason != "late" and not self._has_warned:
            self._has_warned = True
            message = f"Source {source!r} has {reason} input ({detail}). All such goes to {str(self._path)!r}."
            warnings.warn(message, tp.TemporalWarning, stacklevel=2)
