"""One column of a file or feed: what the query does with it, what it has held so far, and so how it is read."""

import copy
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import temporal as tp
from adapters.files import type_inference as inference
from adapters.files.blocks import TEXT, Block
from adapters.files.conventions import Conventions, question
from adapters.files.json_records import as_type, common_type
from adapters.files.options import Options
from adapters.files.type_inference import Candidates, Example, Reading, nulled
from adapters.files.value_formats import COMMA, NUMBERS, PLAIN, POINT, RIVALS, time_formats
from temporal import hosting
from temporal.hosting import Use
from temporal.hosting.values import exact_cast, promoted_type

_EXAMPLES = {pa.float64(): "0.5", pa.bool_(): "true"}
_SAMPLE = 1000


class Column:
    """A whole file has it `see` every block and then `settle`. A feed has it `follow` and `commit` each."""

    def __init__(self, name: str, source: hosting.Declaration | None, options: Options) -> None:
        self.name, self.use = name, source.use_of(name) if source else Use.OTHER
        self.declared: pa.DataType | None = options.schema.get(name)
        self.expected = (
            source.schema.field(name).type if source and source.schema and name in source.schema.names else None
        )
        """What the source declares. It decides how text is read, and the engine converts the rest."""
        aim = self.expected if self.declared is None else self.declared
        self.aim = None if aim is None or (self.use is Use.TIME and self.declared is None) or _is_naive(aim) else aim
        self.candidates: Candidates | None = _candidates(self.use, aim, source, options)
        """None once it is text."""
        self.stored: pa.DataType = pa.null()
        """The type of its values that were not text to be interpreted."""
        self.reading = Reading(pa.null())
        self._is_quoted, self._has_text, self._misfit = True, False, Example("", "")
        self._looked_typed, self._typed_in = False, ""
        self.surplus_of_words = 0
        """In a column that is ordered: how many more words than numbers a sample of its values has."""
        if self.aim in (TEXT, pa.binary()) or self.use is Use.TEXT:
            self.candidates = None

    def see(self, block: Block) -> None:
        text = self._text_of(block)
        if text is not None and self.candidates and not self._narrow(block, text):
            self._looked_typed = not self.candidates.is_blank or _mostly(text, _TYPED)
            is_wanted = self._looked_typed or self.use in (Use.TIME, Use.NUMBER) or self.aim is not None
            rows = list(self.candidates.misfits(text)) if is_wanted else []
            if self.aim is not None:  # the values that do not fit it are found as they are converted
                self._narrow(block, nulled(text, rows))
                return
            row = rows[0] if rows else pc.index(inference.bare(text).is_valid(), True).as_py()
            self._misfit = Example(block.place(row), inference.bare(text)[row].as_py())
            self.candidates = None
        if text is not None:
            self._count(text)

    def is_in_doubt(self, conventions: Conventions) -> bool:
        is_open = self.candidates is not None and conventions.reading(self.candidates) is None
        return is_open and self.use is not Use.UNREAD

    def settle(self, conventions: Conventions) -> None:
        if self.candidates and self.candidates.doubt and self.is_in_doubt(conventions):
            place, value = self.candidates.doubt
            raise tp.DataError(f"{place}: {question(self.name, self.candidates, value)}")
        self._choose(conventions)
        place, value = self._misfit
        if not place or self.declared is not None or self.use is Use.UNREAD:
            return
        if self.use in (Use.TIME, Use.NUMBER) or (self.use is Use.ORDERED and self.surplus_of_words <= 0):
            raise tp.DataError(f"{place}: {self._complaint(value)}")
        is_identifier = pc.match_substring_regex(value, r"^\+?\d+$").as_py()
        if self._looked_typed and not (self._is_quoted or is_identifier or self.use is Use.KEY):
            message = (
                f"{place}: the column {self.name!r} is read as text because of {repr(value)[:80]}. If that value "
                f"stands for none, list it in missing=. {self._advice_for_text}"
            )
            warnings.warn(message, tp.TemporalWarning, stacklevel=2)

    def follow(self, block: Block) -> dict[int, str]:
        """Returns the rows that do not fit, with the reason. The column's type may only widen."""
        values, kind = block.columns[self.name], self.reading.type
        if self.use is Use.UNREAD and kind != pa.null():
            return {}
        if kind != pa.null() and self.aim is None and not _goes_with(kind, values.type):
            if self.name in block.typed or pa.types.is_nested(kind):
                return {}  # its rows are judged as they are converted
            block.columns[self.name] = as_type(values, TEXT)
        if (text := self._text_of(block)) is None:
            return {}
        if self.candidates is None:
            return self._numbers_among_words(text)
        self.candidates.widens_times = self.candidates.is_blank
        if self._narrow(block, text):
            if self.use is Use.KEY and self.candidates.is_blank and text.null_count < len(text):
                self.candidates = None  # such as "NA", which no later number may turn into null
            return {}
        is_meant = self.use in (Use.TIME, Use.NUMBER) or not self.candidates.is_blank or self.aim is not None
        if not (is_meant or _mostly(text, _TYPED if self.use is Use.ORDERED else inference.LOOKS_LIKE_A_TIME)):
            self.candidates = None
            return self._numbers_among_words(text)
        rows = list(self.candidates.misfits(text))
        if not self._narrow(block, nulled(text, rows)):
            rows = np.flatnonzero(text.is_valid()).tolist()
        return {} if self.aim is not None else {row: self._complaint(text[row].as_py()) for row in rows}

    def commit(self, block: Block, conventions: Conventions, before: Candidates | None) -> dict[int, str]:
        """Chooses for good how the block is read. Returns the rows that leave that open, unless they are the first."""
        problems: dict[int, str] = {}
        if self.candidates and before and self.candidates.doubt and self.is_in_doubt(conventions):
            if before.is_blank:
                self.settle(conventions)
            text = block.columns[self.name]
            if self._narrow(block, text):
                rows = np.flatnonzero(self.candidates.doubtful(text)).tolist()
                problems = {row: question(self.name, self.candidates, text[row].as_py()) for row in rows}
                self.candidates = before
                self._narrow(block, nulled(text, rows))
        self._choose(conventions)
        if (candidates := self.candidates) and self.reading.type == TEXT:
            self.candidates = None
        elif candidates and (candidates.doubt or self._has_lists(conventions)):
            chosen = self.reading.format.name
            rivals = {*RIVALS, *RIVALS.values(), PLAIN.name} - {
                chosen,
                *((PLAIN.name, POINT.name) * (chosen != COMMA.name)),
            }
            candidates.fitting = {
                format: kind for format, kind in candidates.fitting.items() if format.name not in rivals
            }
            candidates.doubt = None
        return problems

    def resume(self, kind: pa.DataType, format: str, fitting: dict[str, str]) -> None:
        """Takes up a feed's column of this type and format. `fitting` names the type of each format that is left."""
        if kind == pa.null():
            return
        known = {
            each.name: each for each in (PLAIN, POINT, COMMA, *(self.candidates.fitting if self.candidates else ()))
        }
        left = {
            known[name]: each
            for name, text in fitting.items()
            if name in known
            for each in known[name].types
            if str(each) == text
        }
        self.reading, self._is_quoted = Reading(kind, known.get(format, PLAIN)), False
        self._has_text, self.stored = (
            (True, pa.null()) if left or kind == TEXT or self.aim is not None else (False, kind)
        )
        if self.candidates and left:
            self.candidates.fitting, self.candidates.shows_conventions = left, len(fitting) > 1 or format != PLAIN.name
        elif kind == TEXT:
            self.candidates = None

    def checkpoint(self) -> Candidates | None:
        return copy.copy(self.candidates)

    def converted(self, block: Block, values: pa.Array) -> pa.Array:
        """Raises Arrow's error for a value that is not of the column's type."""
        kind = self.reading.type
        if values.type == kind or values.type == pa.null():
            return values if values.type == kind else pa.nulls(len(values), kind)
        if values.type == TEXT and not pa.types.is_nested(kind):
            return inference.converted(values, self.reading)
        if self.declared is not None or self.expected is not None:
            return as_type(values, kind) if block.is_json else values.cast(kind)
        return as_type(values, kind) if block.is_json else exact_cast(values, kind)

    def _text_of(self, block: Block) -> pa.Array | None:
        """What is to be interpreted. For JSON's own numbers and booleans, that is text that stands for them."""
        values = block.columns[self.name]
        if self.name in block.typed:
            self._typed_in = block.place_of(0).rpartition(",")[0]
            self.stored = self._unified(values.type, self.stored)
        elif values.type == TEXT and self.use is not Use.UNREAD:
            self._has_text |= values.null_count < len(values)
            self._is_quoted &= self.name in block.quoted
            return values
        elif values.type in (*NUMBERS, pa.bool_()) and self.use is not Use.UNREAD:
            if values.null_count < len(values):
                self._has_text, self._is_quoted = True, False
                extremes = pc.min_max(values).as_py().values()
                examples = [_EXAMPLES[values.type]] if values.type in _EXAMPLES else list(map(str, extremes))
                if self.candidates is None or self.candidates.see(pa.array(examples), str) is None:
                    block.columns[self.name] = values.cast(TEXT)
                    return block.columns[self.name]
        else:
            self.stored = common_type(self.stored, values.type)
        return None

    def _unified(self, kind: pa.DataType, other: pa.DataType) -> pa.DataType:
        try:
            return promoted_type(other, kind)
        except pa.ArrowException:
            if self.declared is not None:
                return other
            raise tp.DataError(
                f"{self._typed_in}: the column {self.name!r} is {kind} here, but {other} in other files. "
                "Give it one type with schema=."
            ) from None

    def _narrow(self, block: Block, text: pa.Array) -> bool:
        assert self.candidates is not None
        if (found := self.candidates.see(text, block.place)) and self.aim is None:
            block.converted[self.name] = found
        return found is not None

    def _choose(self, conventions: Conventions) -> None:
        reading = (self.candidates and conventions.reading(self.candidates)) or Reading(TEXT)
        is_free = self.use not in (Use.TIME, Use.NUMBER, Use.ORDERED) and self.aim is None
        is_string = self._is_quoted and is_free and not pa.types.is_temporal(reading.type)
        if not self._has_text:
            reading = Reading(pa.null())
        elif is_string or (self._has_lists(conventions) and reading.format is COMMA):
            reading = Reading(TEXT)
        kind = (self._unified if self._typed_in else common_type)(self.stored, reading.type)
        if self.declared is not None and _is_naive(self.declared):  # as at a source, it takes the data's zone
            kind = pa.timestamp(self.declared.unit, getattr(kind, "tz", None))
        elif self.aim is not None and (self.declared is not None or self._has_text or pa.types.is_decimal(kind)):
            kind = self.aim
        self.reading = reading._replace(type=kind)

    def _has_lists(self, conventions: Conventions) -> bool:
        return conventions.has_lists and self.use is Use.OTHER and self.aim is None

    def _count(self, text: pa.Array) -> None:
        if self.use is Use.ORDERED and self.aim is None:
            values = inference.bare(text[:_SAMPLE]).drop_null()
            if self.candidates is None:
                self.surplus_of_words += len(values) - 2 * _count(values, inference.LOOKS_LIKE_A_NUMBER)
            else:
                self.surplus_of_words += len(values) * (-1 if self.candidates.readings[0].type in NUMBERS else 1)

    def _numbers_among_words(self, text: pa.Array) -> dict[int, str]:
        """A feed's column that began with a stray word stays text, but no numbers are ordered in it."""
        self._count(text)
        if self.surplus_of_words >= 0:
            return {}
        is_number = pc.match_substring_regex(text, inference.LOOKS_LIKE_A_NUMBER).fill_null(False)
        problem = f"the column {self.name!r} began as text, so its numbers cannot be ordered. Declare it with schema=."
        return dict.fromkeys(np.flatnonzero(is_number).tolist(), problem)

    @property
    def _advice_for_text(self) -> str:
        return f"If the column is text, say so with schema={{{self.name!r}: str}}."

    def _complaint(self, value: str) -> str:
        subject = f"{repr(value)[:80]} in the column {self.name!r}"
        if self.use is Use.TIME:
            return (
                f"{subject} is no time, or is not written like those above it. Mend it, give time_format=, or list it "
                "in missing= to have its row rejected. If only some times have an offset, give timezone=."
            )
        if self.use in (Use.NUMBER, Use.ORDERED):
            use = "computes with" if self.use is Use.NUMBER else "orders"
            mend = f"Mend it, or list it in missing=. {self._advice_for_text}"
            return f"{subject} cannot be read like the other values, which the query {use}. {mend}"
        return f"{subject} is not written like those before it, which are {self.reading.type}. Declare it with schema=."


