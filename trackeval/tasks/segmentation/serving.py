"""A segmenter's answers as they are served, and checked against a run's records."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from trackeval.evaluation.interface import Reproduction
from trackeval.predict.card import ModelCard
from trackeval.runs.run import StoredRun
from trackeval.tasks.common.serving import Row, reproduce_number
from trackeval.tasks.segmentation.masks import Mask, as_png
from trackeval.tasks.segmentation.predictor import Segmenter
from trackeval.tasks.segmentation.scoring import preview


def answer(segmenter: Segmenter, card: ModelCard, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """A PNG file whose values are places in `labels`."""
    names = card.recipe.classes or []
    return [{"mask": as_png(mask), "labels": names} for mask in _masks(segmenter, rows)]


def reproduce(
    segmenter: Segmenter, card: ModelCard, run: StoredRun, tolerance: float
) -> Reproduction:
    numbers = np.array(run.manifest.extra("output_classes"))

    def both(record: Row, row: Row) -> tuple[float, float]:
        (mask,) = _masks(segmenter, [row])
        now, then = (
            np.asarray(Image.open(io.BytesIO(x))) for x in (preview(numbers[mask]), record["mask"])
        )
        return float((now == then).mean()) if now.shape == then.shape else 0, 1

    return reproduce_number(run, "the share of pixels as in the run", both, 5 * tolerance)


def _masks(segmenter: Segmenter, rows: Sequence[Row]) -> list[Mask]:
    found = segmenter.predict([segmenter.images.as_from_file(row["image"]) for row in rows]).columns
    segmenter.runtime.require_finite(found["peak"], [row["id"] for row in rows])
    return list(found["masks"])
