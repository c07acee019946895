"""Refusing a limit that is written in another unit than its metric's, and would pass any model."""

from collections.abc import Sequence

from trackeval.config.policy import Check
from trackeval.errors import UsageError
from trackeval.stats.metric import SHARE, Metric

PERCENT = (0, 100)
_ERROR_RATES = ("wer", "cer")
_MOST_OF_RATE = 1.9  # Insertions can take an error rate past 1.


def _is_error_rate(name: str, bounds: Sequence[float | None]) -> bool:
    return name in _ERROR_RATES and bounds[0] == 0 and tuple(bounds) != PERCENT


def writable_range(metric: Metric) -> tuple[float, float]:
    """Return the lowest and the highest limit that a policy may set on the metric."""
    return (0, _MOST_OF_RATE) if _is_error_rate(metric.name, metric.bounds) else metric.bounds


def widest_margin(metric: Metric) -> float:
    """Return the size that a policy's margins on the metric must stay below."""
    low, high = SHARE if _is_error_rate(metric.name, metric.bounds) else metric.bounds
    return high - low


def check_scale(check: Check, name: str, bounds: Sequence[float | None]) -> None:
    """Refuse percentage points on a share, and a share as the floor of a score up to 100."""
    limits = [x for x in (check.min, check.max) if x is not None]
    is_rate = _is_error_rate(name, bounds)
    is_too_large = any(x > (_MOST_OF_RATE if is_rate else 1) for x in limits)
    if (is_rate or tuple(bounds) == SHARE) and (is_too_large or abs(check.margin(1)) >= 1):
        raise UsageError(
            f"The policy asks for {name} {check.rule()}, but it is a share from 0 to 1. "
            "Write 0.02 for two points."
        )
    if tuple(bounds) == PERCENT and 0 < (check.min or 0) < 1:
        raise UsageError(
            f"The policy asks for {name} {check.rule()}, but it goes from 0 to 100. "
            "Write 30 for what some libraries give as 0.3."
        )
