"""Two-sided 95% intervals for one run's metrics."""

import math
from collections.abc import Iterator, Sequence
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackeval.stats.metric import Columns, Floats, Metric

_Z = NormalDist().inv_cdf(0.975)
DRAWS = 200  # Enough for a standard error; the interval does not use the draws' tails.


def interval(metric: Metric, records: Columns, value: float) -> list[float] | None:
    """Wilson's interval for a share of samples, Student's for a mean, else a bootstrap."""
    samples = len(records[metric.columns[0]])
    if not math.isfinite(value):
        return None
    if metric.per_sample and is_binary(metric, values := metric.values(records)):
        return wilson(value, samples)
    if samples < 2:
        return None
    if metric.per_sample:
        from scipy.special import stdtrit

        half = stdtrit(samples - 1, 0.975) * values.std(ddof=1) / math.sqrt(samples)
    else:
        half = _Z * _bootstrap_error(metric, records)
    if not math.isfinite(half):
        return None
    low, high = value - half, value + half
    if metric.bounds == (0, 1) and (half == 0 or not metric.per_sample):
        # Resampling finds too little spread in small classes, and none in a perfect score.
        least = wilson(value, samples)
        low, high = min(low, least[0]), max(high, least[1])
    return [float(max(low, metric.bounds[0])), float(min(high, metric.bounds[1]))]


def is_binary(metric: Metric, values: Floats) -> bool:
    return metric.bounds == (0, 1) and bool(((values == 0) | (values == 1)).all())


def wilson(share: float, samples: int) -> list[float]:
    shrink = _Z**2 / samples
    centre = (share + shrink / 2) / (1 + shrink)
    half = _Z * math.sqrt(share * (1 - share) / samples + shrink / samples / 4) / (1 + shrink)
    return [max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))]


def distinct_rows(columns: Sequence[NDArray[Any]]) -> tuple[NDArray[np.intp], Floats]:
    """Return one row of each distinct kind and how often it occurs, in an order set by value.

    Resampling these counts equals resampling the rows, and a million labels and predictions
    have few distinct kinds.
    """
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        levels, index = np.unique(_sortable(column), return_inverse=True)
        if codes.max() >= 1 << 31:
            codes = np.unique(codes, return_inverse=True)[1]
        codes = codes * len(levels) + index
    _, rows, counts = np.unique(codes, return_index=True, return_counts=True)
    return rows, counts.astype(np.float64)


def _sortable(column: NDArray[Any]) -> NDArray[Any]:
    """Vectors and lists are told apart by their text."""
    if column.ndim == 1 and not isinstance(column[0], np.ndarray):
        return column
    return np.array([repr(row.tolist()) for row in column], object)


def resamples(counts: Floats, draws: int) -> Iterator[Floats]:
    """Yield bootstrap weights, seeded so that the same records give the same draws."""
    random = np.random.default_rng(0)
    total = counts.sum()
    for _ in range(draws):
        yield random.multinomial(int(total), counts / total).astype(np.float64)


def _bootstrap_error(metric: Metric, records: Columns) -> float:
    rows, counts = distinct_rows([records[name] for name in metric.columns])
    kinds = metric.subset(records, rows)
    draws = np.array([metric(kinds, weights) for weights in resamples(counts, DRAWS)])
    draws = draws[np.isfinite(draws)]
    return float(draws.std(ddof=1)) if len(draws) > 1 else math.nan
