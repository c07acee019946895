"""Detection's scoring, with masks to draw and to compare."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackeval.summary.views import Shape
from trackeval.tasks.detection.scoring import DetectionScoring
from trackeval.tasks.reproduction import Row

_ALIKE = 0.9
_DRAWN_SIDE = 1024


def alike_masks(row: Row, own: Sequence[str], others: Sequence[str]) -> NDArray[np.bool_]:
    """Compare each of some run lengths with each of others, on the image of this record."""
    from hotcoco.primitives import mask_iou

    if not (len(own) and len(others)):
        return np.zeros((len(own), len(others)), bool)
    one, other = ([_mask(row, each) for each in side] for side in (own, others))
    is_same = np.array([[a == b for b in others] for a in own])  # Empty ones have no IoU.
    return np.asarray(is_same | (mask_iou(one, other, [False] * len(other)) >= _ALIKE))


def _mask(row: Row, counts: str) -> dict[str, Any]:
    return {"size": [int(row["height"]), int(row["width"])], "counts": counts}


def _pixels(row: Row, counts: str) -> NDArray[np.bool_]:
    from hotcoco.mask import decode

    step = 1 + max(row["height"], row["width"]) // _DRAWN_SIDE
    return np.asarray(decode(_mask(row, counts))[::step, ::step] > 0)


class MaskScoring(DetectionScoring):
    compared = ("masks", "width", "height")

    def alike(self, own: Row, rows: NDArray[Any], other: Row) -> NDArray[np.bool_]:
        return alike_masks(own, own["masks"][rows], other["masks"])

    def true_shape(self, row: dict[str, Any], n: int, is_found: bool) -> Shape:
        return replace(
            super().true_shape(row, n, is_found), mask=_pixels(row, row["true_masks"][n])
        )

    def found_shape(self, row: dict[str, Any], n: int) -> Shape:
        return replace(super().found_shape(row, n), mask=_pixels(row, row["masks"][n]))
