"""Object detection, scored as COCO does."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.interface import Interface
from trackeval.evaluation.predictor import Predictor
from trackeval.predict.card import ModelCard
from trackeval.tasks.common.interface import interface_for
from trackeval.tasks.detection.options import DetectionOptions
from trackeval.tasks.detection.scoring import KIND, DetectionScoring
from trackeval.tasks.spec import Imported, Serving, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.evaluation.device import Runtime
    from trackeval.loading.checkpoint import LoadedModel

_TORCHVISION = re.compile(r"torchvision:(\w+rcnn|retinanet|ssd|fcos)\w*")


class Detection(TaskSpec):
    """A file is COCO's JSON, and a folder holds VOC's or YOLO's files."""

    Options = DetectionOptions
    scorings = {KIND: DetectionScoring}
    auto_class = "AutoModelForObjectDetection"
    import_keys = ("source", "images", "classes", "ignore")

    def predictor(self, model: LoadedModel, options: Any, runtime: Runtime) -> Predictor:
        from trackeval.tasks.detection.predictor import Detector

        return Detector(model, options.preprocess, runtime)

    def dataset(self, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.detection.data import AnnotatedImages

        return AnnotatedImages(options, predictor)

    def python_dataset(self, items: Items, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.detection.data import AnnotatedItems

        return AnnotatedItems(items, options, predictor)

    def import_predictions(self, path: Path, options: Any) -> Imported:
        from trackeval.tasks.detection.imported import read_results

        return read_results(path, options)

    def can_fork(self) -> bool:
        return "hotcoco" not in sys.modules

    def recognises(self, hints: TaskHints) -> bool:
        return hints.has_head("ObjectDetection") or bool(_TORCHVISION.fullmatch(hints.architecture))

    def interface(self, card: ModelCard) -> Interface:
        return interface_for(card, {"boxes": "matrix", "labels": "strings", "scores": "vector"})

    def serving(self) -> Serving:
        from trackeval.tasks.detection import serving

        return serving
