"""Numbers as a person reads them."""

import math


def significant(value: float | None, digits: int = 4) -> str:
    """Show a score with at least `digits` significant digits, whatever its units."""
    if value is None or math.isnan(value):
        return "NaN"
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e15 else f"{value + 0.0:.{digits}g}"
