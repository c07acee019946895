"""Allowing for neighbouring samples that are alike, such as the windows of one text.

They are cut into blocks several times as long as the likeness lasts, which count as groups.
"""

import math
from collections.abc import Sequence

import numpy as np

from trackeval.stats.metric import Floats
from trackeval.stats.sampling import Rows, Sampling, Spread

_STRETCHES = 4
_FEWEST_BLOCKS = 5
_ACROSS_BORDERS = 1.2  # For the stretches that a block's border cuts in two.


class Blocks(Sampling):
    """Groups of neighbours. Unlike a video, a block is no unit that could go wrong as a whole."""

    def paired_effect(self, change: Spread, runs: Sequence[Spread]) -> float:
        """Measure the design effect, widened as Student's t is for the number of blocks."""
        from scipy.special import ndtri, stdtrit

        count = len(self.sizes)
        if count == 1 or not change.by_row > 0:
            return self.largest_effect if count == 1 else 1.0
        widening = (stdtrit(count - 1, 0.99) / ndtri(0.99)) ** 2 * count / (count - 1)
        return max(1.0, float(_ACROSS_BORDERS * widening * change.by_group / change.by_row))

    def unseen_rows(self, effect: float) -> float:
        return 1.0


def blocks(places: Rows, values: Floats) -> Rows:
    """Number each sample's block. `places` gives the samples' order."""
    order = np.argsort(places, kind="stable")
    length = _STRETCHES * _correlation_time(np.nan_to_num(values[order]))
    count = max(_FEWEST_BLOCKS, int(len(order) / length))
    return np.argsort(order) * count // len(order)


def _correlation_time(values: Floats) -> float:
    """How many neighbours count as one sample, by Geyer's initial positive sequence (1992)."""
    spectrum = np.fft.rfft(values - values.mean(), 2 * len(values))
    covariances = np.fft.irfft(np.abs(spectrum) ** 2)[: len(values) // 2 * 2]
    if not len(covariances) or not 0 < covariances[0] < math.inf:
        return 1.0
    pairs = covariances.reshape(-1, 2).sum(1) / covariances[0]
    positive = pairs[np.logical_and.accumulate(pairs > 0)]
    return max(1.0, 2 * float(positive.sum()) - 1)
