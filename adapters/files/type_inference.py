"""What a column of text holds. It gets a type only if every value has that type and loses nothing by it."""

import contextlib
import copy
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from adapters.files.blocks import TEXT
from adapters.files.value_formats import PLAIN, RIVALS, ValueFormat
from temporal import hosting

_NO_VALUE = pa.array(
    ["", "-", "--", "\u2013", "\u2014", "NA", "N/A", "n/a", "n.a.", "#N/A", "NaT", "NULL", "null", "None", r"\N"]
)
"""Null among numbers, booleans and times. Among text they may be meant, as Namibia's code is."""

Patterns = dict[pa.DataType, str]
"""How the values of each type must be written. An integer of over 15 digits is no float, which could round it."""

_BOOLEAN, _EXTREME = r"^(?i:true|false)$", r"(?i:inf|infinity|nan)"
AS_NUMBERS: Patterns = {
    pa.int64(): r"^[-+]?\d+$",
    pa.float64(): rf"^[-+]?(\d{{1,15}}|(\d+\.\d*|\.\d+)([eE][-+]?\d+)?|\d+[eE][-+]?\d+|{_EXTREME})$",
    pa.bool_(): _BOOLEAN,
}
AS_KEYS: Patterns = {
    pa.int64(): r"^(0|-?[1-9]\d*)$",
    pa.float64(): r"^-?(0|[1-9]\d{0,14})(\.(0|\d{0,14}[1-9]))?$",
    pa.bool_(): _BOOLEAN,
}
_FRACTION = rf"[-+]?(((0|[1-9]\d*)\.\d*|\.\d+)([eE][-+]?\d+)?|[1-9]\d*[eE][-+]?\d+|0[eE][-+]\d+|{_EXTREME})"
AS_WRITTEN: Patterns = AS_KEYS | {pa.float64(): rf"^(-?(0|[1-9]\d{{0,14}})|{_FRACTION})$"}

_DIGITS = r"\p{Nd}+([,.' \x{a0}\x{202f}]\p{Nd}{3})?([,.\x{ff0e}]\p{Nd}+)?([eE][-+]?\d+)?"
LOOKS_LIKE_A_NUMBER = rf"^[-+(\x{{2212}}]?[$€£]? ?-?({_DIGITS}|\.\d+) ?[%$€£)-]?$"
LOOKS_LIKE_A_TIME = r"^(\d\d?[-./ ](\d\d?|[A-Za-z]{3})[-./ ]\d{4}|\d{4}[-/]\d\d?[-/]\d\d?)([ T]\d\d?:.*)?$"

_WIDER = {
    pa.int64(): [pa.float64()],
    pa.date32(): [pa.timestamp("us"), pa.timestamp("ns")],
    pa.timestamp("us"): [pa.timestamp("ns")],
    pa.timestamp("us", "UTC"): [pa.timestamp("ns", "UTC")],
}
_VOTERS = 21


class Reading(NamedTuple):
    type: pa.DataType
    format: ValueFormat = PLAIN


class Example(NamedTuple):
    place: str
    value: str


