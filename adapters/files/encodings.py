"""One pass over the bytes of a text file, which finds its encoding and refuses a line that is too long."""

import codecs
import re
from collections.abc import Iterator

from adapters.files.locating import Location

_BLOCK_BYTES = 1 << 20
_NOT_WESTERN = re.compile(rb"[\x81\x83\x86-\x89\x8d\x8f\x90\x9d]|[\x80-\xff]{4}|[\xc2\xc3][\x80-\xbf]")
"""Bytes that text in Windows-1252 hardly has: other scripts, or UTF-8 beside a damaged byte."""


def inspected(location: Location, given: str | None, longest_line: int | None) -> str:
    """The encoding. Without a mark or an option it is UTF-8, or else Windows-1252, which includes Latin-1."""
    encoding = location.marked_encoding or given
    decoder, is_utf8 = codecs.getincrementaldecoder("utf-8")(), encoding is None
    for _, block in _blocks(location, longest_line):
        try:
            if is_utf8:
                decoder.decode(block, final=not block)
        except UnicodeError:
            is_utf8 = False
    if encoding or is_utf8:
        return encoding or "utf-8"
    for line, block in _blocks(location, None):
        if found := _NOT_WESTERN.search(block):
            raise location.error(
                "this is neither UTF-8 nor Latin-1 text. Give its encoding=, such as 'cp1251' or 'shift_jis'.",
                line + block.count(b"\n", 0, found.start()),
            )
    return "cp1252"


def _blocks(location: Location, longest_line: int | None) -> Iterator[tuple[int, bytes]]:
    """Each with its first line's number. The last is empty."""
    line, length = 1, 0
    with location.open() as stream:
        while block := stream.read(_BLOCK_BYTES):
            ending = b"\n" if b"\n" in block else b"\r"
            head, found, _ = block.partition(ending)
            if longest_line and length + len(head) > longest_line:
                raise location.error(too_long(longest_line), line)
            length = len(block) - block.rfind(ending) - 1 + (0 if found else length)
            yield line, block
            line += block.count(ending)
    yield line, b""


def too_long(limit: int) -> str:
    return f"this record is longer than the limit of {limit >> 20} MB. Split it, or use Parquet for such data."
