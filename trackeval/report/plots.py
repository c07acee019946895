"""The geometry of a report's plots. The templates draw them."""

from collections import Counter
from typing import Any

from trackeval.gating.outcomes import Change, CheckResult
from trackeval.runs.panels import Curve, Limits, Matrix

_MATRIX_SIDE = 12


def interval_plot(change: Change) -> dict[str, Any] | None:
    """Place zero, the difference, its bounds and the margin on a line, in percent of its width."""
    if change.difference is None:
        return None
    low, high = change.interval or (change.difference,) * 2
    points = {"zero": 0, "value": change.difference, "low": low, "high": high}
    if isinstance(change, CheckResult):
        points["margin"] = -change.sign * change.tolerated + 0.0
    start, stop = min(points.values()), max(points.values())
    placed = {
        name: round(12 + 76 * (value - start) / (stop - start), 2) if stop > start else 50
        for name, value in points.items()
    }
    return placed | {"limit": points.get("margin"), "worse_is_left": change.higher_is_better}


def curve_frame(curve: Curve, other: Curve | None) -> Limits:
    """Find the limits that take in both curves."""
    x, y = zip(curve.limits, (other or curve).limits, strict=True)
    across, up = ((min(one[0], two[0]), max(one[1], two[1])) for one, two in (x, y))
    return across, up


def curve_plot(curve: Curve, frame: Limits) -> dict[str, Any]:
    """Place the points in a square of 200 units, whose y axis points down."""
    (left, right), (bottom, top) = frame

    def placed(x: float, y: float, *_: int) -> tuple[float, float]:
        across, up = (x - left) / (right - left or 1), (y - bottom) / (top - bottom or 1)
        return round(200 * across, 1), round(200 - 200 * up, 1)

    marked = placed(*curve.marked) if curve.marked else None
    return {"points": [placed(*point) for point in curve.points], "marked": marked}


def matrix_plot(matrix: Matrix) -> dict[str, Any]:
    """Lay out a matrix. Of a large one, keep the names in the commonest disagreements."""
    counts = {(row, column): count for row, column, count in matrix.cells}
    totals = Counter[int]()
    for (row, _), count in counts.items():
        totals[row] += count
    ranked = sorted(counts, key=lambda cell: (cell[0] == cell[1], -counts[cell]))
    present = list(dict.fromkeys(index for cell in ranked for index in cell))
    shown = present[:_MATRIX_SIDE] if len(present) > _MATRIX_SIDE else sorted(present)
    rows = [
        [
            (count := counts.get((a, b), 0), round((count / max(totals[a], 1)) ** 0.5, 2))
            for b in shown
        ]
        for a in shown
    ]
    return {"names": [matrix.names[index] for index in shown], "rows": rows, "size": len(present)}
