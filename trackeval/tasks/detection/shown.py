"""One image's record as the report shows it: its confident detections, and what each one found."""

from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from trackeval.summary.views import Answers
from trackeval.tasks.detection.geometry import SHOWN_SCORE
from trackeval.tasks.detection.matching import KINDS

_OF_A_BOX = ("correct", "wrong class", "poorly placed")


def shown_detections(row: dict[str, Any]) -> list[int]:
    pairs = enumerate(zip(row["scores"], row["kinds"], strict=True))
    return [n for n, (score, kind) in pairs if score >= SHOWN_SCORE and KINDS[kind] != "ignored"]


def counted_boxes(row: dict[str, Any]) -> list[int]:
    """The true boxes that a model must find, which crowds are not."""
    return [n for n, area in enumerate(row["true_areas"]) if area >= 0]


def detection_of_each(row: dict[str, Any]) -> dict[int, int]:
    """Give each true box the shown detection that was meant for it, if there is one.

    The records say whether a detection matched but not what, so its largest overlap tells.
    """
    from hotcoco.primitives import bbox_iou

    shown, free, found = shown_detections(row), counted_boxes(row), dict[int, int]()
    if not (shown and free):
        return found
    boxes, true_boxes = (np.reshape(row[name], (-1, 4)) for name in ("boxes", "true_boxes"))
    overlaps = bbox_iou(boxes[shown], true_boxes, np.zeros(len(true_boxes), bool))
    for kind in _OF_A_BOX:
        for n, own in zip(shown, overlaps, strict=True):
            if KINDS[row["kinds"][n]] != kind:
                continue
            same = kind != "wrong class"
            fits = [t for t in free if (row["true_classes"][t] == row["classes"][n]) == same]
            if fits and (own[best := max(fits, key=own.__getitem__)] > 0 or kind == "correct"):
                found[best] = n
                free.remove(best)
    return found


def box_answers(row: dict[str, Any], names: Sequence[str]) -> Answers:
    """Pair the true boxes with the shown detections, as the report's answers.

    A true box's place is its number, and a spare detection's is counted within its class.
    """
    places = {n: true for true, n in detection_of_each(row).items()}
    got, spare = dict[Hashable, str](), Counter[str]()
    for n in shown_detections(row):
        name = names[row["classes"][n]]
        if n in places:
            got[places[n]] = (
                f"poorly placed {name}" if KINDS[row["kinds"][n]] == "poorly placed" else name
            )
        else:
            spare[name] += 1
            got[name, spare[name]] = name
    return Answers({n: names[row["true_classes"][n]] for n in counted_boxes(row)}, got)
