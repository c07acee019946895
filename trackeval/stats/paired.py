"""One-sided confidence bounds for the paired difference of a metric, candidate minus baseline.

The danger on few samples is the damage that the sample happens not to show: a bootstrap of
outputs that all agree claims certainty. So each method allows for one more sample than it has
seen, as bad as a sample can plausibly be. `benchmarks/gate_error_rates.py` simulates them all.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from statistics import NormalDist

import numpy as np

from trackeval.stats.intervals import bootstrap, is_binary
from trackeval.stats.metric import Columns, Exponential, Floats, Metric, MetricOnRows
from trackeval.stats.sampling import INDEPENDENT, Sampling

_UNSEEN_RANGES = 1.25  # An unbounded metric's worst sample, in ranges of the values seen.
_LARGE_SAMPLE = 5000
_UNSEEN_DEVIATIONS = 40
_ROUNDING, _MANY_VALUES = 1e-4, 20

Bounds = tuple[float, float]


@dataclass(frozen=True)
class Difference:
    """A metric in two runs, and bounds for the change between them."""

    baseline: float
    candidate: float
    samples: int
    method: str
    bounds: Callable[[float], Bounds]
    """The lower and the upper bound, each at the given confidence. Infinite if there are none."""
    effect: float = 1
    """The design effect: how many of the samples count as one, because they are in groups."""
    error: float = math.nan
    """The standard error of the change."""
    width: float = math.inf
    """The most that the metric can change. On few samples, the bounds may reach further."""

    @property
    def value(self) -> float:
        return self.candidate - self.baseline


def paired_difference(
    metric: Metric, baseline: Columns, candidate: Columns, sampling: Sampling = INDEPENDENT
) -> Difference:
    """Measure and bound a metric's change. Both runs have the same samples in the same order."""
    if isinstance(metric, MetricOnRows):
        rows = metric.rows(baseline, candidate)
        sides = metric.subset(baseline, rows), metric.subset(candidate, rows)
        return paired_difference(metric.inner, *sides, sampling.subset(rows))
    before, after = metric(baseline), metric(candidate)
    samples = len(candidate[metric.columns[0]])
    if not math.isfinite(after - before):
        return Difference(before, after, samples, "none", unbounded)
    if isinstance(metric, Exponential):
        inner = paired_difference(metric.exponent, baseline, candidate, sampling)
        through = partial(_of_exponent, before, inner.bounds)
        error = before * inner.error
        return replace(inner, baseline=before, candidate=after, bounds=through, error=error)
    if metric.per_sample:
        return mean_difference(metric, metric.values(baseline), metric.values(candidate), sampling)
    unseen = max(metric.resolution(side) for side in (baseline, candidate))
    if metric.largest_change:
        unseen = max(unseen, metric.largest_change(baseline, candidate))
    if not math.isfinite(unseen):
        return Difference(before, after, samples, "bootstrap", unbounded)
    draws, (old, new, change) = bootstrap(metric, [baseline, candidate], sampling)
    effect = sampling.paired_effect(change, [old, new]) if old and new and change else 1
    bias = max(map(metric.bias, (baseline, candidate))) if metric.bias else 0
    unseen *= sampling.unseen_rows(effect)
    if _is_same_model(metric, [(baseline[name], candidate[name]) for name in metric.columns]):
        unseen = float(np.nanstd(draws[-1]))
    bounds = bootstrap_bounds(draws[-1], after - before, unseen, bias, effect)
    error = float(np.nanstd(draws[-1])) * math.sqrt(effect)
    return Difference(before, after, samples, "bootstrap", bounds, effect, error, metric.width)


def mean_difference(metric: Metric, old: Floats, new: Floats, sampling: Sampling) -> Difference:
    """Measure and bound the change of a mean, from each sample's value in the two runs."""
    samples, effect = len(old), 1.0
    if sampling.groups is not None:
        change, *runs = map(sampling.spread, (new - old, old, new))
        effect = sampling.paired_effect(change, runs)
    if is_binary(metric, old) and is_binary(metric, new):
        counts = (float((new > old).sum()), float((new < old).sum()), samples)
        method, bounds = "tango", partial(tango, *(count / effect for count in counts))
    else:
        method, bounds = "gaffke", _mean(new - old, _reach(metric, old, new, effect), effect)
    error = float((new - old).std()) * math.sqrt(effect / samples)
    before, after = float(old.mean()), float(new.mean())
    return Difference(before, after, samples, method, bounds, effect, error, metric.width)


