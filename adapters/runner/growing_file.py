"""A CSV or JSON Lines file that another program appends to."""

import errno
import os
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Unpack

import temporal as tp
from adapters.files.blocks import Block, Unreadable
from adapters.files.decoder import Decoder
from adapters.files.locating import format_of
from adapters.files.options import ReadOptions
from adapters.files.storage import local_path
from adapters.runner.decoding import FeedRows, feed_options
from adapters.runner.log_files import READ_ERRORS
from adapters.runner.ports import Delivery, Feed, Position, Until
from adapters.runner.rotating_log import RotatingLog
from temporal import hosting

_LEAST_AT_ONCE, _MOST_AT_ONCE = 1 << 16, 1 << 23


class _Read(NamedTuple):
    block: Block | None
    losses: list[Unreadable]
    position: Position
    has_more: bool


class GrowingFile(Feed):
    """A feed of the records that are appended to the CSV, TSV or JSON Lines file at `path`, through its rotations.

    The `options` are those of `files.read`, except `timezone`, `repeated_hour` and `sheet`.
    """

    def __init__(self, path: str | os.PathLike[str], **options: Unpack[ReadOptions]) -> None:
        self._path, self._options = local_path(path), feed_options(options, "A growing file")
        self._thread: ThreadPoolExecutor | None = None
        self._log: RotatingLog | None = None
        self._format = self._options.format or format_of(self._path) or ""
        if self._format not in ("csv", "tsv", "jsonl") or self._path.suffix == ".gz":
            raise tp.QueryError(
                f"{self} must be plain CSV, TSV or JSON Lines, by its extension or by format=. For "
                "other files that arrive whole, use Folder."
            )

    def __repr__(self) -> str:
        return f"GrowingFile({str(self._path)!r})"

    def open(self, position: Position | None, source: hosting.Declaration) -> None:
        if position is not None and "checksum" not in position:
            raise tp.SnapshotError(f"The checkpoint is of another kind of feed than {self}.")
        saved, self._source, self._size = position or {}, source, _LEAST_AT_ONCE
        log = RotatingLog(self._path, saved)
        self._decoder = Decoder(str(self._path), self._format, self._options, source, saved)
        self._rows = FeedRows(str(self._path), self._options, source, saved.get("types"))
        self._delivered, self._is_waiting, self._log = saved | log.save(), False, log
        self._thread = ThreadPoolExecutor(1)
        self._coming: Future[_Read | None] | None = None

    def position(self) -> Position:
        return self._delivered | {"types": self._rows.save()}

    def lag(self) -> dict[str, int]:
        sizes = self._log.unread(self._delivered["offset"]) if self._log else []
        return {"bytes": sum(sizes), "files": sum(map(bool, sizes))}

    @property
    def is_caught_up(self) -> bool:
        return not self._is_waiting

    def poll(self, until: Until) -> Delivery | None:
        while True:
            coming, self._coming = self._coming, None
            if (read := (coming and coming.result()) or self._read_on(until)) is None:
                return None
            if read.has_more and self._thread:  # which is split while these rows are typed and pushed
                self._coming = self._thread.submit(self._read_on, until)
            self._delivered, delivery = read.position, self._rows.delivery(read.block)
            if delivery.rows or delivery.unreadable or read.losses:
                return Delivery(delivery.rows, read.losses + delivery.unreadable)

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown()
        if self._log:
            self._log.close()

    def _read_on(self, until: Until) -> _Read | None:
        log, self._is_waiting = self._log, False
        assert log is not None
        try:
            while (read := self._read(log, until, is_final=False)) is None:
                if not log.is_superseded(is_final=until is Until.END):
                    return self._read(log, until, is_final=True) if until is Until.END else None
                if log.follow_rewrite():
                    continue
                if not log.is_still:
                    self._is_waiting = True
                    return None
                if read := self._read(log, until, is_final=True):
                    break
                log.move_on()
        except READ_ERRORS as error:
            raise tp.DataError(f"{str(log.path)!r} cannot be read: {getattr(error, 'strerror', error)}.") from None
        return read

    def _read(self, log: RotatingLog, until: Until, *, is_final: bool) -> _Read | None:
        """The next whole records of the log's present file. Under `is_final`, its last line needs no line end."""
        size, block, used, has_more = self._size, None, 0, True
        while has_more and not used:
            if (data := log.read(size)) is None:
                if until is Until.STOPPED:
                    return None
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT))
            if log.is_new_file:
                self._decoder, log.is_new_file = (
                    Decoder(str(log.path), self._format, self._options, self._source),
                    False,
                )
            has_more, size = len(data) == size, 2 * size
            block, used = self._decoder.decode(data, is_final=is_final and not has_more, most=self._options.batch_size)
        if not used and not log.losses:
            return None
        is_whole_batch = block is not None and len(block) >= self._options.batch_size
        self._size = min(max(used + used // 16 if is_whole_batch else 4 * used, _LEAST_AT_ONCE), _MOST_AT_ONCE)
        log.advance(
            memoryview(data or b"")[:used], has_records=block is not None and bool(len(block) or block.unreadable)
        )
        losses, log.losses = log.losses, []
        return _Read(block, losses, log.save() | self._decoder.save(), has_more)
