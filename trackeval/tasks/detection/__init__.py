"""Object detection, scored as COCO does."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trackeval.data.class_lists import loose
from trackeval.predict.interface import Interface, interface_for
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.detection.options import DetectionOptions
from trackeval.tasks.detection.scoring import KIND, DetectionScoring
from trackeval.tasks.reproduction import Reproduction, Row, reproduce_number
from trackeval.tasks.spec import Imported, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel

_TORCHVISION = re.compile(r"torchvision:(\w+rcnn|retinanet|ssd|fcos)\w*")


class Detection(TaskSpec[DetectionOptions]):
    """The data is a labelling tool's export, in COCO's, VOC's, YOLO's or the tool's own format."""

    Options = DetectionOptions
    scorings = {KIND: DetectionScoring}
    predictor_path = f"{__name__}.predictor:Detector"
    user_predictor = "UserDetector"
    auto_class = "AutoModelForObjectDetection"
    import_keys = ("source", "images", "split", "classes", "ignore", "preprocess.exif")

    def open_data(
        self, model: JobModel, options: DetectionOptions, items: Items | None
    ) -> OpenedData:
        from trackeval.tasks.detection.data import open_data

        return open_data(model, options, items)

    def resolve_recipe(
        self, model: JobModel, options: DetectionOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.detection.recipe import resolve_recipe

        return resolve_recipe(model, options, schema)

    def resolve_user_recipe(
        self, model: JobModel, options: DetectionOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.detection.recipe import for_function

        recipe, _ = self._tried_function(model, options, schema, alone=True)
        return for_function(model, options, recipe)

    def import_predictions(self, path: Path, options: DetectionOptions) -> Imported:
        from trackeval.tasks.detection.imported import read_results

        return read_results(path, options)

    def can_fork(self) -> bool:
        return "hotcoco" not in sys.modules

    def recognises(self, hints: TaskHints) -> bool:
        return hints.has_head("ObjectDetection") or bool(_TORCHVISION.fullmatch(hints.architecture))

    def interface(self, recipe: Recipe) -> Interface:
        return interface_for(recipe, {"boxes": "matrix", "labels": "strings", "scores": "vector"})

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        def both(record: Row, request: Row) -> tuple[float, float]:
            """The score of the run's best detection, if one of its class is found in its place."""
            now = predictor.answer([request])
            if not record["scores"]:
                return 0, 0
            name = loose(run.classes[record["classes"][0]])
            x, y, width, height = record["boxes"][:4]
            near = 0.05 * max(record["width"], record["height"])
            found = zip(now["boxes"][0], now["labels"][0], now["scores"][0].tolist(), strict=True)
            scores = (
                score
                for box, label, score in found
                if loose(label) == name and np.allclose(box, [x, y, x + width, y + height], 0, near)
            )
            return max(scores, default=0), record["scores"][0]

        return reproduce_number(run, "the best detection's score", both, tolerance)
