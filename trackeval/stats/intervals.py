"""Two-sided 95% intervals for one run's metrics."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackeval.stats.metric import SHARE, Columns, Floats, Metric, MetricOnRows, Prepared
from trackeval.stats.sampling import INDEPENDENT, Rows, Sampling, Spread

_Z = NormalDist().inv_cdf(0.975)
_KURTOSIS = 25
DRAWS = 200  # Enough for a standard error; the interval does not use the draws' tails.


def interval(
    metric: Metric, records: Columns, value: float, sampling: Sampling = INDEPENDENT
) -> list[float] | None:
    """Give a metric's interval: Wilson's for a share, Student's for a mean, else a bootstrap's."""
    rows = len(records[metric.columns[0]])
    if not math.isfinite(value):
        return None
    if isinstance(metric, MetricOnRows):
        own = metric.rows(records)
        return interval(metric.inner, metric.subset(records, own), value, sampling.subset(own))
    if metric.per_sample:
        values = metric.values(records)
        spread = None if sampling.groups is None else sampling.spread(values)
    else:
        (draws,), (spread,) = bootstrap(metric, [records], sampling)
    effect = _effect(sampling, spread)
    samples = rows / effect
    if metric.per_sample and is_binary(metric, values):
        return wilson(value, samples)
    if (sampling.count or rows) < 2:
        return None
    if metric.per_sample:
        half = _student(max(1, samples - 1)) * values.std(ddof=1) / math.sqrt(samples)
    else:
        half = _Z * math.sqrt(_variance(draws) * effect)
    if not math.isfinite(half):
        return None
    # An image holds many pixels or boxes, so it tells more than one yes or no.
    counts_parts = bool(metric.of_sums) or isinstance(metric.compute, Prepared)
    if counts_parts and half and metric.bounds == SHARE:
        half = max(half, metric.resolution(records))
    low, high = value - half, value + half
    if metric.bounds == SHARE and (half == 0 or not (metric.per_sample or counts_parts)):
        # Resampling finds too little spread in small classes, and none in a perfect score.
        least = wilson(value, samples)
        low, high = min(low, least[0]), max(high, least[1])
    return [float(max(low, metric.bounds[0])), float(min(high, metric.bounds[1]))]


def is_binary(metric: Metric, values: Floats) -> bool:
    """Tell whether a metric is a share of samples that are each right or wrong."""
    return metric.bounds == SHARE and bool(((values == 0) | (values == 1)).all())


def wilson(share: float, samples: float) -> list[float]:
    """Give Wilson's score interval for a share of so many samples."""
    shrink = _Z**2 / samples
    centre = (share + shrink / 2) / (1 + shrink)
    half = _Z * math.sqrt(share * (1 - share) / samples + shrink / samples / 4) / (1 + shrink)
    return [max(0.0, min(share, centre - half)), min(1.0, max(share, centre + half))]


def bootstrap(
    metric: Metric, runs: Sequence[Columns], sampling: Sampling
) -> tuple[list[Floats], Sequence[Spread | None]]:
    """Bootstrap a metric. Return each run's draws of rows, and its spread if there are groups.

    For two runs, both lists end with an entry for the second minus the first.
    """
    kinds, counts, scorers = _by_kind(metric, runs)

    def draw(weights: Iterator[Floats]) -> list[Floats]:
        draws = list(np.array([[score(each) for score in scorers] for each in weights]).T)
        return [*draws, draws[1] - draws[0]] if len(runs) == 2 else draws

    by_row = draw(resamples(counts, DRAWS))
    if sampling.groups is None:
        return by_row, [None] * len(by_row)
    step = max(map(metric.resolution, runs)) ** 2
    step = step if math.isfinite(step) else 0.0
    by_group = draw(sampling.resamples(kinds, DRAWS))
    variances = zip(map(_variance, by_row), map(_variance, by_group), strict=True)
    # A sum's resolution is its most extreme row's, which among many rows is far from typical.
    most = _KURTOSIS / len(kinds) if metric.of_sums else math.inf
    return by_row, [
        Spread(row, group, min(step, most * row) if row else step) for row, group in variances
    ]


def _by_kind(
    metric: Metric, runs: Sequence[Columns]
) -> tuple[Rows, Floats, list[Callable[[Floats], float]]]:
    """Sort equal rows into kinds, so that a bootstrap need only draw how often each occurs.

    Return each row's kind, the kinds' counts, and each run's metric as a function of the counts.
    """
    if not isinstance(metric.compute, Prepared):
        rows, kinds, counts = _distinct_rows([run[name] for run in runs for name in metric.columns])
        prepare = metric.of_sums.prepared if metric.of_sums else lambda own: partial(metric, own)
        return kinds, counts, [prepare(metric.subset(run, rows)) for run in runs]
    ranks = np.argsort(np.argsort(runs[0]["id"]))  # Each row is a kind, whatever the rows' order.

    def of_kinds(score: Callable[[Floats], float], counts: Floats) -> float:
        return score(counts[ranks])

    return (
        ranks,
        np.ones(len(ranks)),
        [partial(of_kinds, metric.compute.prepare(run)) for run in runs],
    )


def _distinct_rows(columns: Sequence[NDArray[Any]]) -> tuple[Rows, Rows, Floats]:
    """Return one row of each kind, each row's kind, and the kinds' counts, in order of value.

    Resampling these counts equals resampling the rows, and a million labels and predictions
    have few distinct kinds.
    """
    codes = np.zeros(len(columns[0]), dtype=np.int64)
    for column in columns:
        levels, index = np.unique(_sortable(column), return_inverse=True)
        if codes.max() >= 1 << 31:
            codes = np.unique(codes, return_inverse=True)[1]
        codes = codes * len(levels) + index
    _, rows, kinds, counts = np.unique(
        codes, return_index=True, return_inverse=True, return_counts=True
    )
    return rows, kinds, counts.astype(np.float64)


def _sortable(column: NDArray[Any]) -> NDArray[Any]:
    """Make a column that `np.unique` can sort: vectors become numbers, and lists become text."""
    if column.ndim == 1 and not isinstance(column[0], np.ndarray):
        return column
    if column.ndim > 1:
        return np.unique(column, axis=0, return_inverse=True)[1].reshape(-1)
    return np.array([repr(row.tolist()) for row in column], object)


def resamples(counts: Floats, draws: int) -> Iterator[Floats]:
    """Yield bootstrap weights, seeded so that the same records give the same draws."""
    random = np.random.default_rng(0)
    total = counts.sum()
    for _ in range(draws):
        yield random.multinomial(int(total), counts / total).astype(np.float64)


def _effect(sampling: Sampling, spread: Spread | None) -> float:
    """Return the design effect, widened as Student's t is when there are few groups."""
    if spread is None:
        return 1.0
    effect = sampling.effect(spread)
    widened = effect * (_student(max(1, sampling.freedom(effect))) / _Z) ** 2
    return max(effect, min(widened, sampling.largest_effect))


def _student(freedom: float) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 0.975))


def _variance(draws: Floats) -> float:
    draws = draws[np.isfinite(draws)]
    return float(draws.var(ddof=1)) if len(draws) > 1 else math.nan
