"""Numbers as a person reads them."""

import math


def significant(value: float | None) -> str:
    """Show a score with at least four significant digits, whatever its units."""
    if value is None or math.isnan(value):
        return "NaN"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value + 0.0:.4g}"
