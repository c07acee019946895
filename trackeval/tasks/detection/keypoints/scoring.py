"""COCO's ten metrics of keypoints, and poses to draw and to compare."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from trackeval.stats.metric import Floats, Metric
from trackeval.summary.views import Shape
from trackeval.tasks.detection.geometry import NEAR
from trackeval.tasks.detection.keypoints.geometry import KeypointGeometry
from trackeval.tasks.detection.scoring import METRICS, DetectionScoring, coco_metric
from trackeval.tasks.reproduction import Row

_MOST = KeypointGeometry.most
_METRICS = (
    *(metric for metric in METRICS if "map" in metric.name and metric.name != "map_small"),
    coco_metric(f"mar_{_MOST}", most=_MOST),
    coco_metric(f"mar_{_MOST}_50", thresholds=[0], most=_MOST),
    coco_metric(f"mar_{_MOST}_75", thresholds=[5], most=_MOST),
    *(coco_metric(f"mar_{size}", size, most=_MOST) for size in ("medium", "large")),
)
_ALIKE = 0.9


def alike_poses(own: Floats, others: Floats) -> NDArray[np.bool_]:
    """Compare each of some poses with each of others: nearly all keypoints must be near."""
    reach = NEAR * np.ptp(own, axis=1).max(1) + 0.5
    distances = np.linalg.norm(own[:, None] - others, axis=3)
    return np.asarray((distances <= reach[:, None, None]).mean(2) >= _ALIKE)


class KeypointScoring(DetectionScoring):
    compared = ("keypoints",)
    overlap = "OKS"

    def metrics(self) -> Sequence[Metric]:
        return _METRICS

    def alike(self, own: Row, rows: NDArray[Any], other: Row) -> NDArray[np.bool_]:
        return alike_poses(
            self._poses(own["keypoints"], 2)[rows], self._poses(other["keypoints"], 2)
        )

    def true_shape(self, row: dict[str, Any], n: int, is_found: bool) -> Shape:
        pose = self._poses(row["true_keypoints"], 3)[n].tolist()
        points = [(x, y) if visibility > 0 else None for x, y, visibility in pose]
        return replace(super().true_shape(row, n, is_found), points=points, links=self._links)

    def found_shape(self, row: dict[str, Any], n: int) -> Shape:
        points = self._poses(row["keypoints"], 2)[n].tolist()
        return replace(super().found_shape(row, n), points=points, links=self._links)

    @property
    def _links(self) -> Any:
        return self.manifest.extra("skeleton") or ()

    def _poses(self, values: Any, width: int) -> Floats:
        return np.reshape(values, (-1, len(self.manifest.protocol["sigmas"]), width))
