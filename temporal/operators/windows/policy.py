"""The rules of one window operator: what is final, what is shown, and which lifetimes results get."""

import attrs
import numpy as np

from temporal.model.compiled import Ints
from temporal.model.time import INFINITY
from temporal.query.window_node import Stripe


@attrs.frozen
class Policy:
    emit: str
    lag: int
    """The settled time is the CTI less this."""
    stamping: str = "window"
    runs_with_cti: bool = False
    """What unfinished windows say about the time before the CTI is final, so the CTI passes through."""
    shows_begun: bool = False
    """Speculation shows a window once it has begun, not once it has ended."""
    running_results: bool = False
    cuts_at_ends: bool = False
    """A running result depends on the ends that come by its start."""
    windows_repeat: bool = False
    """Two windows can have the same span and equal members."""
    starts_repeat: bool = False
    """Two windows can differ in nothing but their ends."""
    clip: str | None = None
    """Set if a module sees lifetimes, including the ends that come after its result's start."""
    sees_moving_ends: bool = False
    """A module sees ends beyond the window, so a window is unsettled while a member's end can change."""
    keeps_moving_ends: bool = False
    """An event is kept while it can be extended into a later window, where a match could begin with it."""
    expire: int | None = None
    """A key that waits for events is closed once the CTI is this far past its last start."""
    expiry_waits_for_ends: bool = False
    module: str = ""
    """The UDO that sets its own lifetimes, if there is one."""
    stripe: Stripe | None = None

    @property
    def corrects(self) -> bool:
        """Whether a result may be emitted before its window is settled."""
        return self.emit != "final" or self.runs_with_cti

    def window_lifetimes(self, start: Ints, end: Ints) -> tuple[Ints, Ints]:
        """The lifetime of a result that takes it from its window. An empty one is not shown."""
        if self.stamping == "end":
            return end - (end != INFINITY), end
        return start, end

    def module_lifetimes(self, start: Ints, end: Ints, window_start: Ints, window_end: Ints) -> tuple[Ints, Ints]:
        if self.stamping == "clip":
            start = np.maximum(start, window_start)
            return start, np.maximum(start, np.minimum(end, window_end))
        if self.stamping in ("keep", "time_bound", "match"):
            return start, end
        return self.window_lifetimes(window_start, window_end)
