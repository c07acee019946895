"""Calling a detector: transformers', torchvision's, or one that behaves as torchvision's do."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ...predict.doubts import UNSCORED_OUTPUTS, UNSCORED_SHAPES
from ...predict.errors import TrackevalError, UsageError
from ...predict.model import Model
from ...predict.predictor import Notes, Outputs, Predictions
from ...predict.recipe import Recipe
from ...predict.user import Answer, UserPredictor, entry, numbers
from ...predict.whole_images import WholeImage, WholeImagePredictor, WholeImages

NAME_CLASSES = "Set data.classes to the model's names from number 0 on, its background included."
_KEYS = ("labels", "boxes", "scores")
_SHAPES = {"masks": "masks", "pred_masks": "masks", "keypoints": "keypoints"}


class Detector(WholeImagePredictor):
    """Predicts every detection, the best first, with no score threshold.

    A box is x1, y1, x2 and y2, at the image's own size.
    """

    column: str | None = None
    """The name of what a subclass also predicts for each detection: its masks or keypoints."""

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
        outputs = self.outputs_of(batch)
        results = list(map(self._result, outputs, batch.images))
        notes = _unscored(
            [x[0] if isinstance(x, list | tuple) else x for x in outputs], self.column
        )
        return Outputs(as_columns(results) | {"images": batch.images}, outputs, notes)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        images = []
        for row, image in enumerate(columns["images"]):
            found, scale = self._detections({n: each[row] for n, each in columns.items()}, image)
            corners = found["boxes"].double() * _doubles(scale * 2)
            corners[:, 2:] = corners[:, 2:].maximum(corners[:, :2])
            names = _named(found["labels"], self.recipe)
            shapes = {self.column: found[self.column]} if self.column else {}
            images.append(best_first(corners, names, found["scores"].double(), **shapes))
        # A NaN drops its detection, but shows here.
        return as_columns(images) | {"peak": [x.abs().max() for x in columns.get("logits", [])]}

    def call(self, module: Any, inputs: dict[str, Any]) -> Any:
        if self._is_transformers:
            return super().call(module, inputs)
        return module(list(inputs["pixel_values"]))

    def _set_sizes(self, transform: Any) -> None:
        """Pass `size` and `max_size` on to a torchvision detector, which resizes images itself."""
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

    def _result(self, output: Any, image: WholeImage) -> dict[str, Tensor]:
        """Return what is copied to the host of one image's output."""
        if not self._is_transformers:
            result = output[0] if isinstance(output, list | tuple) and output else output
            return _tensors(result, self.column)
        if "pred_boxes" not in output:
            raise TrackevalError(
                f"{type(self.model.module).__name__} gives no boxes of its own, which is not "
                "supported. Call it in a function of yours, and name that in load.predictor."
            )
        return {"logits": output.logits.float(), "pred_boxes": output.pred_boxes.float()}

    def _detections(
        self, result: dict[str, Any], image: WholeImage
    ) -> tuple[dict[str, Any], list[float]]:
        """Return an image's detections, and what their boxes' x and y must be multiplied by."""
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
    """Reads the detections of the user's function, whose `labels` are names or numbers."""

    column: str | None = None

    def forward(self, batch: list[list[Any]]) -> Outputs:
        outputs = super().forward(batch)
        given = [{n for n, x in answer.items() if x is not None} for answer in outputs.raw]
        sizes = [(image.height, image.width) for piece in batch for image in piece]
        return Outputs(
            {**outputs.columns, "sizes": sizes}, outputs.raw, _unscored(given, self.column)
        )

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        return as_columns(list(map(self._read, columns["answers"], columns["sizes"])))

    def _shapes(self, given: Any, size: tuple[int, int]) -> Any:
        """Read the `column` of an image of this height and width."""
        raise NotImplementedError

    def _read(self, answer: Answer, size: tuple[int, int]) -> dict[str, Any]:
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
        shapes = {}
        if self.column:
            given = entry(answer, self.column)
            shapes[self.column] = self._shapes([] if given is None else given, size)
        return best_first(boxes, list(map(str, labels)), scores, **shapes)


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


def best_first(boxes: Tensor, labels: list[str], scores: Tensor, **shapes: Any) -> dict[str, Any]:
    """Sort an image's detections by score, and return them as the columns that are served."""
    order = scores.argsort(descending=True, stable=True).tolist()
    for name, each in shapes.items():
        if len(each) != len(order):
            raise TrackevalError(
                f"The model gave {len(each)} {name} for {len(order)} boxes. Give one for each."
            )
    columns = {"boxes": boxes, "labels": labels, "scores": scores, **shapes}
    return {
        name: each[order] if isinstance(each, Tensor) else [each[n] for n in order]
        for name, each in columns.items()
    }


def as_columns(images: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {name: [each[name] for each in images] for name in images[0]}


def _unscored(results: list[Any], column: str | None) -> Notes:
    others = [name for name, kind in _SHAPES.items() if kind != column]
    note = UNSCORED_SHAPES if column else UNSCORED_OUTPUTS
    return Notes(note for result in results if any(name in result for name in others))


def _tensors(result: Any, column: str | None = None) -> dict[str, Tensor]:
    if not isinstance(result, Mapping) or not all(name in result for name in _KEYS):
        raise TrackevalError(
            "A detector must take a list of images, and return a mapping for each with `boxes` "
            "(x1, y1, x2, y2 in pixels), `labels` and `scores`, as torchvision's do."
        )
    labels, boxes, scores = (torch.as_tensor(result[name]).reshape(-1) for name in _KEYS)
    if not len(boxes) == 4 * len(labels) == 4 * len(scores):
        raise TrackevalError("The detector's boxes, labels and scores differ in their number.")
    if column and column not in result:
        raise TrackevalError(f"The detector gives no `{column}`. Set task=object-detection.")
    shapes = {column: torch.as_tensor(result[column])} if column else {}
    return {"labels": labels, "boxes": boxes.reshape(-1, 4), "scores": scores, **shapes}