_TYPED = f"{inference.LOOKS_LIKE_A_NUMBER}|{inference.LOOKS_LIKE_A_TIME}"


def _candidates(use: Use, aim: pa.DataType | None, source: hosting.Declaration | None, options: Options) -> Candidates:
    is_time = use is Use.TIME or (aim is not None and pa.types.is_temporal(aim))
    timezone = options.timezone or (source.timezone if source else None)
    is_compact = use is Use.TIME and source is not None and source.needs_timestamps
    times = time_formats(
        timezone, options.time_format, is_time=is_time or (not source and bool(timezone)), is_compact=is_compact
    )
    early = [each for each in times if each.name in ("given", "compact")]
    late = [each for each in times if each not in early]
    if is_time and options.time_format:
        return Candidates(early[:1], inference.AS_WRITTEN)
    if use is Use.KEY and aim is None:
        return Candidates([*early, PLAIN, *late], inference.AS_KEYS)
    is_numeric = use in (Use.NUMBER, Use.ORDERED) or aim is not None
    return Candidates(
        [*early, PLAIN, POINT, COMMA, *late], inference.AS_NUMBERS if is_numeric else inference.AS_WRITTEN
    )


def _goes_with(kind: pa.DataType, found: pa.DataType) -> bool:
    """Whether a feed's column can take values of this stored type, perhaps by widening."""
    if found in (kind, pa.null()) or (found == TEXT and not pa.types.is_nested(kind)):
        return True
    return _has_no_new_text(kind, common_type(kind, found))


def _has_no_new_text(kind: pa.DataType, wider: pa.DataType) -> bool:
    if pa.types.is_struct(kind) and pa.types.is_struct(wider):
        return all(_has_no_new_text(field.type, wider.field(field.name).type) for field in kind)
    if pa.types.is_list(kind) and pa.types.is_list(wider):
        return _has_no_new_text(kind.value_type, wider.value_type)
    return bool(wider != TEXT or kind in (pa.null(), TEXT))


def _is_naive(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) and kind.tz is None)


def _count(text: pa.Array, pattern: str) -> int:
    return int(pc.match_substring_regex(text, pattern).true_count)


def _mostly(text: pa.Array, pattern: str) -> bool:
    values = inference.bare(text).drop_null()[:_SAMPLE]
    return 2 * _count(values, pattern) >= len(values)
