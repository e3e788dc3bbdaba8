"""Summaries of trades. Both are algebraic, so overlapping windows share their work."""

from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from udm.batching import batched
from udm.errors import ModuleError
from udm.library._measures import totals
from udm.modules import AlgebraicUDA
from udm.repository import register

_Price = float | Decimal
_Bar = tuple[_Price, _Price, _Price, _Price]
_Totals = tuple[float, float]


@register("ohlc", version="1.0")
class OHLC(AlgebraicUDA):
    """The first, greatest, least and last value, as a struct of `open`, `high`, `low` and `close`.

    Decimals stay exact, and other numbers become floats.
    """

    output = {"open": float, "high": float, "low": float, "close": float}

    def output_for(self, inputs: Sequence[Any]) -> Any:
        is_decimal = hasattr(inputs[0], "precision")  # the library loads without Arrow
        return dict.fromkeys(self.output, inputs[0]) if is_decimal else None

    def lift(self, value: _Price) -> _Bar:
        price = value if isinstance(value, Decimal) else float(value)
        return price, price, price, price

    def combine(self, a: _Bar, b: _Bar) -> _Bar:
        # NaN ranks greatest, and is the one value that differs from itself.
        high, low = b[1] if b[1] > a[1] or b[1] != b[1] else a[1], b[2] if b[2] < a[2] or a[2] != a[2] else a[2]
        return a[0], high, low, b[3]

    def lower(self, partial: _Bar) -> dict[str, _Price]:
        return dict(zip(self.output, partial, strict=True))


@register("vwap", version="1.0")
class VWAP(AlgebraicUDA):
    """The volume-weighted average price of `(price, volume)` pairs.

    A pair with a null is left out, and the result is null where no volume was traded.
    """

    # There is no `invert`: subtracting a huge trade from a float sum would leave its rounding behind.
    commutative = True

    @batched
    def lift(self, columns: Any, bounds: Any) -> list[_Totals]:
        if not isinstance(columns, tuple) or len(columns) != 2:
            raise ModuleError("vwap takes two columns, as in agg.call('vwap', ['price', 'volume']).")
        is_trade = (columns[0] != None) & columns[1].astype(bool)  # noqa: E711 - this compares each element
        price, volume = (np.where(is_trade, column, 0).astype(np.float64) for column in columns)
        with np.errstate(all="ignore"):
            return list(zip(totals(price * volume, bounds).tolist(), totals(volume, bounds).tolist(), strict=True))

    def combine(self, a: _Totals, b: _Totals) -> _Totals:
        return a[0] + b[0], a[1] + b[1]

    def lower(self, partial: _Totals) -> float | None:
        turnover, volume = partial
        return turnover / volume if volume else None
