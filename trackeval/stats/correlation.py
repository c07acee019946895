"""How predictions correlate with labels that are numbers."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from trackeval.runs.panels import Limits
from trackeval.stats.metric import Columns, Floats, Metric, Prepared

_MOST_POINTS = 600


def _pearson(x: Floats, y: Floats, weights: Floats) -> float:
    if any(np.ptp(each[weights > 0]) == 0 for each in (x, y)):
        return math.nan
    x, y = (each - np.average(each, weights=weights) for each in (x, y))
    return float(np.clip(weights @ (x * y) / math.sqrt((weights @ x**2) * (weights @ y**2)), -1, 1))


def _spearman(records: Columns) -> Callable[[Floats], float]:
    """Prepare Spearman's correlation. Each weighting is ranked anew, and ties share a rank."""
    levels = [np.unique(records[name], return_inverse=True)[1] for name in ("label", "prediction")]

    def weighted(weights: Floats) -> float:
        counts = [np.bincount(level, weights) for level in levels]
        x, y = ((np.cumsum(n) - n / 2)[level] for n, level in zip(counts, levels, strict=True))
        return _pearson(x, y, weights)

    return weighted


_correlation = partial(Metric, higher_is_better=True, bounds=(-1, 1))
PEARSON = _correlation(
    "pearson",
    ("label", "prediction"),
    compute=lambda r, w: _pearson(r["label"], r["prediction"], w),
)
SPEARMAN = _correlation("spearman", ("id", "label", "prediction"), compute=Prepared(_spearman))


def scattered(x: Floats, y: Floats) -> tuple[list[tuple[float, float, int]], Limits]:
    """Choose the points of a scatter plot, across x and with y's extremes, and its limits."""
    order = np.lexsort((y, x))
    rows = order[np.linspace(0, len(x) - 1, min(len(x), _MOST_POINTS)).astype(int)]
    kept = dict.fromkeys([*rows.tolist(), int(y.argmin()), int(y.argmax())])
    limits = (float(x.min()), float(x.max())), (float(y.min()), float(y.max()))
    return [(float(x[row]), float(y[row]), 0) for row in kept], limits
