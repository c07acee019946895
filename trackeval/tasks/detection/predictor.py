"""Calling a detector: transformers', torchvision's, or one that behaves as torchvision's do."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trackeval.config.data_options import WholeImagePreprocess
from trackeval.errors import TrackevalError, UsageError
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.predictor import Predictions, Predictor
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.doubts import (
    UNSCORED_OUTPUTS,
)
from trackeval.tasks.common.whole_images import WholeImages
from trackeval.tasks.detection.boxes import Detections

_KEYS = ("labels", "boxes", "scores")


class Detector(Predictor):
    """Predicts each image's `detections`, at the image's own size and with no score threshold.

    Images go one at a time, since padding them to one size changes the answers.
    """

    has_fast_path = False

    def __init__(self, model: LoadedModel, given: WholeImagePreprocess, runtime: Runtime) -> None:
        super().__init__(model, runtime)
        self.images = WholeImages(self, given, is_normalised=False)
        self._is_transformers = type(model.module).__module__.startswith("transformers.")
        if self._is_transformers and self.images.processor is None:
            raise TrackevalError(
                f"{model.checkpoint.path}: a transformers detector needs its image processor. Save "
                "both in one folder, with `save_pretrained`, and evaluate that."
            )
        self._resizes_itself = type(getattr(model.module, "transform", None)).__module__.startswith(
            "torchvision."
        )
        if self._resizes_itself:
            self._set_sizes(model)

    def predict(self, inputs: Sequence[Any]) -> Predictions:
        outputs, found = zip(
            *(self._detect(self.images.pixels(each)) for each in inputs), strict=True
        )
        notes = Counter(UNSCORED_OUTPUTS for output in outputs if _has_more_than_boxes(output))
        return Predictions({"detections": list(found)}, list(outputs), notes=notes)

    def _set_sizes(self, model: LoadedModel) -> None:
        """torchvision's detectors resize and normalise their images themselves."""
        settings, transform = self.images.settings, getattr(model.module, "transform")  # noqa: B009
        changes = settings.model_dump(exclude_defaults=True, exclude={"exif"})
        if changes and (
            model.is_live
            or changes.keys() - {"size", "max_size"}
            or isinstance(settings.size, tuple)
        ):
            raise UsageError(
                "A torchvision detector prepares its images itself. For a checkpoint, "
                "data.preprocess takes only `size`, the shorter side, and `max_size`."
            )
        if changes:
            transform.min_size = (settings.size,) if settings.size else transform.min_size
            transform.max_size = settings.max_size or transform.max_size

    def _detect(self, pixels: Tensor) -> tuple[Any, Detections]:
        height, width = pixels.shape[-2:]
        inputs = self.images.model_input(pixels, resize=not self._resizes_itself)
        scale = np.ones(4)
        if self._is_transformers:
            output = self.runtime.call(self.model.module, **inputs)
            output.logits, output.pred_boxes = output.logits.float(), output.pred_boxes.float()
            self.runtime.require_finite(output.logits, ["in this batch"])
            post_process = self.images.processor.post_process_object_detection
            (result,) = post_process(output, threshold=-1.0, target_sizes=[(height, width)])
        else:
            image = inputs["pixel_values"][0]
            output = self.runtime.call(self.model.module, [image])
            result = output[0] if isinstance(output, list | tuple) and output else output
            scale = np.tile([width / image.shape[-1], height / image.shape[-2]], 2)
        labels, corners, scores = _arrays(result)
        corners = corners * scale
        boxes = np.column_stack([corners[:, :2], (corners[:, 2:] - corners[:, :2]).clip(min=0)])
        return output, Detections(labels.astype(np.intp), boxes, scores)


def _has_more_than_boxes(output: Any) -> bool:
    result = output[0] if isinstance(output, list | tuple) else output
    return any(name in result for name in ("masks", "pred_masks", "keypoints"))


def _arrays(result: Any) -> list[Any]:
    if not isinstance(result, Mapping) or not all(name in result for name in _KEYS):
        raise TrackevalError(
            "A detector must take a list of images, and return a mapping for each with `boxes` "
            "(x1, y1, x2, y2 in pixels), `labels` and `scores`, as torchvision's do."
        )
    labels, boxes, scores = (torch.as_tensor(result[n]).cpu().double().numpy() for n in _KEYS)
    if not boxes.size == 4 * labels.size == 4 * scores.size:
        raise TrackevalError("The detector's boxes, labels and scores differ in their number.")
    return [labels.reshape(-1), boxes.reshape(-1, 4), scores.reshape(-1)]
