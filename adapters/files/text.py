"""What a column of text holds. It gets a type only if every value has that type and loses nothing by it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from adapters.files.spellings import COMMA, DAY_FIRST, MONTH_FIRST, PLAIN, POINT, TIMES, Spelling
from temporal.hosting.values import exact_cast

TEXT = pa.string()
RIVALS = {POINT: COMMA, DAY_FIRST: MONTH_FIRST}
"""Spellings that can give one value different meanings."""

_NO_VALUE = pa.array(
    ["", "-", "--", "\u2013", "\u2014", "NA", "N/A", "n/a", "n.a.", "#N/A", "NaT", "NULL", "null", "None", r"\N"]
)
"""Null among numbers, booleans and times. Among text they may be meant, as Namibia's code is."""

_BOOLEAN = r"^(?i:true|false)$"
_INTEGER = r"^-?(0|[1-9]\d*)$"
_FRACTION = r"[-+]?(((0|[1-9]\d*)\.\d*|\.\d+)([eE][-+]?\d+)?|[1-9]\d*[eE][-+]?\d+|(?i:inf|infinity|nan))"
_FLOAT = rf"^(-?(0|[1-9]\d{{0,14}})|{_FRACTION})$"  # longer integers would be rounded
_IDENTIFIER = r"^\+?\d+$"
_DIGITS = r"\p{Nd}+([,.' \x{a0}\x{202f}]\p{Nd}{3})?([,.\x{ff0e}]\p{Nd}+)?"
_LOCAL_NUMBER = rf"[-+(\x{{2212}}]?[$€£]? ?-?{_DIGITS} ?[%$€£)-]?"
_LOCAL_TIME = r"(\d\d?[-./ ](\d\d?|[A-Za-z]{3})[-./ ]\d{4}|\d{4}[-./]\d\d?[-./]\d\d?)([ T]\d\d?:.*)?"
_LOOKS_TYPED = f"^({_LOCAL_NUMBER}|{_LOCAL_TIME})$"
_PATTERNS = {pa.int64(): _INTEGER, pa.float64(): _FLOAT, pa.bool_(): _BOOLEAN}


class Reading(NamedTuple):
    type: pa.DataType
    spelling: Spelling = PLAIN


class Sighting(NamedTuple):
    """A value, and its row among all that a survey has seen."""

    row: int
    value: str


