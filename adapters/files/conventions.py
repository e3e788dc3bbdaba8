"""Settles what `1.234` and `01/02/2024` mean, from the options and from the columns that leave no doubt."""

from collections.abc import Collection

from adapters.files.options import Options
from adapters.files.type_inference import Candidates, Reading
from adapters.files.value_formats import COMMA, DAY_FIRST, MONTH_FIRST, PLAIN, POINT, RIVALS


class Conventions:
    def __init__(self, columns: Collection[Candidates], options: Options, delimiters: Collection[str | None]) -> None:
        shown = {name for column in columns for name in _shown_by(column)}
        if COMMA.name in shown and not any(delimiters):  # the points are then those of cells that hold real numbers
            shown.discard(POINT.name)
        self._has_commas = COMMA.name in shown or ";" in delimiters  # which is used where the comma is the decimal mark
        self._chosen: set[str] = set()
        for pair, given in [
            ((POINT.name, COMMA.name), {".": POINT.name, ",": COMMA.name}.get(options.decimal or "")),
            ((DAY_FIRST, MONTH_FIRST), {True: DAY_FIRST, False: MONTH_FIRST, None: None}[options.day_first]),
        ]:
            found = {given} if given else shown.intersection(pair)
            self._chosen |= found if len(found) == 1 else set()
        self.has_lists = "," in delimiters and POINT.name in shown and options.decimal != ","
        """Among commas and decimal points, "1,2" is more likely a list, unless a query takes it for a number."""

    def reading(self, column: Candidates) -> Reading | None:
        """How to read the column, or None if neither the options nor the other columns choose."""
        first, fitting = column.readings[0], {each.format.name: each for each in column.readings}
        if first.format.name == "given" or not (
            column.doubt and any({*pair} <= fitting.keys() for pair in RIVALS.items())
        ):
            return first
        if chosen := self._chosen & fitting.keys():
            return first if chosen == {POINT.name} else fitting[chosen.pop()]
        return first if first.format is PLAIN and not self._has_commas else None


def question(name: str, column: Candidates, value: str) -> str:
    """The message for a value that can be read in two ways, with the option that would choose."""
    if column.named(DAY_FIRST):
        doubt, mend = "may have the day or the month first", "day_first=True or day_first=False"
    else:
        doubt, mend = "may have a decimal mark or a thousands mark", "decimal=',' or decimal='.'"
    return f"{value!r} in the column {name!r} {doubt}, and no other value settles it. Give {mend}."


def _shown_by(column: Candidates) -> list[str]:
    found = [[name for name in pair if column.named(name)] for pair in RIVALS.items()]
    return [names[0] for names in found if len(names) == 1 and column.shows_conventions]