class Candidates:
    """Sees a column batch by batch, and keeps the formats that fit all of it, each with its narrowest type."""

    def __init__(self, formats: Sequence[ValueFormat], patterns: Patterns) -> None:
        self.fitting: dict[ValueFormat, pa.DataType] = dict.fromkeys(formats, pa.null())
        self.doubt: Example | None = None
        """The first value that rivals read differently."""
        self.widens_times = True
        self.shows_conventions = patterns is not AS_KEYS
        """Whether it began with all rivals, so that one that is left tells how the file is written."""
        self._patterns, self._widens_integers = patterns, True

    @property
    def is_blank(self) -> bool:
        return pa.null() in self.fitting.values()

    @property
    def readings(self) -> list[Reading]:
        """The ways to read the column that fit all its values so far, the plainest first."""
        return [Reading(kind, format) for format, kind in self.fitting.items()]

    def named(self, name: str) -> ValueFormat | None:
        return next((format for format in self.fitting if format.name == name), None)

    def see(self, column: pa.Array, place: Callable[[int], str]) -> tuple[Reading, pa.Array] | None:
        """Returns the column under the first reading. If no format fits it, that is None, and nothing has changed."""
        found = self._fits(column) or self._fits(column := bare(column))
        if not found:
            return None
        self.fitting = {format: values.type for format, values in found.items()}
        for one, other in self._rivals() if self.doubt is None else ():
            if (differing := _differing(found[one], found[other])).any():
                self.doubt = Example(place(row := int(differing.argmax())), column[row].as_py())
        values = next(iter(found.values()))
        if values.type == pa.int64() and any(abs(each or 0) >= 10**15 for each in pc.min_max(values).as_py().values()):
            self._widens_integers = False
        return self.readings[0], values

    def doubtful(self, column: pa.Array) -> NDArray[np.bool_]:
        """The rows that rivals read differently."""
        found = self._fits(bare(column))
        return np.logical_or.reduce([_differing(found[one], found[other]) for one, other in self._rivals()])  # type: ignore[no-any-return]

    def misfits(self, column: pa.Array) -> Iterator[int]:
        """In order, the rows outside the reading that fits most. For a blank column, the first values vote."""
        column, judge = bare(column), self._by_vote(bare(column)) if self.is_blank else self
        if judge.is_blank:
            return iter(np.flatnonzero(column.is_valid()).tolist())
        options = [(format, judge._types(format, kind)[-1]) for format, kind in judge.fitting.items()]
        texts = [format.plain(column) for format, _ in options]
        shapes = [self._is_shaped(text, kind) for text, (_, kind) in zip(texts, options, strict=True)]
        best = int(np.argmax(list(map(np.count_nonzero, shapes))))
        text, (format, widest) = pc.if_else(shapes[best], pc.utf8_ltrim(texts[best], "+"), None), options[best]
        if (
            judge.fitting[format] == pa.int64() and widest != pa.int64()
        ):  # a long integer fits as long as no fraction comes
            is_whole = self._is_shaped(texts[best], pa.int64())
            if np.count_nonzero(is_whole) > np.count_nonzero(shapes[best]):
                shapes[best], widest = is_whole, pa.int64()
                text = pc.if_else(is_whole, pc.utf8_ltrim(texts[best], "+"), None)
        refused = hosting.bisect_errors(
            lambda first, stop: text[first:stop].cast(widest), 0, len(text), (pa.ArrowInvalid,)
        )
        return iter(sorted([*np.flatnonzero(~shapes[best]).tolist(), *(row for row, _ in refused)]))

    def _by_vote(self, column: pa.Array) -> "Candidates":
        """A copy that has seen those of the first values that are of the commonest kind."""
        voters = column.drop_null()[:_VOTERS]
        votes = [next(iter(self._fits(voters[at : at + 1]).values()), None) for at in range(len(voters))]
        families = [None if vote is None else pa.types.is_temporal(vote.type) for vote in votes]
        judge, counts = copy.copy(self), Counter(each for each in families if each is not None)
        for at in (at for at, family in enumerate(families) if counts and family == counts.most_common(1)[0][0]):
            judge.see(voters[at : at + 1], str)
        return judge

    def _rivals(self) -> list[tuple[ValueFormat, ValueFormat]]:
        pairs = [(self.named(one), self.named(other)) for one, other in RIVALS.items()]
        return [(one, other) for one, other in pairs if one and other]

    def _types(self, format: ValueFormat, kind: pa.DataType) -> list[pa.DataType]:
        if kind == pa.null():
            return list(format.types)
        widens = self._widens_integers if kind == pa.int64() else self.widens_times
        return [kind, *(_WIDER.get(kind, []) if widens else [])]

    def _fits(self, column: pa.Array) -> dict[ValueFormat, pa.Array]:
        """The column in each format that fits it. Its first value rules most out, at no cost."""
        if column.null_count == len(column):
            return {format: pa.nulls(len(column), kind) for format, kind in self.fitting.items()}
        first, found = (column.drop_null() if column.null_count else column)[:1], dict[ValueFormat, pa.Array]()
        for format, kind in self.fitting.items():
            kinds = self._types(format, kind)
            if PLAIN in found and found[PLAIN].type in format.keeps and found[PLAIN].type in kinds:
                found[format] = found[PLAIN]
                continue
            sample = format.plain(first)
            if kinds := [kind for kind in kinds if self._cast(sample, kind) is not None]:
                text = format.plain(column)
                casts = (self._cast(text, kind) for kind in kinds)
                if (values := next((each for each in casts if each is not None), None)) is not None:
                    found[format] = values
        return found

    def _cast(self, text: pa.Array, kind: pa.DataType) -> pa.Array | None:
        """The quick tests spare most numbers the pattern, which costs several times their conversion."""
        with contextlib.suppress(pa.ArrowInvalid):
            values = text.cast(kind)
            if kind not in self._patterns or (kind == pa.int64() and values.cast(TEXT).equals(text)):
                return values
            if (
                kind == pa.float64()
                and self._patterns is AS_NUMBERS
                and not pc.any(pc.greater(pc.abs(values), 9e14)).as_py()
            ):
                return values
        with contextlib.suppress(pa.ArrowInvalid):
            if kind in self._patterns and self._is_shaped(text, kind).all():
                return pc.utf8_ltrim(text, "+").cast(kind)
        return None

    def _is_shaped(self, text: pa.Array, kind: pa.DataType) -> NDArray[np.bool_]:
        matches = pc.match_substring_regex(text, self._patterns.get(kind, r"^\d{4}-\d\d-\d\d"))
        return np.asarray(matches.fill_null(True))


def converted(column: pa.Array, reading: Reading) -> pa.Array:
    """Text as the reading's type. Raises Arrow's error for a value that is not of it."""
    kind, format = reading
    if kind == TEXT or pa.types.is_binary(kind):
        return column.cast(kind)
    if pa.types.is_null(kind):
        return pa.nulls(len(column))
    return pc.utf8_ltrim(format.plain(bare(column)), "+").cast(kind)


def without(column: pa.Array, spellings: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(column, spellings), pa.scalar(None, TEXT), column)


def nulled(column: pa.Array, rows: list[int]) -> pa.Array:
    numbers = np.arange(len(column))
    return column.take(pa.array(numbers, mask=np.isin(numbers, rows)))


def bare(column: pa.Array) -> pa.Array:
    """The text without the spaces around values, and with null for the words that stand for null."""
    return without(pc.ascii_trim_whitespace(column), _NO_VALUE)


def _differing(one: pa.Array, other: pa.Array) -> NDArray[np.bool_]:
    if one is other:
        return np.zeros(len(one), np.bool_)
    return np.asarray(pc.not_equal(one.cast(TEXT), other.cast(TEXT)).fill_null(False))
