"""Whether an accuracy is no better than guessing."""

import math

import numpy as np
from numpy.typing import NDArray

from trackeval.stats.intervals import wilson

FEWEST_SAMPLES = 30


def near_chance(right: NDArray[np.bool_], chance: float, remedy: str) -> list[str]:
    """Warn only if there are samples enough to rule out a decent model."""
    samples, accuracy = len(right), float(right.mean())
    noise = 2 * math.sqrt(chance * (1 - chance) / samples) + 1 / samples
    near = accuracy <= chance + max(noise, 0.05 * min(chance, 1 - chance))
    if samples < FEWEST_SAMPLES or not near or wilson(accuracy, samples)[1] >= (1 + chance) / 2:
        return []
    return [f"The accuracy, {accuracy:.4f}, is near or below chance ({chance:.4f}). {remedy}"]
