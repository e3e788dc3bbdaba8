"""What a column of text holds. It gets a type only if every value has that type and loses nothing by it."""

import pyarrow as pa
import pyarrow.compute as pc

TEXT = pa.string()

_NO_VALUE = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", r"\N"])
"""Null among numbers, booleans and times. Among text they may be meant, as Namibia's code is."""

_BOOLEAN = r"^(?i:true|false)$"
_INTEGER = r"^-?(0|[1-9]\d*)$"
_FRACTION = r"[-+]?(((0|[1-9]\d*)\.\d*|\.\d+)([eE][-+]?\d+)?|[1-9]\d*[eE][-+]?\d+|(?i:inf|infinity|nan))"
_FLOAT = rf"^(-?(0|[1-9]\d{{0,14}})|{_FRACTION})$"  # longer integers would be rounded
_IDENTIFIER = r"^\+?\d+$"
_DIGITS = r"\p{Nd}+([,.' \x{a0}\x{202f}]\p{Nd}{3})*([,.\x{ff0e}]\p{Nd}+)?"
_LOCAL_NUMBER = rf"[-+(\x{{2212}}]?[$€£]? ?-?{_DIGITS} ?[%$€£)-]?"
_LOCAL_TIME = r"(\d\d?[-./ ](\d\d?|[A-Za-z]{3})[-./ ]\d{4}|\d{4}[-./]\d\d?[-./]\d\d?)([ T]\d\d?:.*)?"
_LOOKS_TYPED = f"^({_LOCAL_NUMBER}|{_LOCAL_TIME})$"
_TIMES = [pa.date32(), *(pa.timestamp(unit, zone) for unit in ("us", "ns") for zone in (None, "UTC"))]
_PATTERNS = {pa.int64(): _INTEGER, pa.float64(): _FLOAT, pa.bool_(): _BOOLEAN}


class Survey:
    """Sees all of a column, batch by batch, and keeps the types that fit everything so far."""

    def __init__(self, *, only_times: bool) -> None:
        self._candidates = [*([] if only_times else _PATTERNS), *_TIMES]
        self._only_times = only_times
        self._has_values = self._has_text = False

    @property
    def is_settled(self) -> bool:
        return not self._candidates

    @property
    def type(self) -> pa.DataType:
        if not self._has_values:
            return TEXT if self._has_text else pa.null()
        return self._candidates[0] if self._candidates else TEXT

    def see(self, column: pa.Array) -> int | None:
        """Returns the row that makes it text, if the values suggest that nobody meant it to be."""
        values = column.drop_null() if self._only_times else _bare(column).drop_null()
        self._has_text |= bool(pc.max(pc.binary_length(column)).as_py())
        if not len(values) or self.is_settled:
            return None
        before, had_values = self._candidates, self._has_values
        self._candidates, self._has_values = _fitting(values, before), True
        if self._candidates or self._only_times:
            return None
        fitted = [kind for kind in before if had_values or _fits(values[:1], kind)]
        if fitted:
            row = max(first_misfit(column, kind, strictly=True) for kind in fitted)
        elif pc.mean(pc.match_substring_regex(values[:1000], _LOOKS_TYPED)).as_py() > 0.5:
            row = int(pc.index(_bare(column).is_valid(), True).as_py())
        else:
            return None
        return None if _all_match(_bare(column[row : row + 1]), _IDENTIFIER) else row


def parsed(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Raises Arrow's error for a value that is not of this type."""
    if pa.types.is_null(kind):
        return pa.nulls(len(column))
    if pa.types.is_binary(kind) or kind == TEXT:
        return column.cast(kind)
    try:
        return column.cast(kind)
    except pa.ArrowInvalid:
        return pc.replace_substring_regex(_bare(column), r"^\+", "").cast(kind)


def first_misfit(column: pa.Array, kind: pa.DataType, *, strictly: bool = False) -> int:
    """The first row that cannot be read as `kind`, or with `strictly` that would not be taken for it."""

    def fits(part: pa.Array) -> bool:
        if strictly:
            return _fits(_bare(part).drop_null(), kind)
        try:
            converted(part, kind)
        except pa.ArrowException:
            return False
        return True

    first, stop = 0, len(column)
    while stop - first > 1:
        middle = (first + stop) // 2
        first, stop = (middle, stop) if fits(column[first:middle]) else (first, middle)
    return first


def converted(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.type == kind:
        return column
    return parsed(column, kind) if column.type == TEXT else column.cast(kind)


def without(column: pa.Array, spellings: pa.Array) -> pa.Array:
    return pc.if_else(pc.is_in(column, spellings), pa.scalar(None, TEXT), column)


def _bare(column: pa.Array) -> pa.Array:
    return without(pc.ascii_trim_whitespace(column), _NO_VALUE)


def _fitting(values: pa.Array, candidates: list[pa.DataType]) -> list[pa.DataType]:
    # The first value rules most types out, at no cost.
    likely = [kind for kind in candidates if _fits(values[:1], kind)]
    if likely and likely[0] in _PATTERNS:
        values = values.unique()
    return [kind for kind in likely if _fits(values, kind)]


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
