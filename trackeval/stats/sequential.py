"""A test of a finite set's mean that may be looked at after every sample.

It bets against the null hypothesis, whose capital exceeds 1/alpha with a chance of at most alpha,
however often one looks (Waudby-Smith and Ramdas, "Estimating means of bounded random variables by
betting", 2024). The samples must come in random order, without replacement.
"""

import math

import numpy as np

from trackeval.stats.metric import Floats

_STAKES = np.array([0.8, 0.6, 0.45, 0.35, 0.25, 0.12, 0.04])
"""The shares of the capital to bet. It is split equally among them, so none is chosen."""


class MeanBelow:
    """Gathers evidence that the mean of `size` values, none above `most`, is below `limit`."""

    def __init__(self, size: int, limit: float, most: float, alpha: float) -> None:
        self._left, self._needed, self._most = size, size * limit, most
        self._goal = math.log(len(_STAKES) / alpha)
        self._capital = np.zeros(len(_STAKES))  # Logarithms.

    def add(self, values: Floats) -> bool:
        """Take the next values, and return whether the mean is now proven below the limit."""
        needed = self._needed - (np.cumsum(values) - values)
        expected = needed / (self._left - np.arange(len(values)))
        self._left, self._needed = self._left - len(values), self._needed - values.sum()
        if (expected > self._most).any():  # The rest cannot make up for it.
            return True
        gains = (expected - values) / np.maximum(self._most - expected, 1e-12)
        paths = self._capital + np.cumsum(np.log1p(gains[:, None] * _STAKES), axis=0)
        self._capital = paths[-1]
        return bool((np.logaddexp.reduce(paths, axis=1) >= self._goal).any())
