"""Turns bytes into whole lines of UTF-8, whatever their encoding and line ends."""

import codecs
import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Offsets = NDArray[np.int64]
_CODE_PAGES = ("cp1252", "cp1250", "cp1251", "cp1253")
_UNICODE = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
_SAMPLE_BYTES = 1 << 16

# A byte that the encoding lacks becomes one that UTF-8 lacks, so that it spoils its own record and no other.
codecs.register_error("spanwise.mark", lambda error: (chr(0xDC80 | error.object[error.start]), error.end))  # type: ignore[operator]


class Lines(NamedTuple):
    data: bytes
    bounds: Offsets
    """Line i is `data[bounds[i] : bounds[i + 1]]`, with its line end."""
    raw_bounds: Offsets
    """The same, among the bytes that it was made from."""

    @property
    def size(self) -> int:
        return len(self.bounds) - 1

    def until(self, line: int) -> "Lines":
        return Lines(self.data[: self.bounds[line]], self.bounds[: line + 1], self.raw_bounds[: line + 1])

    def text(self, first: int, stop: int) -> bytes:
        return self.data[self.bounds[first] : self.bounds[stop]]

    def records(self, edges: Offsets) -> pa.Array:
        """The text between each two of these lines' starts, without a copy."""
        buffers = [None, pa.py_buffer(self.bounds[edges].astype(np.int32)), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers)

    def damaged(self) -> Offsets:
        """The lines that are not text in their encoding."""
        try:
            self.data.isascii() or self.data.decode()
        except UnicodeError:
            marked = self.data.decode(errors="surrogateescape").encode(errors="replace")  # keeps each byte's place
            places = np.flatnonzero(np.frombuffer(marked, np.uint8) != np.frombuffer(self.data, np.uint8))
            return np.unique(np.searchsorted(self.bounds, places, "right") - 1)
        return self.bounds[:0]


class Transcoder:
    """The encoding stays open for as long as all is ASCII. A byte order mark overrules the one that is given."""

    def __init__(self, given: str | None, found: str | None = None) -> None:
        self.encoding, self._is_given = given or found, bool(given)

    @property
    def complaint(self) -> str:
        return f"this is not {self.encoding} text. Give its encoding=, such as 'cp1252' or 'shift_jis'."

    def learn(self, raw: bytes, *, is_start: bool) -> str:
        """The encoding to read these bytes in."""
        is_marked = is_start and (raw.startswith((b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff")) or b"\0" in raw[:2])
        if is_marked and not (self.encoding or "").endswith(("-le", "-be")):
            sample = raw[: min(len(raw) & ~3, _SAMPLE_BYTES)] or raw
            self.encoding = _detected(sample, _UNICODE)[0][0].removesuffix("-sig")
        elif self.encoding in (None, *_CODE_PAGES) and not (self._is_given or raw.isascii()):
            first = max(int((np.frombuffer(raw, np.uint8) > 127).argmax()) - 100, 0)
            if _is_mostly_utf_8(sample := raw[first : first + _SAMPLE_BYTES]):
                self.encoding = self.encoding or "utf-8"
                return "utf-8"  # even after a code page, which one damaged byte may have suggested
            self.encoding = self.encoding or _code_page_of(sample)
        if raw and self.encoding in ("utf-16", "utf-32"):
            self.encoding += "-be" if raw[0] in (0, 0xFE) else "-le"
        return self.encoding or "utf-8"

    def lines(self, raw: bytes, *, is_start: bool, is_final: bool) -> Lines:
        """The whole lines that the bytes begin with. The last bytes of all are one without a line end too."""
        is_ascii = raw.isascii()
        # A line that is still being written may end in half a character.
        sample = raw[:_SAMPLE_BYTES] if is_ascii else raw
        encoding = self.learn(sample if is_final else _whole(sample), is_start=is_start)
        raw_bounds = _line_bounds(raw, encoding, is_final)
        data = raw[: raw_bounds[-1]]
        if encoding not in ("utf-8", "utf-8-sig") and not (is_ascii and encoding in _CODE_PAGES):
            data = data.decode(encoding, "spanwise.mark").encode(errors="surrogateescape")
        if is_start:
            data = data.removeprefix(codecs.BOM_UTF8) or (data[:1] and b"\n")
        is_same = len(data) == raw_bounds[-1] and encoding.startswith("utf-8")
        return Lines(data, raw_bounds if is_same else _line_bounds(data, "utf-8", True), raw_bounds)


def joined(records: pa.Array) -> pa.Buffer:
    """The bytes of all the records, without a copy."""
    bounds = _bounds_of(records)
    return records.buffers()[2][bounds[0] : bounds[-1]] if len(records) else pa.py_buffer(b"")


def longest(records: pa.Array) -> int:
    return int(np.diff(_bounds_of(records)).max(initial=0))


def block_size(records: pa.Array) -> int:
    """How many bytes each of Arrow's threads is to parse at a time. No record may span three such blocks."""
    return max(1 << 19, longest(records) + 2)


def _bounds_of(records: pa.Array) -> NDArray[np.int32]:
    return np.frombuffer(records.buffers()[1], np.int32)[records.offset : records.offset + len(records) + 1]


def _whole(raw: bytes) -> bytes:
    return raw[: raw.rfind(b"\n" if b"\n" in raw else b"\r") + 1]


def _line_bounds(raw: bytes, encoding: str, is_final: bool) -> Offsets:
    ends = "\n\r".encode(encoding.removesuffix("-sig"))
    unit = np.dtype(f"u{len(ends) // 2}")
    (line_feed, carriage_return), units = np.frombuffer(ends, unit), np.frombuffer(raw, unit, len(raw) // unit.itemsize)
    is_end = units == line_feed
    if b"\r" in raw:  # one at the very end may yet be followed by a line feed
        is_end[:-1] |= (units[:-1] == carriage_return) & ~is_end[1:]
    bounds = np.append(0, (np.flatnonzero(is_end) + 1) * unit.itemsize)
    return np.append(bounds, len(raw)) if is_final and bounds[-1] < len(raw) else bounds


def _is_mostly_utf_8(sample: bytes) -> bool:
    """Whether half the bytes beyond ASCII are valid UTF-8. One damaged byte must not garble the other letters."""
    valid, plain = (len(sample.decode(encoding, "ignore").encode()) for encoding in ("utf-8", "ascii"))
    return 2 * (valid - plain) >= len(sample) - plain


def _code_page_of(sample: bytes) -> str:
    """For text in some other script it is UTF-8, in which that text is then refused."""
    # A few letters tell little, so a code page must clearly beat the commonest.
    scores = dict(_detected(sample, _CODE_PAGES))
    scores["cp1252"] = 2 * scores.get("cp1252", 0) + 0.002
    best = max(scores, key=scores.__getitem__)
    is_other_script = re.search(rb"[\x80-\xff]{4}|[\x81-\x9f].[\x81-\x9f].[\x81-\x9f]", sample)
    return "utf-8" if is_other_script and best == "cp1252" else best


def _detected(sample: bytes, candidates: tuple[str, ...]) -> list[tuple[str, float]]:
    import chardet  # slow to load, and seldom needed

    found = chardet.detect_all(sample, True, include_encodings=candidates, no_match_encoding=candidates[0])
    return [(codecs.lookup(each["encoding"] or candidates[0]).name, each["confidence"]) for each in found]
