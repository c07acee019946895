"""What is compared of an object. Here it is the box; `masks/` and `keypoints/` have the others."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackeval.errors import TrackevalError
from trackeval.stats.metric import Floats
from trackeval.tasks.detection.boxes import Annotations, Box, Detections, Truth

MOST_PER_CLASS = 100  # In one image.
SHOWN_SCORE = 0.5
NEAR = 0.05  # Of an object's size, or of a score.
ImageSize = tuple[int, int]
"""An image's height and width."""
Numbers = NDArray[np.intp]


class Geometry:
    """How objects are compared: by their boxes, unless a subclass says otherwise.

    Its methods raise a ValueError for whatever is not valid.
    """

    kind = "object-detection"
    fields: Sequence[str] = ()
    """What it reads of a COCO annotation besides the box. A result has the first."""
    column: str | None = None
    """The name of the shapes in a model's answer, and in torchvision's targets."""
    file_prefix = ""
    """How its file of annotations begins in COCO's own folder, if not as that of the instances."""
    most = MOST_PER_CLASS
    batch_size: Mapping[str, int] | None = None
    """The most images of a batch on each type of device, if fewer than for boxes."""

    def __init__(self) -> None:
        self.protocol: dict[str, Any] = {}
        self.manifest: dict[str, Any] = {}

    def prepare(self, found: Annotations, ignore: Sequence[str]) -> None:
        """Turn each annotation's fields into its shape."""
        for image in found.images if self.fields else ():
            size = image.height, image.width
            boxes = [box._replace(shape=box.shape or {}) for box in image.boxes]
            try:
                image.boxes = [box if box.name in ignore else self.true(box, size) for box in boxes]
            except (ValueError, TypeError, OverflowError) as error:
                raise TrackevalError(
                    f"{image.origin}: an annotation of {image.file} {error}. Correct it, or leave "
                    "its class out with data.ignore."
                ) from None

    def true(self, box: Box, size: ImageSize) -> Box:
        """Complete an annotation whose `shape` is still a mapping of its `fields`."""
        return box

    def found(self, detections: Detections, size: ImageSize) -> Detections:
        """Check an image's detections, whose `shapes` are as a model or a file gave them."""
        return detections

    def counted(self, truth: Truth) -> NDArray[np.bool_]:
        """Which objects are to be found. A detection on any other is ignored."""
        return ~truth.crowds

    def areas(self, found: Detections) -> Floats:
        return found.boxes[:, 2] * found.boxes[:, 3]

    def overlaps(self, truth: Truth, found: Detections) -> Floats:
        """Return each detection's overlap with each true object. Neither side is empty."""
        from hotcoco.primitives import bbox_iou

        return bbox_iou(found.boxes, truth.boxes, truth.crowds)

    def evaluation(self, truth: Truth, owners: Numbers, found: Detections, images: Numbers) -> Any:
        """Set hotcoco up. Ids count from 1, since the id 0 stands for "no match"."""
        import hotcoco

        known = self._known(truth, owners)
        results = np.column_stack([images + 1, found.boxes, found.scores, found.classes + 1])
        return hotcoco.COCOeval(known, known.load_res(results), "bbox")

    def stored(self, truth: Truth, found: Detections, firsts: Numbers) -> dict[str, Any]:
        """Return what the records keep of the shapes. The true ones' name starts with `true_`.

        `firsts` are the rows of each image's best detection.
        """
        return {}

    def _known(self, truth: Truth, owners: Numbers, **more: Any) -> Any:
        import hotcoco

        return hotcoco.COCO.from_arrays(
            [{"id": int(n) + 1, "width": 1, "height": 1} for n in np.unique(owners)],
            [{"id": int(n) + 1, "name": str(n)} for n in np.unique(truth.classes)],
            owners + 1,
            truth.classes + 1,
            truth.boxes,
            ids=np.arange(len(truth.classes)) + 1,
            area=truth.areas,
            iscrowd=truth.crowds,
            **more,
        )
