"""Calling a pose model: one that finds the objects itself, or one that is given their boxes."""

from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ....predict.errors import TrackevalError, UnreadableSampleError
from ....predict.predictor import Notes, Outputs, Predictions, Request
from ....predict.user import numbers
from ....predict.whole_images import WholeImage, WholeImagePredictor
from ..predictor import Detector, UserDetector, as_columns, best_first

_SEEN = 0.2
"""An object's score is the mean of its keypoints' scores above this, as in MMPose."""
_CROPS_AT_ONCE = 32


class KeypointDetector(Detector):
    """A detector that also predicts `keypoints`: an x and a y in pixels, and a score, for each."""

    column = "keypoints"

    def _detections(
        self, result: dict[str, Any], image: WholeImage
    ) -> tuple[dict[str, Any], list[float]]:
        found, scale = super()._detections(result, image)
        points = _with_scores(found["keypoints"].double())
        return found | {"keypoints": points * points.new_tensor([*scale, 1])}, scale


class UserKeypointDetector(UserDetector):
    column = "keypoints"

    def _shapes(self, given: Any, size: tuple[int, int]) -> Tensor:
        return _with_scores(numbers(given, "keypoints", *_shape_of(given)))


class Crops(NamedTuple):
    """An image's objects, each cut out as the model takes it."""

    pixels: Tensor
    corners: Tensor
    labels: list[str]

    @property
    def boxes(self) -> list[list[float]]:
        """The objects' boxes, as x, y, width and height."""
        return [[x, y, right - x, bottom - y] for x, y, right, bottom in self.corners.tolist()]


class TopDownEstimator(WholeImagePredictor):
    """Predicts the poses of given objects, as ViTPose does.

    An input is an image with its objects' corners and their classes.
    """

    has_fast_path = True  # Its crops have one size.

    def input_of(self, request: Request) -> Any:
        return super().input_of(request), request.get("boxes"), request.get("labels")

    def preprocess(self, given: Any) -> Any:
        """Cut the objects out. By default the whole image is one, of the first class."""
        image, boxes, labels = given if isinstance(given, tuple) else (given, None, None)
        pixels = self.inputs.preprocess(image)
        if pixels.is_floating_point():
            raise TrackevalError("This model takes photos. Remove the data set's transform.")
        height, width = pixels.shape[-2:]
        corners = _corners([[0, 0, width, height]] if boxes is None else boxes)
        labels = (self.recipe.classes or [])[:1] * len(corners) if labels is None else list(labels)
        if len(labels) != len(corners):
            raise UnreadableSampleError(f"it has {len(labels)} labels for {len(corners)} boxes")
        crops = Crops(torch.zeros(0), corners, list(map(str, labels)))
        if not labels:
            return crops
        photo = Image.fromarray(pixels.cpu().permute(1, 2, 0).squeeze(2).numpy())
        made = self.processor([photo], boxes=[crops.boxes], return_tensors="pt")
        return crops._replace(pixels=made["pixel_values"])

    def collate(self, prepared: Sequence[Any], notes: Notes) -> Any:
        """Batch the crops of all images together, since they have one size."""
        crops = [crop for image in prepared for crop in image.pixels]
        starts = range(0, len(crops), _CROPS_AT_ONCE)
        return prepared, [self.runtime.stack(crops[n : n + _CROPS_AT_ONCE]) for n in starts]

    def forward(self, batch: Any) -> Outputs:
        images, pieces = batch
        outputs = list(map(self._call, pieces))
        heatmaps = torch.cat([each.heatmaps.float() for each in outputs] or [torch.zeros(0)])
        of_images = torch.split(heatmaps, [len(image.labels) for image in images])
        return Outputs({"heatmaps": list(of_images), "images": images}, outputs)

    def postprocess(self, columns: Mapping[str, Any]) -> Predictions:
        images = list(map(self._poses, columns["heatmaps"], columns["images"]))
        return as_columns(images) | {"heatmaps": columns["heatmaps"]}  # A NaN shows in these.

    def _call(self, pixels: Tensor) -> Any:
        expert = self.recipe.preprocess.get("expert")
        index = pixels.new_full((len(pixels),), expert or 0, dtype=torch.long)
        more = {} if expert is None else {"dataset_index": index}
        return self.runtime.call(self.model.module, pixel_values=pixels, **more)

    def _poses(self, heatmaps: Tensor, image: Crops) -> dict[str, Any]:
        points = torch.zeros((0, 0, 3), dtype=torch.float64)
        if image.labels:
            output = SimpleNamespace(heatmaps=heatmaps.nan_to_num(0, 0, 0))
            (poses,) = self.processor.post_process_pose_estimation(output, boxes=[image.boxes])
            each = [torch.column_stack([x["keypoints"], x["scores"].reshape(-1)]) for x in poses]
            points = torch.stack(each).double()
        is_seen = points[..., 2] > _SEEN
        scores = (points[..., 2] * is_seen).sum(1) / is_seen.sum(1).clamp(min=1)
        return best_first(image.corners, image.labels, scores, keypoints=points)


def _corners(boxes: Any) -> Tensor:
    try:
        corners = torch.tensor([list(map(float, each)) for each in boxes], dtype=torch.float64)
        corners = corners.view(len(boxes), 4)
        if corners.isfinite().all() and (corners[:, 2:] >= corners[:, :2]).all():
            return corners
    except (TypeError, ValueError, RuntimeError):
        pass
    raise UnreadableSampleError("its boxes are not each x1, y1, x2 and y2, in pixels")


def _shape_of(given: Any) -> tuple[int, ...]:
    """Return the shape to read keypoints in. A flat row has COCO's three numbers for each."""
    try:
        shape = tuple(np.shape(given))
    except (ValueError, TypeError, RuntimeError):
        return (-1, -1, 3)
    return (shape[0], shape[1] // 3, 3) if len(shape) == 2 else shape


def _with_scores(points: Tensor) -> Tensor:
    if points.ndim and not len(points):
        return points.new_zeros((0, 0, 3))
    if points.ndim != 3 or points.shape[2] not in (2, 3):
        raise TrackevalError(
            f"The model gave `keypoints` of the shape {list(points.shape)}. Give [objects, "
            "keypoints, 3], with an x and a y in pixels and a score."
        )
    return torch.cat([points, torch.ones_like(points[..., :1])], 2)[..., :3]
