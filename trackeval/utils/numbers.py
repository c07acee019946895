"""Numbers as people read them."""

from collections.abc import Sequence


def number(value: float | None, *, signed: bool = False) -> str:
    if value is None:
        return "n/a"
    sign = "+" if signed else ""
    if abs(value) >= 10_000:
        return f"{value:{sign},.0f}"
    return f"{value:{sign}.1e}" if 0 < abs(value) < 5e-5 else f"{value:{sign}.4f}"


def cell(value: object) -> str:
    """Format any value for a table."""
    if isinstance(value, float | None):
        return number(value)
    return f"{value:,}" if type(value) is int else str(value)


def span(bounds: Sequence[float | None] | None, *, signed: bool = False) -> str:
    return " to ".join(number(bound, signed=signed) for bound in bounds) if bounds else ""
