"""Modules for sensor readings. Two versions of one name live side by side, so old queries can pin theirs."""

from statistics import fmean

import udm


@udm.register("fahrenheit", version="1.0")
def fahrenheit(celsius: float | None) -> float | None:
    """Degrees Celsius as degrees Fahrenheit."""
    return None if celsius is None else celsius * 9 / 5 + 32


@udm.register("trimmed_mean", version="1.0")
class MeanWithoutExtremes(udm.UDA):
    """The mean without the least and the greatest value, where there are more than two."""

    commutative = True

    def compute_result(self, values: list[float]) -> float:
        return fmean(sorted(values)[1:-1] or values)


@udm.register("trimmed_mean", version="2.0")
class TrimmedMean(udm.UDA):
    """The mean without the `trim` share of the values at each end."""

    commutative = True

    def __init__(self, trim: float = 0.25) -> None:
        if not 0 <= trim < 0.5:
            raise udm.ModuleError(f"`trim` must be at least 0 and below 0.5, not {trim!r}.")
        self.trim = trim

    def compute_result(self, values: list[float]) -> float:
        dropped = int(len(values) * self.trim)
        return fmean(sorted(values)[dropped : len(values) - dropped])
