"""A paired difference against a check's margin: the non-inferiority test."""

import math
from statistics import NormalDist

import numpy as np

from trackeval.config.policy import Check
from trackeval.gating.comparison import Levels, as_change
from trackeval.gating.outcomes import Finding
from trackeval.stats.metric import SHARE, Columns, Metric
from trackeval.stats.paired import Difference, mean_difference
from trackeval.stats.sampling import Sampling

ROUNDING = 1e-12  # So that 0.895 - 0.9 counts as a drop of exactly 0.005.
_MOSTLY, _ALWAYS_ENOUGH = 0.5, 5
_FAR = 1e9  # Stands for the end of a metric that has none.


def against_margin(
    check: Check, found: Difference, higher: bool, levels: Levels, sampling: Sampling
) -> Finding:
    """Test a difference against the check's margin. The bounds decide before they are cut."""
    margin = check.margin(found.baseline)
    finding = Finding(
        **as_change(found, levels, higher).to_dict(), samples=found.samples, method=found.method
    )
    sign, gain = finding.sign, finding.sign * found.value
    if not math.isfinite(gain):
        finding.verdict, finding.reason = "fail", "the metric is undefined on these samples"
        return finding
    is_relative = check.max_relative_regression is not None
    if is_relative:
        finding.margin = margin
    if check.method == "point":
        finding.verdict = "pass" if gain >= -margin - ROUNDING else "fail"
        finding.interval, finding.method = None, "point"
        return finding
    if sampling.count:
        finding.groups = sampling.count
        finding.effective_samples = round(found.samples / found.effect, 1)
    if finding.interval is None:
        finding.verdict = "inconclusive"
        finding.reason = "too few samples of each class to bound this metric"
        return finding
    lower, upper = sorted(sign * bound for bound in levels.bounds_of(found, higher))
    if lower > -margin:
        finding.verdict = "pass"
    elif upper < -margin:
        finding.verdict = "fail"
    else:
        finding.verdict = "inconclusive"
        unit = abs(found.baseline) if is_relative else 1
        finding.margin_that_would_pass = round_up((-lower + ROUNDING) / unit) if unit else None
        distance = gain + margin
        side = (gain - lower, levels.passing) if distance > 0 else (upper - gain, levels.failing)
        finding.samples_needed = _samples_needed(found.samples, abs(distance), *side)
    return finding


def could_fail(
    check: Check,
    metric: Metric,
    baseline: Columns,
    found: Difference,
    levels: Levels,
    sampling: Sampling,
) -> bool:
    """Tell whether these samples would prove the failure of the worst possible candidate."""
    margin, sign = check.margin(found.baseline), metric.sign
    worst = float(np.clip(metric.bounds[0 if sign > 0 else 1], -_FAR, _FAR))
    if check.method == "point" or not math.isfinite(found.value):
        return True
    if metric.per_sample:
        old = metric.values(baseline)
        found = mean_difference(metric, old, np.full(len(old), worst), sampling)
    upper = max(sign * bound for bound in found.bounds(levels.failing))
    return bool(upper + sign * (worst - found.candidate) < -margin)


def has_collapsed(
    check: Check, metric: Metric, baseline: Columns, found: Difference, among: int
) -> bool:
    """Tell whether the candidate has wholly lost a class that the baseline mostly gets right.

    No margin can be proven on a small class, but an equal model does not lose all of it. The loss
    must be one that chance would give less than once in twenty comparisons, even if each of the
    `among` classes lost a fifth of its samples. Five samples are always enough.
    """
    is_share = metric.bounds == SHARE and metric.higher_is_better
    if not is_share or found.candidate > 0 or found.baseline < _MOSTLY:
        return False
    step = 1 / found.samples if metric.per_sample else metric.resolution(baseline)
    needed = min(_ALWAYS_ENOUGH, math.log(20 * among, 5))
    return found.baseline > check.margin(found.baseline) and found.baseline / step + 1e-9 >= needed


def _samples_needed(samples: int, distance: float, width: float, confidence: float) -> int | None:
    """Estimate how many samples would settle the check four times in five."""
    if distance <= ROUNDING:
        return None
    z = NormalDist().inv_cdf(confidence)
    growth = (width * (z + NormalDist().inv_cdf(0.8)) / z / distance) ** 2
    return int(round_up(samples * growth)) if samples * growth < 1e9 else None


def round_up(value: float) -> float:
    """Round towards plus infinity, to two significant digits."""
    step = 10.0 ** (math.floor(math.log10(abs(value) or 1)) - 1)
    return float(f"{math.ceil(value / step) * step:.2g}")
