"""Finding masks whose values are numbered otherwise than the model's outputs."""

from collections.abc import Iterable, Sequence

import numpy as np

from trackeval.errors import listing
from trackeval.predict.doubts import Doubt
from trackeval.stats.renaming import Indices, find_renaming
from trackeval.tasks.segmentation.masks import VOID, Mask

_FEWEST_PIXELS = 4
_IMAGES_FOR_SHIFT, _IMAGES_FOR_ORDER = 5, 10
_FEWEST_REGIONS = 10
_MOSTLY, _HARDLY = 0.7, 0.15
_SHIFTS = {
    -1: "before. If the masks' value 0 is void and 1 is the first class, set "
    "data.reduce_labels=true, and do not name the last value in data.ignore.",
    1: "after. If the masks' value 0 is a class, set data.reduce_labels=false.",
}


def class_order(pairs: Iterable[tuple[Mask, Mask]], names: Sequence[str]) -> list[Doubt]:
    """The pixels of a region go together, so each class of each image counts as one sample."""
    found = [regions for pair in pairs if len(regions := _regions(*pair))]
    if len(found) < _IMAGES_FOR_SHIFT:
        return []
    label, said = np.concatenate(found).T
    for step, advice in _SHIFTS.items():
        if _is_shifted(label, said, step, len(names)):
            return [Doubt("class-order", f"Most regions are predicted as the class {advice}")]
    kept = (label != VOID) & (said != VOID)
    renaming = len(found) >= _IMAGES_FOR_ORDER and find_renaming(
        label[kept], said[kept], len(names)
    )
    if not renaming:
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


def _is_shifted(label: Indices, said: Indices, step: int, size: int) -> bool:
    """One class must not carry it alone, since a weak model may say one class everywhere."""
    if size == 2:  # Then only the class that was taken for void can be the second witness.
        label = np.where(label == VOID, size if step < 0 else VOID, label)
    can_move = (label + step >= 0) & (label + step < size) & ((label != VOID) | (size == 2))
    label, said = label[can_move], said[can_move]
    if len(label) < _FEWEST_REGIONS:
        return False
    moved = said == label + step
    witnesses = sum(moved[label == each].mean() >= _MOSTLY for each in np.unique(label))
    return bool(witnesses > 1 and moved.mean() >= _MOSTLY and (said == label).mean() <= _HARDLY)
