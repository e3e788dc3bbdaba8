"""Lines from a pipe, as they come. It cannot be read again, so a crash loses what came since the last checkpoint."""

import os
import queue
import threading

from adapters.files.decoder import Decoder
from adapters.files.json_documents import SURE_DOCUMENT
from adapters.files.options import Options
from adapters.runner.decoding import FeedRows
from adapters.runner.ports import Delivery, Feed, Position, Until
from temporal import hosting

_NAME = "standard input"
_MOST_WAITING_READS, _MOST_WAITING_BYTES = 64, 1 << 25


class Pipe(Feed):
    can_go_back = False

    def __init__(self, descriptor: int, options: Options) -> None:
        self._descriptor, self._options = descriptor, options
        self._arrived: queue.Queue[bytes] = queue.Queue(_MOST_WAITING_READS)
        self._decoder: Decoder | None = None
        self._data, self._has_ended = b"", False

    def open(self, position: Position | None, source: hosting.Declaration) -> None:
        self._source, self._rows = source, FeedRows(_NAME, self._options, source, (position or {}).get("types"))
        threading.Thread(target=self._listen, daemon=True).start()

    def position(self) -> Position:
        return {"types": self._rows.save()}

    @property
    def is_caught_up(self) -> bool:
        return self._has_ended

    def lag(self) -> dict[str, int]:
        """What has come through the pipe and is not read yet. Its writer may have more."""
        with self._arrived.mutex:
            return {"bytes": len(self._data) + sum(map(len, self._arrived.queue))}

    def poll(self, until: Until) -> Delivery | None:
        for _ in range(self._arrived.qsize() if len(self._data) < _MOST_WAITING_BYTES else 0):
            part = self._arrived.get()
            self._data, self._has_ended = self._data + part, not part
        if self._decoder is None and (text := self._data.lstrip(b" \t\r\n\0\xef\xbb\xbf\xfe\xff")):
            is_json = text.startswith(b"{") or SURE_DOCUMENT.match(text)
            format = self._options.format or ("jsonl" if is_json else "csv")
            self._decoder = Decoder(_NAME, format, self._options, self._source)
        if self._decoder is None:
            return None
        block, used = self._decoder.decode(self._data, is_final=self._has_ended, most=self._options.batch_size)
        self._data = self._data[used:]
        return self._rows.delivery(block) if used else None

    def _listen(self) -> None:
        while part := os.read(self._descriptor, 1 << 16):
            self._arrived.put(part)
        self._arrived.put(b"")
