"""Semantic segmentation: a class for each pixel."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from trackeval.predict.interface import Interface, interface_for
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.reproduction import Reproduction, Row, reproduce_number
from trackeval.tasks.segmentation.imported import read_predicted_masks
from trackeval.tasks.segmentation.options import SegmentationOptions
from trackeval.tasks.segmentation.scoring import KIND, SegmentationScoring, preview
from trackeval.tasks.spec import Imported, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel

_HEADS = ("SemanticSegmentation", "UniversalSegmentation", "InstanceSegmentation")
_TORCHVISION = re.compile(r"torchvision:(fcn|deeplabv3|lraspp)_\w+")


class Segmentation(TaskSpec[SegmentationOptions]):
    """The task of giving each pixel a class, on images with masks of the same names."""

    Options = SegmentationOptions
    scorings = {KIND: SegmentationScoring}
    predictor_path = f"{__name__}.predictor:Segmenter"
    user_predictor = "UserSegmenter"
    auto_class = "AutoModelForSemanticSegmentation"
    import_keys = ("source", "masks", "split", "classes", "ignore", "reduce_labels")

    def open_data(
        self, model: JobModel, options: SegmentationOptions, items: Items | None
    ) -> OpenedData:
        from trackeval.tasks.segmentation.data import open_data

        return open_data(model, options, items)

    def resolve_recipe(
        self, model: JobModel, options: SegmentationOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.segmentation.recipe import resolve_recipe

        return resolve_recipe(model, options, schema)

    def resolve_user_recipe(
        self, model: JobModel, options: SegmentationOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.segmentation.recipe import for_function

        return for_function(*self._tried_function(model, options, schema, alone=True))

    def import_predictions(self, path: Path, options: SegmentationOptions) -> Imported:
        return read_predicted_masks(path, options)

    def recognises(self, hints: TaskHints) -> bool:
        is_torchvision = bool(_TORCHVISION.fullmatch(hints.architecture))
        return hints.has_head(*_HEADS) or is_torchvision

    def interface(self, recipe: Recipe) -> Interface:
        return interface_for(recipe, {"mask": "binary", "labels": "strings"})

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        numbers = np.array(run.manifest.extra("output_classes"))

        def both(record: Row, request: Row) -> tuple[float, float]:
            files = (preview(numbers[predictor.answer([request])["mask"][0]]), record["mask"])
            now, then = (np.asarray(Image.open(io.BytesIO(each))) for each in files)
            return float((now == then).mean()) if now.shape == then.shape else 0, 1

        return reproduce_number(run, "the share of pixels as in the run", both, 5 * tolerance)
