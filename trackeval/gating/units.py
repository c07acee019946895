"""Refusing a limit that is written in another unit than its metric's, and would pass any model."""

from collections.abc import Sequence

from trackeval.config.policy import Check
from trackeval.errors import UsageError
from trackeval.stats.metric import SHARE

PERCENT = (0, 100)
_ERROR_RATES = ("wer", "cer")


def is_share(name: str, bounds: Sequence[float | None]) -> bool:
    """Whether a metric is written from 0 to 1. An error rate is, although it can exceed 1."""
    is_rate = name in _ERROR_RATES and bounds[0] == 0 and tuple(bounds) != PERCENT
    return is_rate or tuple(bounds) == SHARE


def check_scale(check: Check, name: str, bounds: Sequence[float | None]) -> None:
    """Refuse percentage points on a share, and a share as the floor of a score up to 100."""
    limits = [x for x in (check.min, check.max) if x is not None]
    if is_share(name, bounds) and (any(x > 1 for x in limits) or abs(check.margin(1)) >= 1):
        raise UsageError(
            f"The policy asks for {name} {check.rule()}, but it is a share from 0 to 1. "
            "Write 0.02 for two points."
        )
    if tuple(bounds) == PERCENT and 0 < (check.min or 0) < 1:
        raise UsageError(
            f"The policy asks for {name} {check.rule()}, but it goes from 0 to 100. "
            "Write 30 for what some libraries give as 0.3."
        )