class Survey:
    """Sees all of a column, batch by batch, and keeps the spellings and types that fit everything so far."""

    def __init__(self, spellings: Sequence[Spelling], *, only_times: bool = False) -> None:
        self.fitting = {each: [k for k in each.types if k in TIMES or not only_times] for each in spellings}
        self.doubt: Sighting | None = None
        """The first value that rivals read differently."""
        self.misfit: Sighting | None = None
        """The value that made it text."""
        self.was_meant_as_text = True
        self.nearest = PLAIN
        """The spelling that fitted for longest."""
        self._only_times, self._has_values, self._rows = only_times, False, 0

    @property
    def is_text(self) -> bool:
        return not self.fitting

    @property
    def readings(self) -> list[Reading]:
        """Those that fit, the plainest first."""
        if not self._has_values:
            return [Reading(TEXT if self._only_times and self._rows else pa.null())]
        return [Reading(kinds[0], each) for each, kinds in self.fitting.items()] or [Reading(TEXT, self.nearest)]

    def see(self, column: pa.Array) -> None:
        bare = _bare(column)
        if self.fitting and len(values := bare.drop_null()):
            before, texts = self.fitting, {}
            self.fitting, plain_types = {}, _fitting(values, before.get(PLAIN, []))
            for spelling, kinds in before.items():
                if spelling is PLAIN or (plain_types and plain_types[0] in spelling.keeps):
                    texts[spelling], kinds = values, [kind for kind in kinds if kind in plain_types]
                elif kinds := _fitting(spelling.plain(values[:1]), kinds):  # the first value rules most out, at no cost
                    texts[spelling] = spelling.plain(values)
                    kinds = _fitting(texts[spelling], kinds)
                self.fitting |= {spelling: kinds} if kinds else {}
            for one, other in RIVALS.items():
                if not self.doubt and {one, other} <= self.fitting.keys() and not texts[one].equals(texts[other]):
                    self.doubt = self._sighting(bare, pc.not_equal(one.plain(bare), other.plain(bare)))
            if self.is_text:
                self._note_misfit(bare, before)
            self._has_values = True
        self._rows += len(column)

    def _sighting(self, column: pa.Array, is_it: pa.Array) -> Sighting:
        row = pc.index(is_it, True).as_py()
        return Sighting(self._rows + row, column[row].as_py())

    def _note_misfit(self, bare: pa.Array, before: dict[Spelling, list[pa.DataType]]) -> None:
        first = bare.drop_null()[:1]
        reaches = [
            (first_misfit(bare, Reading(kind, spelling), strictly=True), spelling)
            for spelling, kinds in before.items()
            for kind in (kinds if self._has_values else _fitting(spelling.plain(first), kinds))
        ]
        if reaches:
            row, self.nearest = max(reaches, key=lambda reach: reach[0])
            self.misfit = Sighting(self._rows + row, bare[row].as_py())
        else:
            self.misfit = self._sighting(bare, bare.is_valid())
        looks_typed = pc.mean(pc.match_substring_regex(bare.drop_null()[:1000], _LOOKS_TYPED)).as_py() > 0.5
        is_identifier = _all_match(pa.array([self.misfit.value]), _IDENTIFIER)
        self.was_meant_as_text = self._only_times or is_identifier or not (self._has_values or looks_typed)


def converted(column: pa.Array, reading: Reading, *, exactly: bool = False) -> pa.Array:
    """Raises Arrow's error for a value that is not of this type, or with `exactly` for a number that it would round."""
    kind, spelling = reading
    if column.type == kind:
        return column
    if column.type != TEXT or pa.types.is_binary(kind):
        return exact_cast(column, kind) if exactly else column.cast(kind)
    if pa.types.is_null(kind):
        return pa.nulls(len(column))
    if spelling is PLAIN:
        try:
            return column.cast(kind)
        except pa.ArrowInvalid:
            pass
    return pc.utf8_ltrim(spelling.plain(_bare(column)), "+").cast(kind)


def first_misfit(column: pa.Array, reading: Reading, *, strictly: bool = False, exactly: bool = False) -> int:
    """The first row that cannot be read so, or with `strictly` that would not be taken for that type."""

    def fits(part: pa.Array) -> bool:
        if strictly:
            return _fits(reading.spelling.plain(part.drop_null()), reading.type)
        try:
            converted(part, reading, exactly=exactly)
        except pa.ArrowException:
            return False
        return True

    first, stop = 0, len(column)
    while stop - first > 1:
        middle = (first + stop) // 2
        first, stop = (middle, stop) if fits(column[first:middle]) else (first, middle)
    return first


def without(column: pa.Array, spellings: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(column, spellings), pa.scalar(None, TEXT), column)


def _bare(column: pa.Array) -> pa.Array:
    return without(pc.ascii_trim_whitespace(column), _NO_VALUE)


def _fitting(values: pa.Array, candidates: Iterable[pa.DataType]) -> list[pa.DataType]:
    likely = [kind for kind in candidates if _fits(values[:1], kind)]
    return [kind for kind in likely if _fits(values, kind)] if len(values) > 1 else likely


def _fits(values: pa.Array, kind: pa.DataType) -> bool:
    if kind in _PATTERNS and not _all_match(values, _PATTERNS[kind]):
        return False
    try:
        if kind != pa.float64():
            values.cast(kind)
    except pa.ArrowInvalid:
        return False
    return True


def _all_match(values: pa.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(values, pattern), min_count=0).as_py())
