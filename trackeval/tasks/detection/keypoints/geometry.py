"""Objects that are compared by their keypoints, with COCO's object keypoint similarity (OKS)."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trackeval.errors import TrackevalError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.stats.metric import Floats
from trackeval.tasks.detection.boxes import Annotations, Box, Detections, Truth
from trackeval.tasks.detection.coco import reading
from trackeval.tasks.detection.geometry import Geometry, ImageSize, Numbers

_PAIRS = ("eye", "ear", "shoulder", "elbow", "wrist", "hip", "knee", "ankle")
_COCO_NAMES = ["nose", *(f"{side}{part}" for part in _PAIRS for side in ("left", "right"))]
_COCO_SIGMAS = [0.026, *np.repeat([0.025, 0.035, 0.079, 0.072, 0.062, 0.107, 0.087, 0.089], 2)]
_FILLED = 0.53
"""The share of its box that stands for an object's area, as in Ultralytics and xtcocotools."""
_STATE_SIGMAS = "Set data.sigmas to a list with one for each keypoint."


class Pose(NamedTuple):
    """A true object's keypoints."""

    points: list[list[float]]
    """The x, the y and the visibility of each, which is 0 if it is not labelled."""
    is_counted: bool


class KeypointGeometry(Geometry):
    """Compares poses. A true one is a `Pose`, and a detected one an array of x and y."""

    kind = "keypoints"
    fields, column = ("keypoints", "num_keypoints"), "keypoints"
    file_prefix = "person_keypoints_"
    most = 20

    def __init__(self, sigmas: Sequence[float] | None) -> None:
        super().__init__()
        self._stated, self._estimated = sigmas, 0
        self.protocol["sigmas"] = list(map(float, sigmas or _COCO_SIGMAS))

    @property
    def count(self) -> int:
        return len(self.protocol["sigmas"])

    def prepare(self, found: Annotations, ignore: Sequence[str]) -> None:
        boxes = [box for image in found.images for box in image.boxes if box.name not in ignore]
        categories = [found.categories.get(name, {}) for name in sorted({x.name for x in boxes})]
        with reading(found.source, "a description of the keypoints"):
            counts = Counter(len((box.shape or {}).get("keypoints") or ()) // 3 for box in boxes)
            count = next((each for each, _ in counts.most_common() if each), 0)
            if not count:
                raise TrackevalError(
                    f"{found.source}: has no keypoints. They are read from COCO's JSON, such as "
                    "person_keypoints_val2017.json, and from YOLO's text files."
                )
            found.settings.append(self._choose_sigmas(found, categories, count))
        self.manifest["skeleton"] = _links(categories[0].get("skeleton"), count)
        super().prepare(found, ignore)
        if self._estimated:
            found.notes.append(f"{self._estimated} without an area have {_FILLED} of their box's")

    def _choose_sigmas(
        self, found: Annotations, categories: list[dict[str, Any]], count: int
    ) -> ResolvedSetting:
        own = {tuple(np.ravel(each.get("sigmas") or ()).tolist()) for each in categories} - {()}
        named = [each["keypoints"] for each in categories if each.get("keypoints")]
        is_coco = count == len(_COCO_NAMES) and all(map(_are_cocos, named))
        if self._stated:
            sigmas, source = list(self._stated), "data.sigmas"
        elif len(own) == 1:
            sigmas, source = list(map(float, own.pop())), found.source.name
        elif is_coco and not own:
            sigmas, source = list(map(float, _COCO_SIGMAS)), "COCO's person keypoints"
        else:
            raise TrackevalError(
                f"{found.source}: its {count} keypoints are not COCO's 17 of a person, in their "
                f"order, so it is not known how near each must be. {_STATE_SIGMAS}"
            )
        if len(sigmas) != count or not all(0 < each < np.inf for each in sigmas):
            raise TrackevalError(
                f"{found.source}: has {count} keypoints, which need as many sigmas above 0, but "
                f"{source} has {len(sigmas)}: {listing(map(str, sigmas), 3)}. {_STATE_SIGMAS}"
            )
        if count == len(_COCO_NAMES) and np.allclose(sigmas, np.multiply(_COCO_SIGMAS, 10)):
            raise TrackevalError(
                f"The sigmas in {source} are ten times COCO's, as pycocotools' source lists them "
                "before it divides them. Nearly any pose would match. Divide them by 10."
            )
        self.protocol["sigmas"] = sigmas
        guessed = not (self._stated or own or named)
        return ResolvedSetting("sigmas", listing(map(str, sigmas), 5), source, guessed)

    def true(self, box: Box, size: ImageSize) -> Box:
        given, stated = box.shape.get("keypoints"), box.shape.get("num_keypoints")
        if (box.is_crowd or stated == 0) and not np.size(() if given is None else given):
            given = np.zeros((self.count, 3))
        points = self._points(given, (3,))
        is_counted = bool((points[:, 2] > 0).any()) and stated != 0 and not box.is_crowd
        if box.area is None or (is_counted and not box.area):  # OKS is relative to it.
            box = box._replace(area=_FILLED * box.box[2] * box.box[3])
            self._estimated += 1
        return box._replace(shape=Pose(points.tolist(), is_counted))

    def found(self, detections: Detections, size: ImageSize) -> Detections:
        each = [self._points(given, (2, 3))[:, :2] for given in detections.shapes]
        points = np.reshape(each, (-1, self.count, 2))
        boxes = np.column_stack([points.min(1), np.ptp(points, axis=1)])
        return detections._replace(boxes=boxes, shapes=points)

    def _points(self, given: Any, widths: Sequence[int]) -> Floats:
        values = np.asarray(() if given is None else given, np.float64)
        is_nested = values.ndim == 2 and len(values) == self.count
        if not (values.size / self.count in widths and (values.ndim == 1 or is_nested)):
            raise ValueError(
                f"has {values.size} numbers as its keypoints, but the {self.count} keypoints of "
                "data.sigmas or of the annotations each need an x, a y and a third"
            )
        if not np.isfinite(values).all():
            raise ValueError("has a keypoint that is no finite number")
        return values.reshape(self.count, -1)

    def counted(self, truth: Truth) -> NDArray[np.bool_]:
        return np.array([each.is_counted for each in truth.shapes], bool)

    def overlaps(self, truth: Truth, found: Detections) -> Floats:
        """Return the OKS of each detection with each true object.

        For an object with no labelled point, distances are from a box of three times its own.
        """
        true, points = self._true_points(truth), found.shapes[:, None]
        is_labelled = true[..., 2] > 0
        has_any = is_labelled.sum(1, keepdims=True) > 0
        starts, sides = truth.boxes[:, None, :2], truth.boxes[:, None, 2:]
        beyond = np.maximum(starts - sides - points, 0) + np.maximum(points - starts - 2 * sides, 0)
        squares = np.square(np.where(has_any[..., None], points - true[..., :2], beyond)).sum(3)
        spreads = 8 * np.square(self.protocol["sigmas"]) * (truth.areas[:, None] + np.spacing(1))
        weights = is_labelled | ~has_any
        return np.asarray((np.exp(-squares / spreads) * weights).sum(2) / weights.sum(1))

    def evaluation(self, truth: Truth, owners: Numbers, found: Detections, images: Numbers) -> Any:
        import hotcoco

        known = self._known(truth, owners)
        poses = zip(self._true_points(truth), self.counted(truth), strict=True)
        changes = [
            {"id": n, "keypoints": points.ravel().tolist(), "num_keypoints": int(is_counted)}
            for n, (points, is_counted) in enumerate(poses, 1)
        ]
        known.update_anns(changes)
        points = np.insert(found.shapes, 2, 1, axis=2).reshape(len(images), -1)
        columns = (each.tolist() for each in (images + 1, found.classes + 1, points, found.scores))
        keys = ("image_id", "category_id", "keypoints", "score")
        results = [dict(zip(keys, row, strict=True)) for row in zip(*columns, strict=True)]
        evaluation = hotcoco.COCOeval(known, known.load_res(results), "keypoints")
        evaluation.params.kpt_oks_sigmas = self.protocol["sigmas"]
        return evaluation

    def stored(self, truth: Truth, found: Detections, firsts: Numbers) -> dict[str, Any]:
        true, points = (x.astype(np.float32) for x in (self._true_points(truth), found.shapes))
        return {"true_keypoints": true, "keypoints": points}

    def _true_points(self, truth: Truth) -> Floats:
        return np.reshape([each.points for each in truth.shapes], (-1, self.count, 3))


def _are_cocos(names: Sequence[str]) -> bool:
    """Whether these are COCO's keypoints, spelled as `left_eye`, `Left Eye` or `L_Eye`."""
    plain = [re.sub(r"[\W_]", "", name.lower()) for name in names]
    short = [re.sub("(?<=^l)eft|(?<=^r)ight", "", name) for name in _COCO_NAMES]
    return plain in (_COCO_NAMES, short)


def _links(skeleton: Any, count: int) -> list[list[int]]:
    """Read a skeleton's links, counted from 0. They are only drawn, so a bad one is left out."""
    pairs = [x for x in skeleton if isinstance(x, list)] if isinstance(skeleton, list) else []
    first = int(not any(0 in pair for pair in pairs))
    places = range(first, count + first)
    return [
        [int(n) - first for n in x] for x in pairs if len(x) == 2 and all(n in places for n in x)
    ]
