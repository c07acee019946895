"""From true boxes and detections to records. hotcoco matches them, by COCO's rules.

A detection keeps two bits for each range of areas and each IoU threshold: whether it matched, and
whether it is ignored. All that follows is counting, so no weighting needs a second matching.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from trackeval.stats.metric import Floats
from trackeval.tasks.detection.boxes import Detections, Truth

AREAS = {"all": (0, 1e10), "small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, 1e10)}
THRESHOLDS = 10  # From 0.5 to 0.95.
MOST_PER_CLASS = 100  # In one image.
KINDS = ("correct", "ignored", "duplicate", "wrong class", "poorly placed", "background")
_ONE_AREA = (1 << THRESHOLDS) - 1
_BITS = 1 << np.arange(THRESHOLDS)
_NEAR, _MATCHING = 0.1, 0.5


def detection_columns(truths: Sequence[Truth], found: Sequence[Detections]) -> dict[str, Any]:
    ranked = [_best_first(each) for each in found]
    overlaps = list(map(_overlaps, truths, ranked))
    detections = Detections._make(map(np.concatenate, zip(*ranked, strict=True)))
    truth = Truth._make(map(np.concatenate, zip(*truths, strict=True)))
    counts = [[len(each.classes) for each in side] for side in (ranked, truths)]
    images, true_images = (np.repeat(np.arange(len(truths)), each) for each in counts)
    own, other = np.concatenate(overlaps, axis=1)
    # Most detections touch no box of their class, and reading their results would take longest.
    touching = np.flatnonzero(own >= _MATCHING - 1e-9)
    matched, ignored = _match(truth, true_images, detections, images, touching)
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
    return {
        "image_ap": np.array(list(map(_image_ap, truths, *of_images))),
        "classes": _ragged(detections.classes.astype(np.int32), counts[0]),
        "scores": _ragged(detections.scores, counts[0]),
        "boxes": _ragged(detections.boxes.astype(np.float32), counts[0]),
        "matched": _ragged(matched, counts[0]),
        "ignored": _ragged(ignored, counts[0]),
        "kinds": _ragged(kinds, counts[0]),
        "true_classes": _ragged(truth.classes.astype(np.int32), counts[1]),
        "true_boxes": _ragged(truth.boxes.astype(np.float32), counts[1]),
        "true_areas": _ragged(np.where(truth.crowds, -1, truth.areas), counts[1]),
    }


def _ragged(values: NDArray[Any], counts: list[int]) -> pa.Array:
    """A box takes four places."""
    offsets = np.cumsum([0, *counts], dtype=np.int32) * (4 if values.ndim > 1 else 1)
    return pa.ListArray.from_arrays(offsets, values.reshape(-1))


def _best_first(found: Detections) -> Detections:
    """Of equal scores, the earlier stays first."""
    order = np.argsort(-found.scores, kind="stable")
    if len(order) > MOST_PER_CLASS:
        order = order[ranks_within(found.classes[order]) < MOST_PER_CLASS]
    return found.take(order)


def ranks_within(keys: NDArray[Any]) -> NDArray[np.intp]:
    """For each entry, how many earlier ones have its key."""
    order = np.argsort(keys, kind="stable")
    ranks, ordered = np.empty(len(keys), np.intp), keys[order]
    ranks[order] = np.arange(len(keys)) - np.searchsorted(ordered, ordered)
    return ranks


def _overlaps(truth: Truth, found: Detections) -> Floats:
    """Each detection's largest IoU with a box of its own class, and with one of another."""
    from hotcoco.primitives import bbox_iou

    if not (len(truth.classes) and len(found.classes)):
        return np.zeros((2, len(found.classes)))
    ious = bbox_iou(found.boxes, truth.boxes, truth.crowds)
    same = found.classes[:, None] == truth.classes
    return np.stack([(ious * same).max(1), (ious * (~same & ~truth.crowds)).max(1)])


def _match(
    truth: Truth, true_images: Any, found: Detections, images: Any, rows: NDArray[np.intp]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Return the bits. Only the `rows` can match; any other is ignored outside its own areas."""
    import hotcoco

    areas = found.boxes[:, 2] * found.boxes[:, 3]
    matched, ignored = np.zeros((2, len(areas)), np.int64)
    for place, (low, high) in enumerate(AREAS.values()):
        ignored[(areas < low) | (areas > high)] |= _ONE_AREA << THRESHOLDS * place
    if not len(rows):
        return matched, ignored
    # Ids start from 1, since the id 0 stands for "no match".
    known = hotcoco.COCO.from_arrays(
        [{"id": int(n) + 1, "width": 1, "height": 1} for n in np.unique(true_images)],
        [{"id": int(n) + 1, "name": str(n)} for n in np.unique(truth.classes)],
        true_images + 1,
        truth.classes + 1,
        truth.boxes,
        ids=np.arange(len(truth.classes)) + 1,
        area=truth.areas,
        iscrowd=truth.crowds,
    )
    results = np.column_stack([images + 1, found.boxes, found.scores, found.classes + 1])[rows]
    evaluation = hotcoco.COCOeval(known, known.load_res(results), "bbox")
    evaluation.evaluate()
    shifts = {limits: THRESHOLDS * place for place, limits in enumerate(AREAS.values())}
    ignored[rows] = 0
    for cell in evaluation.eval_imgs:
        if cell and cell["dtIds"]:
            own, bits = rows[np.array(cell["dtIds"]) - 1], _BITS << shifts[tuple(cell["aRng"])]
            matched[own] |= bits @ cell["dtMatched"]
            ignored[own] |= bits @ cell["dtIgnore"]
    return matched, ignored


def _image_ap(truth: Truth, scores: Floats, matched: Any, ignored: Any) -> float:
    """Over all of an image's classes together. If it has no box, 1 less the top score."""
    counted = ignored & _BITS[:, None] == 0
    if not (boxes := np.count_nonzero(~truth.crowds)):
        return float(np.clip(1 - scores[counted[0]].max(initial=0), 0, 1))
    hits = (matched & _BITS[:, None] > 0) & counted
    precisions = hits.cumsum(1) / np.maximum(counted.cumsum(1), 1)
    return float((precisions * hits).sum() / boxes / THRESHOLDS)
