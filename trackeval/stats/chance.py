"""Whether an accuracy is no better than guessing."""

import math

import numpy as np
from numpy.typing import NDArray

from trackeval.predict.doubts import Doubt
from trackeval.stats.intervals import wilson

FEWEST_SAMPLES = 30


def chance_accuracy(label: NDArray[np.int64], prediction: NDArray[np.int64], size: int) -> float:
    """Compute the accuracy of the same predictions, dealt to the samples at random."""
    labelled, predicted = (np.bincount(each, minlength=size) for each in (label, prediction))
    return float((labelled / len(label)) @ (predicted / len(label)))


def near_chance(right: NDArray[np.bool_], chance: float, remedy: str) -> list[Doubt]:
    """Doubt an accuracy near chance, if there are samples enough to rule out a decent model."""
    samples, accuracy = len(right), float(right.mean())
    noise = 2 * math.sqrt(chance * (1 - chance) / samples) + 1 / samples
    near = accuracy <= chance + max(noise, 0.05 * min(chance, 1 - chance))
    if samples < FEWEST_SAMPLES or not near or wilson(accuracy, samples)[1] >= (1 + chance) / 2:
        return []
    text = f"The accuracy, {accuracy:.4f}, is near or below chance ({chance:.4f}). {remedy}"
    return [Doubt("chance", text)]