@lru_cache(4096)  # Among a thousand classes, many have the same counts.
def tango(gained: float, lost: float, samples: float, confidence: float) -> Bounds:
    """Bound a difference of paired proportions, by Tango's score interval (1998)."""

    def score(supposed: float) -> float:
        linear = (2 * samples - gained + lost) * supposed - gained - lost
        constant = -lost * supposed * (1 - supposed)
        share = (math.sqrt(max(0, linear**2 - 8 * samples * constant)) - linear) / (4 * samples)
        variance = samples * (2 * share + supposed * (1 - supposed))
        return (gained - lost - samples * supposed) / math.sqrt(max(variance, 1e-300))

    def solve(target: float, low: float, high: float) -> float:
        for _ in range(60):  # The score falls as the supposed difference grows.
            middle = (low + high) / 2
            low, high = (middle, high) if score(middle) > target else (low, middle)
        return (low + high) / 2

    z, measured = NormalDist().inv_cdf(confidence), (gained - lost) / samples
    return solve(z, -1, measured), solve(-z, measured, 1)


def unbounded(_confidence: float) -> Bounds:
    """Stand for the `bounds` of a difference that has none."""
    return -math.inf, math.inf


def _of_exponent(before: float, bounds: Callable[[float], Bounds], confidence: float) -> Bounds:
    with np.errstate(over="ignore"):
        low, high = before * np.expm1(bounds(confidence))
    return float(low), float(high)


def _is_same_model(metric: Metric, columns: Sequence[tuple[Floats, Floats]]) -> bool:
    """Tell whether two runs' real-valued outputs agree on every sample, apart from rounding.

    Two different models never do that, so no unseen sample need be feared. Grades, counts and
    shares do agree by chance, and are no such evidence.
    """
    is_bounded = math.isfinite(metric.width)
    if is_bounded or any(old.dtype.kind not in "iuf" for old, _ in columns):
        return False
    return all(
        np.allclose(old, new, _ROUNDING, _ROUNDING * old.std()) for old, new in columns
    ) and any(
        len(np.unique(old[old % 0.5 != 0])) >= min(_MANY_VALUES, max(3, len(old) / 2))
        for old, _ in columns
    )


def _reach(metric: Metric, old: Floats, new: Floats, effect: float) -> float:
    """Estimate how far one sample could differ between the runs."""
    (low, high), reach = metric.bounds, metric.width
    if not math.isfinite(reach):
        low = low if math.isfinite(low) else min(old.min(), new.min())
        high = high if math.isfinite(high) else max(old.max(), new.max())
        reach = _UNSEEN_RANGES * float(high - low)
    if len(old) / effect < _LARGE_SAMPLE and not _is_same_model(metric, [(old, new)]):
        return reach
    # So many samples that all differ little are evidence in themselves. Without this limit, two
    # nearly identical models could never prove a margin that suits their tiny differences.
    change = new - old
    seen = max(_UNSEEN_DEVIATIONS * change.std(), _UNSEEN_RANGES * np.abs(change).max())
    return min(reach, float(seen))


def _mean(differences: Floats, reach: float, effect: float) -> partial[Bounds]:
    """Gaffke's bound (2005): a quantile of the Bayesian bootstrap with one extreme sample added.

    That distribution's first three cumulants have a closed form, so nothing is drawn.
    """

    def cumulants(extreme: float) -> tuple[float, float, float]:
        points = np.append(differences, extreme)
        weights = np.append(np.full(len(differences), 1 / effect), 1)
        count = weights.sum()
        mean = weights @ points / count
        centred = points - mean
        squares = weights * centred * centred
        variance = squares.sum() / (count * (count + 1))
        third = 2 * (squares @ centred) / (count * (count + 1) * (count + 2))
        return float(mean), float(variance), float(third)

    return partial(_between, cumulants(-reach), cumulants(reach))


def bootstrap_bounds(
    draws: Floats, measured: float, unseen: float, bias: float, effect: float
) -> Callable[[float], Bounds]:
    """Bound a change by a paired bootstrap's spread, plus what one unseen sample could do."""
    if np.isfinite(draws).mean() < 0.95 or not math.isfinite(unseen):
        return unbounded
    variance = effect * float(np.var(draws[np.isfinite(draws)], ddof=1)) + unseen**2
    shift = unseen + bias * math.sqrt(effect)
    lower = (measured - shift, variance, -2 * unseen**3)
    return partial(_between, lower, (measured + shift, variance, 2 * unseen**3))


def _between(
    lower: tuple[float, float, float], upper: tuple[float, float, float], confidence: float
) -> Bounds:
    z = NormalDist().inv_cdf(confidence)
    return _quantile(*lower, -z), _quantile(*upper, z)


def _quantile(mean: float, variance: float, third: float, z: float) -> float:
    """Return a quantile of the gamma distribution with these cumulants (Wilson and Hilferty)."""
    deviation = math.sqrt(variance)
    skew = third / deviation**3 if deviation**3 else 0
    if abs(skew) > 1e-6:
        z = 2 / skew * (max(0, 1 + skew * z / 6 - skew**2 / 36) ** 3 - 1)
    return mean + deviation * z
