"""Warnings about scores that are more likely a mistake in the set-up than the model's own."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from trackeval.errors import listing
from trackeval.stats.chance import FEWEST_SAMPLES, near_chance
from trackeval.stats.metric import Columns

_FAR_HIGHER = 0.1
_BEYOND_CHANCE = 0.2  # Cohen's kappa.
_STANDARD_ERRORS = 4

Indices = NDArray[np.int64]


def sanity_warnings(records: Columns, classes: Sequence[str]) -> list[str]:
    label, prediction = (records[name].astype(np.int64) for name in ("label", "prediction"))
    if label.min() == label.max():
        return []
    if prediction.min() == prediction.max():
        only = classes[prediction[0]]
        return [f"Every prediction is {only!r}. Check the weights and preprocessing."]
    return _permuted(label, prediction, classes) or near_chance(
        label == prediction,
        _chance(label, prediction, len(classes)),
        "Check the weights, the preprocessing and the order of the classes.",
    )


def _chance(label: Indices, prediction: Indices, size: int) -> float:
    """The accuracy of the same predictions, dealt to the samples at random."""
    labelled, predicted = (np.bincount(each, minlength=size) for each in (label, prediction))
    return float((labelled / len(label)) @ (predicted / len(label)))


def _permuted(label: Indices, prediction: Indices, classes: Sequence[str]) -> list[str]:
    """Some renaming always fits noise, so each half is scored by the other half's renaming."""
    size, samples = len(classes), len(label)
    if samples < FEWEST_SAMPLES or (label == prediction).mean() > 1 - _FAR_HIGHER:
        return []
    cells = np.sort(prediction * size + label)  # Sorted, so that the rows' order has no say.
    np.random.default_rng(0).shuffle(cells)
    prediction, label = np.divmod(cells, size)
    renamed = np.empty_like(prediction)
    for half in (0, 1):
        renamed[half::2] = _renaming(cells[1 - half :: 2], size)[prediction[half::2]]
    before, after = label == prediction, label == renamed
    gained, chance = int(after.sum() - before.sum()), _chance(label, renamed, size + 1)
    if (
        gained < _FAR_HIGHER * samples
        or gained < _STANDARD_ERRORS * math.sqrt((before != after).sum())
        or after.mean() < chance + _BEYOND_CHANCE * (1 - chance)
    ):
        return []
    moved, counts = np.unique(cells[after & ~before], return_counts=True)
    pairs = [divmod(cell, size) for cell in moved[np.argsort(-counts, kind="stable")].tolist()]
    examples = listing((f"{classes[given]!r} as {classes[meant]!r}" for given, meant in pairs), 3)
    return [
        f"The accuracy would be about {after.mean():.2f}, not {before.mean():.2f}, with the "
        f"classes in another order (reading the prediction {examples}). Nothing was reordered. "
        "Check that data.classes and the labels follow the model's output order."
    ]


def _renaming(cells: Indices, size: int) -> Indices:
    """Give each prediction its commonest label, and no label twice; `size` stands for none."""
    distinct, counts = np.unique(cells, return_counts=True)
    given, meant = np.divmod(distinct, size)
    order = np.lexsort((given != meant, -counts))
    for side in (given, meant):
        order = order[np.sort(np.unique(side[order], return_index=True)[1])]
    renaming = np.arange(size, dtype=np.int64)
    renaming[meant[order]] = size
    renaming[given[order]] = meant[order]
    return renaming
