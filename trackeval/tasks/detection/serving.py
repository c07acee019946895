"""A detector's answers as they are served, and checked against a run's records."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trackeval.data.class_lists import loose
from trackeval.errors import TrackevalError
from trackeval.evaluation.interface import Reproduction
from trackeval.predict.card import ModelCard
from trackeval.runs.run import StoredRun
from trackeval.tasks.common.serving import Row, reproduce_number
from trackeval.tasks.detection.predictor import Detector


def answer(detector: Detector, card: ModelCard, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Every detection, the best first, with its box as x1, y1, x2 and y2."""
    images, answers = [detector.images.as_from_file(row["image"]) for row in rows], []
    for found in detector.predict(images).columns["detections"]:
        order = np.argsort(-found.scores, kind="stable")
        corners = np.column_stack([found.boxes[:, :2], found.boxes[:, :2] + found.boxes[:, 2:]])
        if not (np.isfinite(corners).all() and np.isfinite(found.scores).all()):
            raise TrackevalError("The model's output is not finite (NaN or infinity).")
        labels = [(card.recipe.classes or [])[number] for number in found.classes[order]]
        boxes, scores = corners[order].tolist(), found.scores[order].tolist()
        answers.append({"boxes": boxes, "labels": labels, "scores": scores})
    return answers


def reproduce(
    detector: Detector, card: ModelCard, run: StoredRun, tolerance: float
) -> Reproduction:
    def both(record: Row, row: Row) -> tuple[float, float]:
        """The score of the run's best detection, if one of its class is found in its place."""
        (now,) = answer(detector, card, [row])
        if not record["scores"]:
            return 0, 0
        name, (x, y, width, height) = loose(run.classes[record["classes"][0]]), record["boxes"][:4]
        near = 0.05 * max(record["width"], record["height"])
        scores = (
            score
            for box, label, score in zip(now["boxes"], now["labels"], now["scores"], strict=True)
            if loose(label) == name and np.allclose(box, [x, y, x + width, y + height], 0, near)
        )
        return max(scores, default=0), record["scores"][0]

    return reproduce_number(run, "the best detection's score", both, tolerance)
