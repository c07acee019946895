"""Fitting a decision threshold for a rate, and the curves behind it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trackeval.errors import TrackevalError
from trackeval.stats.metric import Floats

_NUDGE = 3e-6  # Of the log-odds: more than fp32's noise between batch sizes, and too little to see.


class RatesByScore(NamedTuple):
    """Each distinct score from the highest down, and the weight of the samples that reach it."""

    scores: Floats
    hits: Floats
    false_alarms: Floats

    @classmethod
    def of(
        cls, scores: Floats, is_positive: NDArray[np.bool_], weights: Any = 1.0
    ) -> "RatesByScore":
        levels, level = np.unique(-scores, return_inverse=True)
        hits, others = (np.bincount(level, weights * each) for each in (is_positive, ~is_positive))
        return cls(-levels, hits.cumsum(dtype=np.float64), others.cumsum(dtype=np.float64))

    def rate(self, name: str) -> Floats:
        above, below = {
            "recall": (self.hits, self.hits[-1]),
            "fpr": (self.false_alarms, self.false_alarms[-1]),
            "precision": (self.hits, np.maximum(self.hits + self.false_alarms, 1e-300)),
        }[name]
        return np.asarray(above / below)


def fit(
    chances: Floats, is_positive: NDArray[np.bool_], rate: str, target: float
) -> tuple[float, str | None]:
    """Fit the threshold for a rate. Return it, and a warning if none reaches the target.

    It is the lowest that keeps to an `fpr` or a `precision`, and the highest that has a `recall`.
    """
    if is_positive.all() or not is_positive.any():
        raise TrackevalError(
            "A threshold cannot be fitted on samples of one class. Name a set with both in "
            "evaluate.threshold.fit_on, or give the threshold as a number."
        )
    cuts = RatesByScore.of(chances, is_positive)
    rates = cuts.rate(rate)
    meeting = np.flatnonzero(rates <= target + 1e-12 if rate == "fpr" else rates >= target - 1e-12)
    if len(meeting):
        return _just_below(cuts.scores, int(meeting[0 if rate == "recall" else -1])), None
    warning = f"No threshold reaches {rate} {target:g}"
    if rate == "fpr":
        top = float(cuts.scores[0])
        above = max((top + 1) / 2, math.nextafter(top, 2))
        return above, f"{warning} but one above every score, so nothing is predicted positive."
    best = int(rates.argmax())
    return _just_below(cuts.scores, best), f"{warning}; the best, {rates[best]:.4f}, was taken."


def _just_below(chances: Floats, index: int) -> float:
    """Return a threshold just below a score, so that rounding cannot flip that sample."""
    chance = float(chances[index])
    following = float(chances[index + 1]) if index + 1 < len(chances) else 0.0
    if not 0 < chance < 1:
        return chance
    nudge = _NUDGE * max(1, abs(math.log(chance / (1 - chance)))) * chance * (1 - chance)
    return max(chance - nudge, (chance + following) / 2, math.nextafter(following, 1))
