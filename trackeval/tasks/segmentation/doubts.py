"""Finding masks whose values are numbered otherwise than the model's outputs."""

from collections.abc import Iterable, Sequence

import numpy as np

from trackeval.errors import listing
from trackeval.predict.doubts import Doubt
from trackeval.stats.chance import FEWEST_SAMPLES
from trackeval.stats.renaming import Indices, find_renaming
from trackeval.tasks.segmentation.masks import VOID, Mask

_FEWEST_PIXELS = 4
_FEWEST_FOR_SHIFT = 5
_MOSTLY, _HARDLY = 0.7, 0.15
_SHIFTS = {
    -1: "before. If the masks' value 0 is void and 1 is the first class, set "
    "data.reduce_labels=true, and do not name the last value in data.ignore.",
    1: "after. If the masks' value 0 is a class, set data.reduce_labels=false.",
}


def class_order(pairs: Iterable[tuple[Mask, Mask]], names: Sequence[str]) -> list[Doubt]:
    """Doubt the numbering of the classes, if regions are mostly predicted as other classes.

    The pixels of a region go together, so each class of each image counts as one sample.
    """
    found = [regions for pair in pairs if len(regions := _regions(*pair))]
    if len(found) < _FEWEST_FOR_SHIFT:
        return []
    (label, said), are_many = np.concatenate(found).T, len(found) >= FEWEST_SAMPLES
    for step, advice in _SHIFTS.items():
        # Even a random model may match two classes to their neighbours.
        if _shifted_classes(label, said, step, len(names)) >= (2 if are_many else 3):
            return [Doubt("class-order", f"Most regions are predicted as the class {advice}")]
    kept = (label != VOID) & (said != VOID)
    if not are_many or not (renaming := find_renaming(label[kept], said[kept], len(names))):
        return []
    swaps = (f"{names[n]!r} as {names[renaming.meant[n]]!r}" for n in renaming.moved)
    text = (
        f"About {renaming.accuracy:.0%} of the regions would be right, not "
        f"{(label == said)[kept].mean():.0%}, with the classes in another order (reading the "
        f"prediction {listing(swaps, 3)}). Set data.classes to the model's order if a file names "
        "the masks' colours, or to the masks' order if the model names its outputs. Otherwise "
        "number the masks as the model does."
    )
    return [Doubt("class-order", text)]


def _regions(truth: Mask, said: Mask) -> Indices:
    """Return a row for each true value, void included: it, and what it is mostly predicted as."""
    values, counts = np.unique(truth, return_counts=True)
    rows = [
        (value, np.bincount(said[truth == value] - VOID).argmax() + VOID)
        for value in values[counts >= _FEWEST_PIXELS]
    ]
    return np.array(rows, np.int64).reshape(-1, 2)


def _shifted_classes(label: Indices, said: Indices, step: int, size: int) -> int:
    """Count the values that are mostly predicted one step away, if that holds for most regions.

    Void counts as the value past the classes' end, which is how a shift hides a class.
    """
    places = np.where(label == VOID, size if step < 0 else -1, label) + step
    moved, can_move = said == places, (places >= 0) & (places < size)
    judged = can_move & (label != VOID)
    if not judged.any() or moved[judged].mean() < _MOSTLY:
        return 0
    if (said == label)[judged].mean() > _HARDLY:
        return 0
    return sum(int(moved[label == each].mean() >= _MOSTLY) for each in np.unique(label[can_move]))
