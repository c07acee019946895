"""Calling a segmenter: transformers', torchvision's or the user's own."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ...predict.errors import TrackevalError
from ...predict.predictor import Notes, Outputs, Predictions
from ...predict.whole_images import WholeImage, WholeImagePredictor


class AtSize(NamedTuple):
    """An image whose mask is wanted at another size, since a data set has resized the image."""

    image: Any
    size: tuple[int, ...]


class Segmenter(WholeImagePredictor):
    """Predicts a `mask` of places in `labels`. The scores are scaled to its size, never a mask."""

    def preprocess(self, given: Any) -> AtSize:
        if isinstance(given, AtSize):
            return AtSize(super().preprocess(given.image), given.size)
        pixels = super().preprocess(given)
        return AtSize(pixels, tuple(pixels.shape[-2:]))

    def collate(self, prepared: Sequence[Any], notes: Notes) -> list[WholeImage]:
        images = super().collate([each.image for each in prepared], notes)
        return [WholeImage(x.inputs, each.size) for x, each in zip(images, prepared, strict=True)]

    def forward(self, batch: list[WholeImage]) -> Outputs:
        outputs, masks, peaks = [], [], []
        for image in batch:
            output, scores = self.scores(image)
            peaks.append(scores.abs().max())  # A NaN does not show in a mask, but does here.
            if scores.shape[1:] != image.size:
                scores = interpolate(scores[None], image.size, mode="bilinear")[0]
            outputs.append(output)
            masks.append(self._classes(scores).int())
        return Outputs({"mask": masks, "peak": torch.stack(peaks)}, outputs)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        masks = [mask.numpy() for mask in columns["mask"]]
        return {**columns, "mask": masks, "labels": [self.recipe.classes] * len(masks)}

    def scores(self, image: WholeImage) -> tuple[Any, Tensor]:
        """Return what the model gives for an image, and each class's scores in that."""
        found = output = self.runtime.call(self.model.module, image.inputs["pixel_values"])
        if isinstance(found, Mapping):
            found = next((found[key] for key in ("logits", "out") if key in found), None)
        found = found[0] if isinstance(found, tuple | list) and found else found
        found = found[:, None] if isinstance(found, Tensor) and found.ndim == 3 else found
        if not (isinstance(found, Tensor) and found.is_floating_point() and found.ndim == 4):
            raise TrackevalError(
                "A segmenter must return scores of the shape [images, classes, height, width], "
                "alone or in a mapping as `out` or `logits`. Check the model and `task`."
            )
        return output, found[0].float()

    def _classes(self, scores: Tensor) -> Tensor:
        if len(scores) > 1:
            return scores.max(0).indices  # On a CPU, `argmax` takes ten times as long.
        half = {"probabilities": 0.5, "log_probabilities": math.log(0.5)}
        return scores[0] > half.get(self.recipe.outputs or "logits", 0)
