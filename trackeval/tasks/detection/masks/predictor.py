"""Calling a model that gives a mask for each object: Mask R-CNN, Mask2Former and their like."""

import inspect
from collections.abc import Callable, Iterable
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from ....predict.errors import TrackevalError
from ....predict.model import Model
from ....predict.recipe import Recipe
from ....predict.whole_images import WholeImage
from ..predictor import Detector, UserDetector
from .run_lengths import RunLengths, as_run_lengths, encoded

_OF_QUERIES = ("class_queries_logits", "masks_queries_logits", "logits", "pred_masks")
_Size = tuple[int, ...]
_Instances = tuple[Tensor, dict[str, Tensor]]
"""The masks, which may overlap, and their `labels` and `scores`."""


class InstanceSegmenter(Detector):
    """A detector that also predicts `masks`, as COCO's run lengths at the image's own size."""

    column = "masks"

    def __init__(self, model: Model, recipe: Recipe) -> None:
        super().__init__(model, recipe)
        if self._is_transformers:
            self._instances = self._choose_reading()

    def _choose_reading(self) -> Callable[[dict[str, Tensor], _Size], _Instances]:
        """Choose how to get each object's mask. Most processors would paint all in one image."""
        module, processor = self.model.module, self.processor
        name, family = type(module).__name__, getattr(module, "config").model_type  # noqa: B009
        method = getattr(processor, "post_process_instance_segmentation", None)
        if method and name.endswith("Segmentation"):
            if (
                "return_binary_maps" in inspect.signature(method).parameters
                and family != "oneformer"
            ):
                return self._as_binary_maps
            if family.startswith("eomt") and not processor.do_split_image:
                return self._query_by_query
            if family == "detr":
                return self._of_detr
        raise TrackevalError(
            f"{self.model.name}: {name} and its processor give no mask for each object. Check "
            "`task`, or call it in a function of yours, and name that in load.predictor."
        )

    def _result(self, output: Any, image: WholeImage) -> dict[str, Tensor]:
        if self._is_transformers:
            return self._of_queries(output, image)
        result = super()._result(output, image)
        masks, own = result["masks"], image.inputs["pixel_values"].shape[-2:]
        masks = masks[:, 0] if masks.ndim == 4 and masks.shape[1] == 1 else masks
        if masks.shape[1:] == own != image.size and len(masks):  # We have resized the image.
            masks = interpolate(masks[None].float(), image.size, mode="bilinear")[0]
        if self.resizes_itself:  # torchvision's are probabilities, so less need be copied.
            masks = masks > 0.5
        return result | {"masks": masks}

    def _detections(
        self, result: dict[str, Any], image: WholeImage
    ) -> tuple[dict[str, Any], list[float]]:
        from hotcoco.mask import to_bbox

        result["masks"] = _each_encoded(result["masks"], encoded)
        if not self._is_transformers:
            return super()._detections(result, image)
        boxes = torch.from_numpy(to_bbox(result["masks"]))
        return result | {"boxes": boxes.view(-1, 2, 2).cumsum(1).view(-1, 4)}, [1, 1]

    def _of_queries(self, output: Any, image: WholeImage) -> dict[str, Tensor]:
        logits = {name: output[name].float() for name in _OF_QUERIES if name in output}
        (height, width), frame = image.size, image.frame
        padded = round(height / frame.height), round(width / frame.width)
        if self._instances == self._query_by_query:  # EoMT's processor removes its padding.
            masks, found = self._instances(logits, image.size)
        else:
            masks, found = self._instances(logits, padded)
            top, left = int(frame.top * padded[0]), int(frame.left * padded[1])
            masks = masks[:, top : top + height, left : left + width]
        return {
            "masks": masks,
            **found,
            "logits": torch.stack([each.abs().max() for each in logits.values()]),
        }

    def _as_binary_maps(self, logits: dict[str, Tensor], size: _Size) -> _Instances:
        found = self._post_process(logits, size, return_binary_maps=True)
        listed = found["segments_info"]
        return found["segmentation"].bool() if listed else _no_masks(size), _columns(listed)

    def _query_by_query(self, logits: dict[str, Tensor], size: _Size) -> _Instances:
        masks, listed = [], []
        for n in range(logits["class_queries_logits"].shape[1]):
            found = self._post_process({k: x[:, n : n + 1] for k, x in logits.items()}, size)
            masks += [found["segmentation"] == each["id"] for each in found["segments_info"]]
            listed += found["segments_info"]
        return torch.stack(masks) if masks else _no_masks(size), _columns(listed)

    def _of_detr(self, logits: dict[str, Tensor], size: _Size) -> _Instances:
        """Read DETR's output as its authors do: each query's mask, class and score."""
        scores, labels = logits["logits"][0].softmax(-1)[:, :-1].max(-1)
        masks = interpolate(logits["pred_masks"], size, mode="bilinear")[0] > 0
        return masks, {"labels": labels, "scores": scores}

    def _post_process(self, logits: dict[str, Tensor], size: _Size, **more: Any) -> Any:
        method = self.processor.post_process_instance_segmentation
        return method(SimpleNamespace(**logits), threshold=-1.0, target_sizes=[size], **more)[0]


class UserInstanceSegmenter(UserDetector):
    """Reads the `masks` of the user's function: arrays, run lengths or COCO's polygons."""

    column = "masks"

    def _shapes(self, given: Any, size: tuple[int, int]) -> list[RunLengths]:
        def read(mask: Any) -> RunLengths:
            """Encode one mask. Its size is checked when it is scored, where its file is known."""
            if hasattr(mask, "__array_interface__"):
                return encoded(mask)
            own = tuple(mask.get("size", size)) if isinstance(mask, dict) else size
            return as_run_lengths(mask, own)

        return _each_encoded(given, read)


def _columns(segments: list[dict[str, Any]]) -> dict[str, Tensor]:
    return {
        "labels": torch.tensor([each["label_id"] for each in segments]),
        "scores": torch.tensor([each["score"] for each in segments], dtype=torch.float64),
    }


def _no_masks(size: _Size) -> Tensor:
    return torch.zeros((0, *size), dtype=torch.bool)


def _each_encoded(masks: Iterable[Any], read: Callable[[Any], RunLengths]) -> list[RunLengths]:
    try:
        return [read(_as_array(each) if isinstance(each, Tensor) else each) for each in masks]
    except (ValueError, TypeError) as error:
        raise TrackevalError(
            f"A detection {error}. Have the model give each mask at the image's own size, as "
            "booleans or probabilities."
        ) from None


def _as_array(mask: Tensor) -> Any:
    return (mask.float() if mask.is_floating_point() else mask).numpy(force=True)
