"""Samples that follow each other, such as the windows of one text, are alike for a stretch.

They are cut into blocks that are several such stretches long, and the blocks count as groups.
"""

import math

import numpy as np

from trackeval.stats.metric import Floats
from trackeval.stats.sampling import Rows

_STRETCHES = 4
_FEWEST_BLOCKS = 5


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
