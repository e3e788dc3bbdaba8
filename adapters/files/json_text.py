"""JSON as text: how deep it goes, and the records of a file that does not have one on each line."""

import json
import re
from collections.abc import Iterator
from typing import TextIO

import numpy as np

from adapters.files.encodings import too_long
from adapters.files.locating import Location

LONGEST_RECORD = 1 << 24
MOST_LEVELS = 64
TOO_DEEP = f"this JSON is nested deeper than the limit of {MOST_LEVELS} levels"

_NO_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}\n'))
_STEPS = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)], np.int8)
_BETWEEN = re.compile(r"[\s,]*")


def first_too_deep(data: bytes) -> int | None:
    """The line, counted from zero. Arrow would run out of stack on it."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"") if b"\\" in data else data
    marks = np.frombuffer(unescaped.translate(None, _NO_STRUCTURE), np.uint8)
    is_quoted = np.logical_xor.accumulate(marks == ord('"'))
    is_too_deep = np.cumsum(np.where(is_quoted, 0, _STEPS[marks]), dtype=np.int32) > MOST_LEVELS
    return int(np.count_nonzero(marks[: is_too_deep.argmax()] == ord("\n"))) if is_too_deep.any() else None


def records_in_document(file: TextIO, location: Location) -> Iterator[str]:
    """The items of one array, or objects that are laid out over several lines. Each comes as one line."""
    decode = json.JSONDecoder().raw_decode
    text, line, has_more = file.read(LONGEST_RECORD), 1, True
    is_array = text.lstrip().startswith("[")
    at = text.index("[") + 1 if is_array else 0
    while True:
        at = _BETWEEN.match(text, at).end()  # type: ignore[union-attr]
        if has_more and len(text) - at < LONGEST_RECORD:
            line, more = line + text.count("\n", 0, at), file.read(LONGEST_RECORD)
            text, at, has_more = text[at:] + more, 0, bool(more)
        elif len(text) - at < 1000 and text[at:].rstrip() == ("]" if is_array else ""):
            return
        else:
            try:
                _, end = decode(text, at)
            except RecursionError:
                raise location.error(f"{TOO_DEEP}.", line + text.count("\n", 0, at)) from None
            except ValueError as error:
                reached = getattr(error, "pos", at)
                is_cut = has_more and (reached > len(text) - 1000 or "Unterminated" in str(error))
                problem = too_long(LONGEST_RECORD) if is_cut else f"this is not JSON: {getattr(error, 'msg', error)}."
                raise location.error(problem, line + text.count("\n", 0, reached)) from None
            yield text[at:end].replace("\n", " ").replace("\r", " ") + "\n"
            at = end
