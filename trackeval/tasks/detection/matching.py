"""From true boxes and detections to records. hotcoco matches them, by COCO's rules.

A detection keeps two bits for each range of areas and each IoU threshold: whether it matched, and
whether it is ignored. All that follows is counting, so no weighting needs a second matching.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trackeval.stats.metric import Floats
from trackeval.tasks.detection.boxes import Detections, Truth
from trackeval.tasks.detection.geometry import Geometry

AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
THRESHOLDS = 10  # From 0.5 to 0.95.
KINDS = ("correct", "ignored", "duplicate", "wrong class", "poorly placed", "background")
_ONE_AREA = (1 << THRESHOLDS) - 1
_BITS = 1 << np.arange(THRESHOLDS)
_NEAR, _MATCHING = 0.1, 0.5


def detection_columns(
    truths: Sequence[Truth], found: Sequence[Detections], geometry: Geometry
) -> dict[str, Any]:
    ranked = [_best_first(each, geometry.most) for each in found]
    overlaps = [_overlaps(*pair, geometry) for pair in zip(truths, ranked, strict=True)]
    detections, truth = Detections._make(_joined(ranked)), Truth._make(_joined(truths))
    counts = [[len(each.classes) for each in side] for side in (ranked, truths)]
    images, true_images = (np.repeat(np.arange(len(truths)), each) for each in counts)
    own, other = np.concatenate(overlaps, axis=1)
    # Most detections touch no box of their class, and reading their results would take longest.
    touching = np.flatnonzero(own >= _MATCHING - 1e-9)
    matched, ignored = _match(truth, true_images, detections, images, touching, geometry)
    conditions = [
        ignored & 1 > 0,
        matched & 1 > 0,
        own >= _MATCHING,
        other >= _MATCHING,
        own > _NEAR,
    ]
    kinds = np.select(conditions, [1, 0, 2, 3, 4], 5).astype(np.int8)
    ends = np.cumsum(counts[0])[:-1]
    of_images = (np.split(each, ends) for each in (detections.scores, matched, ignored))
    wanted = [np.count_nonzero(geometry.counted(each)) for each in truths]
    shapes = geometry.stored(truth, detections, np.unique(images, return_index=True)[1])
    return {
        "image_ap": np.array(list(map(_image_ap, wanted, *of_images))),
        "classes": _ragged(detections.classes.astype(np.int32), counts[0]),
        "scores": _ragged(detections.scores, counts[0]),
        "boxes": _ragged(detections.boxes.astype(np.float32), counts[0]),
        "matched": _ragged(matched, counts[0]),
        "ignored": _ragged(ignored, counts[0]),
        "kinds": _ragged(kinds, counts[0]),
        "true_classes": _ragged(truth.classes.astype(np.int32), counts[1]),
        "true_boxes": _ragged(truth.boxes.astype(np.float32), counts[1]),
        "true_areas": _ragged(np.where(geometry.counted(truth), truth.areas, -1), counts[1]),
        **{name: _ragged(x, counts[name.startswith("true_")]) for name, x in shapes.items()},
    }


def _joined(images: Sequence[tuple[Any, ...]]) -> list[Any]:
    return [None if x[0] is None else np.concatenate(x) for x in zip(*images, strict=True)]


def _ragged(values: NDArray[Any], counts: list[int]) -> pa.Array:
    """Make a column with a list for each image. A box takes four places, and objects are texts."""
    offsets = np.cumsum([0, *counts], dtype=np.int32) * math.prod(values.shape[1:])
    flat = pa.array(values, pa.string()) if values.dtype == object else values.reshape(-1)
    return pa.ListArray.from_arrays(offsets, flat)


def _best_first(found: Detections, most: int) -> Detections:
    """Sort detections by score, ties in their order, and keep the `most` best of each class."""
    order = np.argsort(-found.scores, kind="stable")
    if len(order) > most:
        order = order[ranks_within(found.classes[order]) < most]
    return found.take(order)


def ranks_within(keys: NDArray[Any]) -> NDArray[np.intp]:
    """For each entry, how many earlier ones have its key."""
    order = np.argsort(keys, kind="stable")
    ranks, ordered = np.empty(len(keys), np.intp), keys[order]
    ranks[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    return ranks


def _overlaps(truth: Truth, found: Detections, geometry: Geometry) -> Floats:
    """Each detection's largest IoU with a box of its own class, and with one of another."""
    if not (len(truth.classes) and len(found.classes)):
        return np.zeros((2, len(found.classes)))
    ious = geometry.overlaps(truth, found)
    same = found.classes[:, None] == truth.classes
    return np.stack([(ious * same).max(1), (ious * (~same & geometry.counted(truth))).max(1)])


def _match(
    truth: Truth,
    true_images: Any,
    found: Detections,
    images: Any,
    rows: NDArray[np.intp],
    geometry: Geometry,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Match detections to true objects, and return each one's bits for matched and ignored.

    Only the `rows` can match. Any other is ignored outside its own range of areas.
    """
    areas = geometry.areas(found)
    matched, ignored, outside = np.zeros((3, len(areas)), np.int64)
    for place, (low, high) in enumerate(AREAS.values()):
        outside[(areas < low) | (areas > high)] |= _ONE_AREA << THRESHOLDS * place
    if not len(rows):
        return matched, outside
    evaluation = geometry.evaluation(truth, true_images, found.take(rows), images[rows])
    evaluation.params.area_rng = [list(each) for each in AREAS.values()]
    evaluation.params.area_rng_lbl = list(AREAS)
    evaluation.evaluate()
    shifts = {limits: THRESHOLDS * place for place, limits in enumerate(AREAS.values())}
    for cell in evaluation.eval_imgs:
        if cell and cell["dtIds"]:
            own, bits = rows[np.array(cell["dtIds"]) - 1], _BITS << shifts[tuple(cell["aRng"])]
            matched[own] |= bits @ cell["dtMatched"]
            ignored[own] |= bits @ cell["dtIgnore"]
    return matched, ignored & matched | outside & ~matched


def _image_ap(boxes: int, scores: Floats, matched: Any, ignored: Any) -> float:
    """Return an image's AP over all its classes or, if it has no box, 1 less its top score."""
    counted = ignored & _BITS[:, None] == 0
    if not boxes:
        return float(np.clip(1 - scores[counted[0]].max(initial=0), 0, 1))
    hits = (matched & _BITS[:, None] > 0) & counted
    precisions = hits.cumsum(1) / np.maximum(counted.cumsum(1), 1)
    return float((precisions * hits).sum() / boxes / THRESHOLDS)
