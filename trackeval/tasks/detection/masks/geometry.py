"""Objects that are compared by the IoU of their masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from trackeval.errors import listing
from trackeval.stats.metric import Floats
from trackeval.tasks.detection.boxes import Annotations, Box, Detections, Truth, objects
from trackeval.tasks.detection.geometry import NEAR, SHOWN_SCORE, Geometry, ImageSize, Numbers
from trackeval.tasks.detection.masks.run_lengths import as_run_lengths


class MaskGeometry(Geometry):
    """Compares masks, as run lengths. A detection's box and area are those of its mask."""

    kind = "instance-segmentation"
    fields, column = ("segmentation",), "masks"
    batch_size = {"cpu": 2, "cuda": 8, "mps": 2}  # A photo's hundred masks take over 100 MB.

    def prepare(self, found: Annotations, ignore: Sequence[str]) -> None:
        from hotcoco.mask import area

        super().prepare(found, ignore)
        empty = [
            image.file
            for image in found.images
            if not all(box.name in ignore or area(box.shape) for box in image.boxes)
        ]
        if empty:
            found.warnings.append(
                f"{len(empty)} image(s) have a true mask that covers no pixel, and so cannot be "
                f"found: {listing(empty, 3)}. Check that the polygons are in pixels."
            )

    def true(self, box: Box, size: ImageSize) -> Box:
        from hotcoco.mask import area

        mask = as_run_lengths(box.shape.get("segmentation"), size)
        return box._replace(shape=mask, area=area(mask) if box.area is None else box.area)

    def found(self, detections: Detections, size: ImageSize) -> Detections:
        from hotcoco.mask import to_bbox

        masks = [as_run_lengths(each, size) for each in detections.shapes]
        return detections._replace(boxes=to_bbox(masks), shapes=objects(masks))

    def areas(self, found: Detections) -> Floats:
        from hotcoco.mask import area

        return np.asarray(area(found.shapes.tolist()), np.float64)

    def overlaps(self, truth: Truth, found: Detections) -> Floats:
        from hotcoco.primitives import mask_iou

        return mask_iou(found.shapes.tolist(), truth.shapes.tolist(), truth.crowds)

    def evaluation(self, truth: Truth, owners: Numbers, found: Detections, images: Numbers) -> Any:
        import hotcoco

        known = self._known(truth, owners, segmentation=truth.shapes.tolist())
        results = np.column_stack([images + 1, found.boxes, found.scores, found.classes + 1])
        loaded = known.load_res(results, segmentation=found.shapes.tolist())
        return hotcoco.COCOeval(known, loaded, "segm")

    def stored(self, truth: Truth, found: Detections, firsts: Numbers) -> dict[str, Any]:
        """Keep only the masks that may be drawn or compared. The rest would be most of a run."""
        is_kept = found.scores >= SHOWN_SCORE - NEAR
        is_kept[firsts] = True
        true_masks, masks = (objects([x["counts"] for x in side.shapes]) for side in (truth, found))
        return {"true_masks": true_masks, "masks": np.where(is_kept, masks, "")}
