"""Calling a detector: transformers', torchvision's, or one that behaves as torchvision's do."""

from collections.abc import Mapping
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ...predict.doubts import UNSCORED_OUTPUTS
from ...predict.errors import TrackevalError, UsageError
from ...predict.model import Model
from ...predict.predictor import Notes, Outputs, Predictions
from ...predict.recipe import Recipe
from ...predict.user import Answer, UserPredictor, entry, numbers
from ...predict.whole_images import WholeImage, WholeImagePredictor, WholeImages

NAME_CLASSES = "Set data.classes to the model's names from number 0 on, its background included."
_KEYS = ("labels", "boxes", "scores")


class Detector(WholeImagePredictor):
    """Predicts every detection, the best first, with no score threshold.

    A box is x1, y1, x2 and y2, at the image's own size.
    """

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        self._is_transformers = type(model.module).__module__.startswith("transformers.")
        if self._is_transformers and self.processor is None:
            raise TrackevalError(
                f"{model.name}: a transformers detector needs its image processor. Save both in "
                "one folder, with `save_pretrained`, and evaluate that."
            )
        transform = getattr(model.module, "transform", None)
        self.resizes_itself = type(transform).__module__.startswith("torchvision.")
        if self.resizes_itself:
            self._set_sizes(transform)

    def forward(self, batch: WholeImages) -> Outputs:
        outputs = self.outputs_of(batch, self._call)
        results = list(map(self._result, outputs))
        columns = {name: [each[name] for each in results] for name in results[0]}
        notes = Notes(UNSCORED_OUTPUTS for output in outputs if _has_more_than_boxes(output))
        return Outputs(columns | {"images": batch.images}, outputs, notes)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        images = []
        for row, image in enumerate(columns["images"]):
            found, scale = self._detections({n: each[row] for n, each in columns.items()}, image)
            corners = found["boxes"].double() * _doubles(scale * 2)
            corners[:, 2:] = corners[:, 2:].maximum(corners[:, :2])
            names = _named(found["labels"], self.recipe)
            images.append(_best_first(corners, names, found["scores"].double()))
        # A NaN drops its detection, but shows here.
        return _columns(images) | {"peak": [x.abs().max() for x in columns.get("logits", [])]}

    def _set_sizes(self, transform: Any) -> None:
        """torchvision's detectors resize and normalise their images themselves."""
        changes = {n: value for n, value in self.recipe.preprocess.items() if value and n != "exif"}
        is_refused = changes.keys() - {"size", "max_size"} or isinstance(changes.get("size"), list)
        if is_refused or (changes and self.model.path is None):
            raise UsageError(
                "A torchvision detector prepares its images itself. For a checkpoint, "
                "data.preprocess takes only `size`, the shorter side, and `max_size`."
            )
        if "size" in changes:
            transform.min_size = (changes["size"],)
        if "max_size" in changes:
            transform.max_size = changes["max_size"]

    def _call(self, inputs: dict[str, Any]) -> Any:
        if self._is_transformers:
            return self.runtime.call(self.model.module, **inputs)
        return self.runtime.call(self.model.module, list(inputs["pixel_values"]))

    def _result(self, output: Any) -> dict[str, Tensor]:
        """Return what is copied to the host of one image's output."""
        if not self._is_transformers:
            return _tensors(output[0] if isinstance(output, list | tuple) and output else output)
        if "pred_boxes" not in output:
            raise TrackevalError(
                f"{type(self.model.module).__name__} gives no boxes of its own, which is not "
                "supported. Call it in a function of yours, and name that in load.predictor."
            )
        return {"logits": output.logits.float(), "pred_boxes": output.pred_boxes.float()}

    def _detections(
        self, result: dict[str, Any], image: WholeImage
    ) -> tuple[dict[str, Tensor], list[float]]:
        """Also returns what the boxes' x and y must be multiplied by."""
        if not self._is_transformers:
            pixels, (height, width) = image.inputs["pixel_values"], image.size
            return result, [width / pixels.shape[-1], height / pixels.shape[-2]]
        # This is done on the host, since it selects by value and would wait for the device.
        post_process = self.processor.post_process_object_detection
        (found,) = post_process(
            SimpleNamespace(**result), threshold=-1.0, target_sizes=[image.size]
        )
        # The model was trained on shares of its input, with the padding below and to the right.
        return _tensors(found), [1 / image.frame.width, 1 / image.frame.height]


class UserDetector(UserPredictor):
    """Its `labels` are names, or else numbers that `data.classes` names."""

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        return _columns([self._read(each) for each in columns["answers"]])

    def _read(self, answer: Answer) -> tuple[Any, ...]:
        scores = numbers(entry(answer, "scores"), "scores", -1)
        boxes = numbers(entry(answer, "boxes"), "boxes", len(scores), 4)
        if (boxes[:, 2:] < boxes[:, :2]).any():
            raise TrackevalError(
                "load.predictor's function gave a box that ends before it starts. Give each as "
                "x1, y1, x2 and y2, in the image's own pixels."
            )
        labels = entry(answer, "labels")
        if len(labels) != len(scores) or not all(isinstance(each, str) for each in labels):
            labels = _named(numbers(labels, "labels", len(scores)), self.recipe)
        elif self.recipe.classes and (others := set(labels) - set(self.recipe.classes)):
            raise TrackevalError(
                f"load.predictor's function gave the class {min(others)!r}, which data.classes "
                "lacks. List all of the model's classes there."
            )
        return _best_first(boxes, list(map(str, labels)), scores)


def _doubles(values: list[float]) -> Tensor:
    return torch.tensor(values, dtype=torch.float64)


def _named(labels: Tensor, recipe: Recipe) -> list[str]:
    found, names = labels.long().tolist(), recipe.classes or []
    if found and not 0 <= min(found) <= max(found) < len(names):
        raise TrackevalError(
            f"The detector gave the class {max(found)}, but there are names for {len(names)}. "
            + NAME_CLASSES
        )
    return [names[number] for number in found]


def _best_first(boxes: Tensor, labels: list[str], scores: Tensor) -> tuple[Any, ...]:
    order = scores.argsort(descending=True, stable=True)
    return boxes[order], [labels[place] for place in order.tolist()], scores[order]


def _columns(images: list[tuple[Any, ...]]) -> dict[str, list[Any]]:
    return {
        name: [each[n] for each in images] for n, name in enumerate(("boxes", "labels", "scores"))
    }


def _has_more_than_boxes(output: Any) -> bool:
    result = output[0] if isinstance(output, list | tuple) else output
    return any(name in result for name in ("masks", "pred_masks", "keypoints"))


def _tensors(result: Any) -> dict[str, Tensor]:
    if not isinstance(result, Mapping) or not all(name in result for name in _KEYS):
        raise TrackevalError(
            "A detector must take a list of images, and return a mapping for each with `boxes` "
            "(x1, y1, x2, y2 in pixels), `labels` and `scores`, as torchvision's do."
        )
    labels, boxes, scores = (torch.as_tensor(result[name]).reshape(-1) for name in _KEYS)
    if not len(boxes) == 4 * len(labels) == 4 * len(scores):
        raise TrackevalError("The detector's boxes, labels and scores differ in their number.")
    return {"labels": labels, "boxes": boxes.reshape(-1, 4), "scores": scores}
