"""Summaries of trades. Both are algebraic, so overlapping windows share their work."""

from udm.errors import ModuleError
from udm.library._measures import rank
from udm.modules import AlgebraicUDA
from udm.repository import register

_Bar = tuple[float, float, float, float]
_Totals = tuple[float, float]


@register("ohlc", version="1.0")
class OHLC(AlgebraicUDA):
    """The first, greatest, least and last value, as a struct of `open`, `high`, `low` and `close`."""

    output = {"open": float, "high": float, "low": float, "close": float}

    def lift(self, value: float) -> _Bar:
        price = float(value)
        return price, price, price, price

    def combine(self, a: _Bar, b: _Bar) -> _Bar:
        return a[0], max(a[1], b[1], key=rank), min(a[2], b[2], key=rank), b[3]

    def lower(self, partial: _Bar) -> dict[str, float]:
        return dict(zip(self.output, partial, strict=True))


@register("vwap", version="1.0")
class VWAP(AlgebraicUDA):
    """The volume-weighted average price of `(price, volume)` pairs.

    A pair with a null is left out, and the result is null where no volume was traded.
    """

    # There is no `invert`: subtracting a huge trade from a float sum would leave its rounding behind.
    commutative = True

    def lift(self, value: tuple[float | None, float | None]) -> _Totals:
        if not isinstance(value, tuple) or len(value) != 2:
            raise ModuleError("vwap takes two columns, as in agg.call('vwap', ['price', 'volume']).")
        price, volume = value
        if price is None or not volume:
            return 0.0, 0.0
        return float(price) * float(volume), float(volume)

    def combine(self, a: _Totals, b: _Totals) -> _Totals:
        return a[0] + b[0], a[1] + b[1]

    def lower(self, partial: _Totals) -> float | None:
        turnover, volume = partial
        return turnover / volume if volume else None
