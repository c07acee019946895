"""Whether predictions would match their labels far better with the classes in another order."""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from trackeval.stats.chance import FEWEST_SAMPLES, chance_accuracy

_FAR_HIGHER = 0.1
_BEYOND_CHANCE = 0.2  # Cohen's kappa.
_STANDARD_ERRORS = 4
_MOSTLY, _HARDLY = 0.6, 0.1
_FEWEST_OF_A_CLASS = 5

Indices = NDArray[np.int64]


class Renaming(NamedTuple):
    """An order of the classes that fits better than the one that was used."""

    meant: Indices
    """For each output, the class that it seems to stand for."""
    accuracy: float
    """About what that order would score."""
    moved: list[int]
    """The outputs that it gives another class, the one with the most samples first."""


def find_renaming(label: Indices, prediction: Indices, size: int) -> Renaming | None:
    """Find an order of the classes that fits clearly better, or return None."""
    if len(label) < FEWEST_SAMPLES:
        return None
    cells = np.sort(prediction * size + label)  # Sorted, so that the rows' order has no say.
    if (accuracy := _held_out_accuracy(cells, size)) is not None:
        meant = _best_order(cells, size)
    else:
        meant = _swapped_classes(cells, size)
        accuracy = float((meant[prediction] == label).mean())
    gains = np.bincount(prediction, (meant[prediction] == label) & (prediction != label), size)
    moved = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)].tolist()
    return Renaming(meant, accuracy, moved) if moved else None


def _held_out_accuracy(cells: Indices, size: int) -> float | None:
    """Estimate the accuracy in the best order of classes, or return None if it gains little.

    Each half of the samples is scored in the other half's order, since some order always fits
    noise.
    """
    prediction, label = np.divmod(np.random.default_rng(0).permutation(cells), size)
    before = label == prediction
    if before.mean() > 1 - _FAR_HIGHER:
        return None
    renamed = np.empty_like(prediction)
    for half in (0, 1):
        other = prediction[1 - half :: 2] * size + label[1 - half :: 2]
        renamed[half::2] = _best_order(other, size)[prediction[half::2]]
    after = label == renamed
    gained, chance = int(after.sum() - before.sum()), chance_accuracy(label, renamed, size)
    is_clear = (
        gained >= _FAR_HIGHER * len(label)
        and gained >= _STANDARD_ERRORS * math.sqrt((before != after).sum())
        and after.mean() >= chance + _BEYOND_CHANCE * (1 - chance)
    )
    return float(after.mean()) if is_clear else None


def _best_order(cells: Indices, size: int) -> Indices:
    """Pair outputs with labels, the commonest pair first. The others stay in place if they can."""
    distinct, counts = np.unique(cells, return_counts=True)
    outputs, labels = np.divmod(distinct, size)
    order = np.lexsort((outputs != labels, -counts))
    seen = zip(outputs[order].tolist(), labels[order].tolist(), strict=True)
    meant: dict[int, int] = {}
    free = set(range(size))
    for output, label in (*seen, *((each, each) for each in range(size))):
        if output not in meant and label in free:
            meant[output] = label
            free.remove(label)
    rest = iter(sorted(free))
    return np.array([meant[n] if n in meant else next(rest) for n in range(size)], np.int64)


def _swapped_classes(cells: Indices, size: int) -> Indices:
    """Find a few classes among many that are mostly taken for each other, and hardly ever right."""
    distinct, counts = np.unique(cells, return_counts=True)
    outputs, labels = np.divmod(distinct, size)
    samples = np.bincount(labels, counts, size)[labels]
    right = np.bincount(labels, counts * (outputs == labels), size)[labels]
    clear = (counts >= np.maximum(_MOSTLY * samples, _FEWEST_OF_A_CLASS)) & (
        right <= _HARDLY * samples
    )
    taken_for = dict(zip(labels[clear].tolist(), outputs[clear].tolist(), strict=True))
    while open_ends := set(taken_for) - set(taken_for.values()):  # Only whole cycles are swaps.
        taken_for = {label: n for label, n in taken_for.items() if label not in open_ends}
    meant = np.arange(size, dtype=np.int64)
    meant[list(taken_for.values())] = list(taken_for)
    return meant
