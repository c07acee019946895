"""Searching all slices for those that are proven worse, with one error rate for the search."""

from collections.abc import Callable, Collection
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from trackeval.gating.pairing import Pair
from trackeval.stats.metric import Metric
from trackeval.stats.paired import Difference, paired_difference
from trackeval.stats.sampling import Sampling
from trackeval.summary.slice_search import Slice

_MOST_FOUND = 10
_TRIED_MEANS, _TRIED_OTHERS = 60, 5  # Each of the others takes a bootstrap.
_NEARLY = 0.75  # The quick look is rougher than the bounds, so it lets more through.


class FallenSlice(NamedTuple):
    """A slice, and the change of the metric on it."""

    slice: Slice
    found: Difference
    sampling: Sampling


def strict_confidence(paired: Pair, confidence: float) -> float:
    """Share the search's error rate among its slices (Bonferroni), and return their confidence."""
    return 1 - (1 - confidence) / max(1, paired.search.count)


def find_fallen(
    paired: Pair,
    metric: Metric,
    confidence: float,
    margin: Callable[[Collection[str], float], float] = lambda columns, baseline: 0.0,
) -> list[FallenSlice]:
    """Return the slices that are proven worse by more than the margin, the clearest first.

    `margin` gets a slice's columns and the baseline's value. A slice is left out if the ones before
    it explain most of its fall.
    """
    strict, sign = strict_confidence(paired, confidence), metric.sign
    sides, is_mean = (paired.aligned, paired.candidate.records), metric.per_sample is not None
    gains = paired.improvements
    if is_mean:
        gains = sign * (metric.values(sides[1]) - metric.values(sides[0]))
    overall = metric(sides[0]) if is_mean else 0
    suspects = paired.search.suspects(
        gains,
        lambda columns: margin(columns, overall) if is_mean else 0,
        _NEARLY * NormalDist().inv_cdf(strict),
        _TRIED_MEANS if is_mean else _TRIED_OTHERS,
    )
    fallen, unexplained = list[FallenSlice](), gains.copy()
    for each in suspects:
        if len(fallen) == _MOST_FOUND or unexplained[each.rows].sum() > gains[each.rows].sum() / 2:
            continue
        sampling = _sampling(paired, each).part(each.rows, gains)
        old, new = ({n: side[n][each.rows] for n in ("id", *metric.columns)} for side in sides)
        found = paired_difference(metric, old, new, sampling)
        best_case = max(sign * bound for bound in found.bounds(strict))
        if np.isfinite(found.value) and best_case < -margin(each.where, found.baseline):
            fallen.append(FallenSlice(each, found, sampling))
            unexplained[each.rows] = 0
    return fallen


def _sampling(paired: Pair, each: Slice) -> Sampling:
    """Choose a slice's grouping. Its own columns are skipped, or its fall would hide itself."""
    others = (other for other in paired.regrouped if other.group not in each.where)
    return next(others, paired).sampling
