"""Instance segmentation: detection in which the masks are compared."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from trackeval.predict.interface import Interface, interface_for
from trackeval.predict.recipe import Recipe
from trackeval.tasks.detection import COLUMNS, Detection
from trackeval.tasks.detection.geometry import Geometry
from trackeval.tasks.detection.masks.geometry import MaskGeometry
from trackeval.tasks.detection.masks.scoring import MaskScoring, alike_masks
from trackeval.tasks.detection.options import DetectionOptions
from trackeval.tasks.reproduction import Row
from trackeval.tasks.spec import TaskHints

if TYPE_CHECKING:
    from trackeval.predict.predictor import Predictions

_WITH_QUERIES = ("UniversalSegmentation", "InstanceSegmentation", "Segmentation")


class InstanceSegmentation(Detection):
    """The task of finding each object's mask, on COCO's JSON or YOLO's polygons."""

    scorings = {MaskGeometry.kind: MaskScoring}
    predictor_path = f"{__name__}.predictor:InstanceSegmenter"
    user_predictor = "UserInstanceSegmenter"
    auto_class = None  # No one of them has all the families.
    libraries = ("hotcoco",)

    def geometry(self, options: DetectionOptions) -> Geometry:
        return MaskGeometry()

    def recognises(self, hints: TaskHints) -> bool:
        """Take a model with queries only on JSON, since most also segment semantically."""
        has_objects = hints.source.lower().endswith(".json")
        is_rf_detr = hints.architecture == "RfDetrForInstanceSegmentation"
        return is_rf_detr or (has_objects and hints.has_head(*_WITH_QUERIES))

    def interface(self, recipe: Recipe) -> Interface:
        return interface_for(recipe, COLUMNS | {"masks": "run_lengths"})

    def in_place(self, record: Row, now: Predictions) -> Sequence[bool]:
        masks = [each["counts"] for each in now["masks"][0]]
        return list(alike_masks(record, record["masks"][:1], masks)[0])
