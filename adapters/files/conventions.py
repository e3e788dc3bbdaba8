"""Settles what `1.234` and `01/02/2024` mean, from the options and from the columns that leave no doubt."""

from collections.abc import Collection

import pyarrow as pa

from adapters.files import spellings
from adapters.files.options import Options
from adapters.files.spellings import COMMA, COMPACT, DAY_FIRST, MONTH_FIRST, PLAIN, POINT, Spelling
from adapters.files.text import RIVALS, Reading, Survey
from temporal import hosting


def new_survey(name: str, source: hosting.Declaration | None, timezone: str | None, *, is_json: bool) -> Survey:
    """JSON has numbers and booleans of its own, so its strings can only be times."""
    is_time = source is not None and name in source.times
    tried = [COMPACT] if source and is_time and source.needs_timestamps else []
    tried += [PLAIN, *spellings.LOCAL_NUMBERS, *spellings.LOCAL_TIMES]
    tried += [spellings.in_zone(timezone)] if timezone and (is_time or not source) else []
    return Survey(tried, only_times=is_json and not is_time)


class Conventions:
    def __init__(self, surveys: Collection[Survey], options: Options, delimiters: Collection[str | None]) -> None:
        shown = {spelling for survey in surveys for spelling in _shown_by(survey)}
        if COMMA in shown and not any(delimiters):  # the points are then those of cells that hold real numbers
            shown.discard(POINT)
        self._has_commas = COMMA in shown or ";" in delimiters  # which is used where the comma is the decimal mark
        self._chosen: set[Spelling] = set()
        for pair, given in [
            ((POINT, COMMA), {".": POINT, ",": COMMA}.get(options.decimal or "")),
            ((DAY_FIRST, MONTH_FIRST), {True: DAY_FIRST, False: MONTH_FIRST, None: None}[options.day_first]),
        ]:
            found = {given} if given else shown.intersection(pair)
            self._chosen |= found if len(found) == 1 else set()
        # Among commas and decimal points, "1,2" is more likely a list.
        self._lists_have_commas = "," in delimiters and POINT in shown and options.decimal != ","

    def reading(self, survey: Survey) -> Reading | None:
        """None if nothing settles it."""
        readings = survey.readings
        first, fitting = readings[0], {each.spelling: each for each in readings}
        if self._lists_have_commas and list(fitting) == [COMMA]:
            return Reading(pa.string())
        if not (survey.doubt and any({one, other} <= fitting.keys() for one, other in RIVALS.items())):
            return first
        if chosen := self._chosen & fitting.keys():
            return first if chosen == {POINT} else fitting[chosen.pop()]
        return first if first.spelling is PLAIN and not self._has_commas else None


def question(name: str, survey: Survey) -> str:
    """For a column that nothing settles."""
    assert survey.doubt is not None
    if DAY_FIRST in survey.fitting:
        doubt, mend = "may have the day or the month first", "day_first=True or day_first=False"
    else:
        doubt, mend = "may have a decimal mark or a thousands mark", "decimal=',' or decimal='.'"
    return f"{survey.doubt.value!r} in the column {name!r} {doubt}, and no other value settles it. Give {mend}."


def _shown_by(survey: Survey) -> list[Spelling]:
    pairs = [pair for pair in RIVALS.items() if (pair[0] in survey.fitting) != (pair[1] in survey.fitting)]
    return [spelling for pair in pairs for spelling in pair if spelling in survey.fitting]
