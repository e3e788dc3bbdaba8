"""The warning that a tie, which nothing in the query settles, decided a result."""

import warnings

from temporal.model.errors import TemporalWarning
from temporal.model.ordering import EventOrder


class TieWarning:
    """Warns once, and not at all if the order has a sequence column or does not matter."""

    def __init__(self, subject: str, order: EventOrder | None) -> None:
        self._subject = subject
        self.is_armed = order is not None and order.sequence is None

    def warn(self) -> None:
        if self.is_armed:
            self.is_armed = False
            message = (
                f"A tie between events with the same start decides {self._subject}. They were ordered "
                "by their columns, never by arrival. Name a sequence number with order_by= to settle it."
            )
            warnings.warn(message, TemporalWarning, stacklevel=2)
