"""Calling a segmenter: transformers', torchvision's or the user's own."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from trackeval.config.data_options import WholeImagePreprocess
from trackeval.errors import TrackevalError
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.predictor import Predictions, Predictor
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.documents import ResolvedSetting
from trackeval.tasks.common.last_operations import SIGMOID, operations_after_last_layer
from trackeval.tasks.common.whole_images import WholeImages


class Segmenter(Predictor):
    """Predicts each image's `masks`. Its scores are scaled to the image's size, never the mask."""

    has_fast_path = False

    def __init__(self, model: LoadedModel, given: WholeImagePreprocess, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self.images = WholeImages(self, given, is_normalised=True)
        if model.checkpoint.outputs:
            self.recipe.outputs = model.checkpoint.outputs

    def probe(self, example: Any) -> int:
        """Return the number of classes. One output is the second class's logit or probability."""
        pixels = self.images.pixels(example)
        self.card.image_size = list(pixels.shape[-2:])
        scores = self._scores(pixels)[1]
        if len(scores) == 1 and not self.recipe.outputs and 0 <= scores.min() <= scores.max() <= 1:
            if (
                not operations_after_last_layer(self.model.module, lambda: self._scores(pixels))
                & SIGMOID
            ):
                raise TrackevalError(
                    "The model's one output lies between 0 and 1, and could be a logit or a "
                    "probability. Set load.outputs to logits or probabilities."
                )
            self.recipe.outputs = "probabilities"
            self.settings.append(ResolvedSetting("outputs", "probabilities", "its last sigmoid"))
        return max(2, len(scores))

    def predict(self, inputs: Sequence[Any], sizes: Sequence[Any] = ()) -> Predictions:
        """`sizes` are the masks' heights and widths, if a data set has resized the images."""
        outputs, masks, peaks = [], [], []
        for place, pixels in enumerate(map(self.images.pixels, inputs)):
            output, scores = self._scores(pixels)
            size = tuple(sizes[place] if sizes else pixels.shape[-2:])
            peaks.append(scores.abs().max())
            if scores.shape[1:] != size:
                scores = torch.nn.functional.interpolate(scores[None], size, mode="bilinear")[0]
            outputs.append(output)
            masks.append(self._classes(scores).int().cpu().numpy())
        # A NaN does not show in a mask, but does in the peak.
        return Predictions({"masks": masks, "peak": torch.stack(peaks)}, outputs)

    def _classes(self, scores: Tensor) -> Tensor:
        if len(scores) > 1:
            return scores.max(0).indices  # On a CPU, `argmax` takes ten times as long.
        half = {"probabilities": 0.5, "log_probabilities": math.log(0.5)}
        return scores[0] > half.get(self.recipe.outputs or "logits", 0)

    def _scores(self, pixels: Tensor) -> tuple[Any, Tensor]:
        found = output = self.runtime.call(
            self.model.module, self.images.model_input(pixels)["pixel_values"]
        )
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
