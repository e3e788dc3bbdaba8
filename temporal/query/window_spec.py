"""The base of the window specs, and `Rows`. Expressions take that, while specs in `windows.py` take expressions."""

from typing import ClassVar

import attrs

from temporal.model.errors import require_count


@attrs.frozen
class WindowSpec:
    """The base of the built-in windows, such as `Tumbling`."""

    sets_members: ClassVar[bool] = False
    """Whether it says itself which events are members, and so takes no `members=`."""

    waits_for_events: ClassVar[bool] = False
    """Whether an idle key keeps its state, unless it expires."""

    def _set(self, **fields: object) -> None:
        for name, value in fields.items():
            object.__setattr__(self, name, value)


@attrs.frozen(init=False)
class Rows(WindowSpec):
    """Windows of `size` events in event order, one every `hop` events, which by default is `size`.

    `partial` adds the shorter windows at the beginning. It is also a number of events for `Expr.over` and for a
    pattern's `within`.
    """

    size: int
    hop: int
    partial: bool = False

    sets_members: ClassVar[bool] = True
    waits_for_events: ClassVar[bool] = True

    def __init__(self, size: int, hop: int | None = None, partial: bool = False) -> None:
        hop = size if hop is None else hop
        require_count(size, "A row window's size")
        require_count(hop, "A row window's hop")
        self._set(size=int(size), hop=int(hop), partial=bool(partial))

    def __str__(self) -> str:
        return f"Rows({self.size}, {self.hop}{', partial=True' if self.partial else ''})"
