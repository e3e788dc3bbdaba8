"""Lines from a pipe, as they come. It cannot be read again, so a crash loses what came since the last checkpoint."""

import codecs
import os
import queue
import threading

import temporal as tp
from adapters.files.base import BLOCK_BYTES
from adapters.files.encodings import too_long
from adapters.files.options import Options
from adapters.runner.lines import Lines
from adapters.runner.ports import Delivery, Feed, Position, Until
from temporal import hosting

_NAME = "standard input"
_MOST_WAITING_READS = 64


class Pipe(Feed):
    def __init__(self, descriptor: int, options: Options) -> None:
        self._descriptor, self._options = descriptor, options
        self._arrived: queue.Queue[bytes] = queue.Queue(_MOST_WAITING_READS)
        self._lines: Lines | None = None
        self._data, self._line, self._has_ended = b"", 1, False

    def open(self, position: Position | None, source: hosting.Declaration) -> None:
        self._source, self._types = source, (position or {}).get("types")
        threading.Thread(target=self._listen, daemon=True).start()

    def position(self) -> Position:
        return {"types": self._lines.save()["types"] if self._lines else self._types}

    @property
    def is_caught_up(self) -> bool:
        return self._has_ended

    def poll(self, until: Until) -> Delivery | None:
        for _ in range(self._arrived.qsize()):
            part = self._arrived.get()
            self._data, self._has_ended = self._data + (part or b"\n"), not part
        if self._lines is None and b"\n" in self._data.lstrip():
            self._data = self._data.removeprefix(codecs.BOM_UTF8)
            format = self._options.format or ("jsonl" if self._data.lstrip().startswith(b"{") else "csv")
            self._lines = Lines(_NAME, format, self._options, self._source, {"types": self._types})
        if not (self._lines and (records := self._lines.split(self._data))):
            if len(self._data) > BLOCK_BYTES or (self._has_ended and self._data.strip()):
                problem = "a quote is never closed." if self._has_ended else too_long(BLOCK_BYTES)
                raise tp.DataError(f"{_NAME}, line {self._line}: {problem}")
            return None
        length, first_line = sum(map(len, records)) + len(records), self._line
        self._line, self._data = first_line + self._data.count(b"\n", 0, length), self._data[length:]
        return self._lines.delivery(records, first_line)

    def _listen(self) -> None:
        while part := os.read(self._descriptor, 1 << 16):
            self._arrived.put(part)
        self._arrived.put(b"")
