"""Object detection, scored as COCO does. The tasks in `masks/` and `keypoints/` extend it."""

from __future__ import annotations

import pkgutil
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from trackeval.data.class_lists import loose
from trackeval.predict.interface import ColumnType, Interface, interface_for
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.detection.geometry import Geometry
from trackeval.tasks.detection.options import DetectionOptions
from trackeval.tasks.detection.scoring import DetectionScoring
from trackeval.tasks.reproduction import Reproduction, Row, reproduce_number
from trackeval.tasks.spec import Imported, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictions, Predictor
    from trackeval.recipes.job_model import JobModel

COLUMNS: dict[str, ColumnType] = {"boxes": "matrix", "labels": "strings", "scores": "vector"}
_TORCHVISION = re.compile(r"torchvision:(\w+rcnn|retinanet|ssd|fcos)\w*")


class Detection(TaskSpec[DetectionOptions]):
    """The task of finding boxes, on annotations in COCO's, VOC's, YOLO's or a tool's format."""

    Options = DetectionOptions
    scorings = {Geometry.kind: DetectionScoring}
    predictor_path = f"{__name__}.predictor:Detector"
    user_predictor = "UserDetector"
    auto_class: str | None = "AutoModelForObjectDetection"
    import_keys: Sequence[str] = (
        "source",
        "images",
        "split",
        "classes",
        "ignore",
        "preprocess.exif",
    )

    def geometry(self, options: DetectionOptions) -> Geometry:
        return Geometry()

    def open_data(
        self, model: JobModel, options: DetectionOptions, items: Items | None
    ) -> OpenedData:
        from trackeval.tasks.detection.data import open_data

        return open_data(model, options, items, self.geometry(options))

    def resolve_recipe(
        self, model: JobModel, options: DetectionOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.detection.recipe import resolve_recipe

        return resolve_recipe(model, options, schema, pkgutil.resolve_name(self.predictor_path))

    def resolve_user_recipe(
        self, model: JobModel, options: DetectionOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.detection.recipe import for_function

        recipe, _ = self._tried_function(model, options, schema, alone=True)
        return for_function(model, options, recipe)

    def import_predictions(self, path: Path, options: DetectionOptions) -> Imported:
        from trackeval.tasks.detection.imported import read_results

        return read_results(path, options, self.geometry(options))

    def can_fork(self) -> bool:
        return "hotcoco" not in sys.modules

    def recognises(self, hints: TaskHints) -> bool:
        return hints.has_head("ObjectDetection") or bool(_TORCHVISION.fullmatch(hints.architecture))

    def interface(self, recipe: Recipe) -> Interface:
        return interface_for(recipe, COLUMNS)

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        def both(record: Row, request: Row) -> tuple[float, float]:
            """Return the score of the run's best detection as it is now, and as it was."""
            now = predictor.answer([{**request, **self.given_boxes(record, run.classes)}])
            if not record["scores"]:
                return 0, 0
            name = loose(run.classes[record["classes"][0]])
            columns = self.in_place(record, now), now["labels"][0], now["scores"][0].tolist()
            found = zip(*columns, strict=True)
            scores = (score for is_near, label, score in found if is_near and loose(label) == name)
            return max(scores, default=0), record["scores"][0]

        return reproduce_number(run, "the best detection's score", both, tolerance)

    def given_boxes(self, record: Row, classes: Sequence[str]) -> dict[str, Any]:
        """Return the rest of a record's request, for a model that finds no objects itself."""
        return {}

    def in_place(self, record: Row, now: Predictions) -> Sequence[bool]:
        """Say of each detection in a new answer whether it is where the record's best one was."""
        x, y, width, height = record["boxes"][:4]
        near = 0.05 * max(record["width"], record["height"])
        return [np.allclose(box, [x, y, x + width, y + height], 0, near) for box in now["boxes"][0]]
