"""Calling a segmenter: transformers', torchvision's or the user's own."""

import io
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn.functional import interpolate

from ...predict.errors import TrackevalError
from ...predict.model import Model
from ...predict.predictor import Outputs, Predictions
from ...predict.recipe import Recipe
from ...predict.user import Answer, UserPredictor, entry
from ...predict.whole_images import WholeImage, WholeImagePredictor, WholeImages

_WITH_QUERIES = ("ForUniversalSegmentation", "ForInstanceSegmentation", "ForSegmentation")
_OF_QUERIES = ("class_queries_logits", "masks_queries_logits", "logits", "pred_masks")


class AtSize(NamedTuple):
    """An image whose mask is wanted at another size, since a data set has resized the image."""

    image: Any
    size: tuple[int, ...]


class Segmenter(WholeImagePredictor):
    """Predicts a `mask` of places in `labels`. The scores are scaled to its size, never a mask."""

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        kind = type(model.module)
        self.has_queries = kind.__module__.startswith("transformers.") and (
            kind.__name__.endswith(_WITH_QUERIES)
        )
        """Whether the model gives a class and a mask for each query, as Mask2Former does."""
        if self.has_queries and self.processor is None:
            raise TrackevalError(
                f"{model.name}: {kind.__name__} needs its image processor. Save both in one "
                "folder, with `save_pretrained`, and evaluate that."
            )

    def preprocess(self, given: Any) -> WholeImage:
        if isinstance(given, AtSize):
            return super().preprocess(given.image)._replace(size=given.size)
        return super().preprocess(given)

    def forward(self, batch: WholeImages) -> Outputs:
        outputs, masks, peaks = self.outputs_of(batch), [], []
        segment = self._by_queries if self.has_queries else self._by_pixels
        for image, output in zip(batch.images, outputs, strict=True):
            (height, width), frame = image.size, image.frame
            padded = round(height / frame.height), round(width / frame.width)
            mask, peak = segment(output, padded)
            top, left = int(frame.top * padded[0]), int(frame.left * padded[1])
            masks.append(mask[top : top + height, left : left + width].int())
            peaks.append(peak)  # A NaN does not show in a mask, but does here.
        return Outputs({"mask": masks, "peak": torch.stack(peaks)}, outputs)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        masks = [mask.numpy() for mask in columns["mask"]]
        return {**columns, "mask": masks, "labels": [self.recipe.classes] * len(masks)}

    def call(self, module: Any, inputs: dict[str, Any]) -> Any:
        if self.has_queries:
            return super().call(module, inputs)
        return module(self.runtime.narrowed(inputs["pixel_values"]))

    def scores(self, found: Any) -> Tensor:
        """Return each class's scores in the model's output for one image."""
        if isinstance(found, Mapping):
            found = next((found[key] for key in ("logits", "out") if key in found), None)
        found = found[0] if isinstance(found, tuple | list) and found else found
        found = found[:, None] if isinstance(found, Tensor) and found.ndim == 3 else found
        if not (isinstance(found, Tensor) and found.is_floating_point() and found.ndim == 4):
            raise TrackevalError(
                "A segmenter must return scores of the shape [images, classes, height, width], "
                "alone or in a mapping as `out` or `logits`. Check the model and `task`."
            )
        return found[0].float()

    def _by_pixels(self, output: Any, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        """Return an image's mask at this size, and its largest score."""
        scores = self.scores(output)
        peak = scores.abs().max()
        if scores.shape[1:] != size:
            scores = interpolate(scores[None], size, mode="bilinear")[0]
        return self._classes(scores), peak

    def _by_queries(self, output: Any, size: tuple[int, int]) -> tuple[Tensor, Tensor]:
        scores = {name: output[name].float() for name in _OF_QUERIES if name in output}
        for name, values in scores.items():
            output[name] = values
        (mask,) = self.processor.post_process_semantic_segmentation(output, target_sizes=[size])
        return mask, torch.stack([each.abs().max() for each in scores.values()]).max()

    def _classes(self, scores: Tensor) -> Tensor:
        if len(scores) > 1:
            return scores.max(0).indices  # On a CPU, `argmax` takes ten times as long.
        half = {"probabilities": 0.5, "log_probabilities": math.log(0.5)}
        return scores[0] > half.get(self.recipe.outputs or "logits", 0)


class UserSegmenter(UserPredictor):
    """Checks the `mask` of the user's function: at the image's size, of places in `labels`."""

    def preprocess(self, given: Any) -> Any:
        return super().preprocess(given.image if isinstance(given, AtSize) else given)

    def forward(self, batch: list[list[Any]]) -> Outputs:
        outputs = super().forward(batch)
        sizes = [(image.height, image.width) for piece in batch for image in piece]
        return Outputs({**outputs.columns, "sizes": sizes}, outputs.raw)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        masks = list(map(self._mask, columns["answers"], columns["sizes"]))
        return {"mask": masks, "labels": [self.recipe.classes] * len(masks)}

    def _mask(self, answer: Answer, size: tuple[int, int]) -> Any:
        given, names = entry(answer, "mask"), self.recipe.classes or []
        if isinstance(given, bytes):
            given = Image.open(io.BytesIO(given), formats=["PNG"])
        mask = np.asarray(given.cpu().numpy() if isinstance(given, Tensor) else given)
        is_valid = mask.shape == size and mask.dtype.kind in "biu"
        if not is_valid or mask.min() < 0 or mask.max() >= len(names):
            raise TrackevalError(
                f"load.predictor's function gave a `mask` of {mask.dtype} {list(mask.shape)}. Give "
                f"whole numbers from 0 to {len(names) - 1}, at the image's own size, {list(size)}."
            )
        if list(map(str, entry(answer, "labels"))) != names:
            raise TrackevalError(
                "load.predictor's function gave other `labels` than for the first image. Give the "
                "names of all the model's classes each time."
            )
        return mask.astype(np.int32)
