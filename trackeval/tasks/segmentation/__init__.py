"""Semantic segmentation: a class for each pixel."""

from __future__ import annotations

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.interface import Interface
from trackeval.evaluation.predictor import Predictor
from trackeval.predict.card import ModelCard
from trackeval.tasks.common.interface import interface_for
from trackeval.tasks.segmentation.imported import read_predicted_masks
from trackeval.tasks.segmentation.options import SegmentationOptions
from trackeval.tasks.segmentation.scoring import KIND, SegmentationScoring
from trackeval.tasks.spec import Imported, Serving, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.evaluation.device import Runtime
    from trackeval.loading.checkpoint import LoadedModel

_TORCHVISION = re.compile(r"torchvision:(fcn|deeplabv3|lraspp)_\w+")


class Segmentation(TaskSpec):
    """Images in one folder, and masks of the same names in another."""

    Options = SegmentationOptions
    scorings = {KIND: SegmentationScoring}
    auto_class = "AutoModelForSemanticSegmentation"
    import_keys = ("masks", "classes", "ignore", "reduce_labels")

    def predictor(self, model: LoadedModel, options: Any, runtime: Runtime) -> Predictor:
        from trackeval.tasks.segmentation.predictor import Segmenter

        return Segmenter(model, options.preprocess, runtime)

    def dataset(self, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.segmentation.data import MaskedImages

        return MaskedImages(options, predictor)

    def python_dataset(self, items: Items, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.segmentation.data import MaskedItems

        return MaskedItems(items, options, predictor)

    def import_predictions(self, path: Path, options: Any) -> Imported:
        return read_predicted_masks(path, options)

    def recognises(self, hints: TaskHints) -> bool:
        is_torchvision = bool(_TORCHVISION.fullmatch(hints.architecture))
        return hints.has_head("SemanticSegmentation") or is_torchvision

    def interface(self, card: ModelCard) -> Interface:
        return interface_for(card, {"mask": "binary", "labels": "strings"})

    def serving(self) -> Serving:
        from trackeval.tasks.segmentation import serving

        return serving
