"""Matching a detector's numbers for its classes to the annotations' classes, by name."""

from collections import Counter

import numpy as np

from trackeval.data.class_lists import given_classes, loose
from trackeval.errors import TrackevalError, listing
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.documents import ResolvedSetting
from trackeval.tasks.detection.boxes import Annotations, Detections
from trackeval.tasks.detection.options import DetectionOptions

_OTHER_CLASS = "{} detection(s) are of classes that the annotations lack, and were left out."
_MOST_IDS = 100_000
_REMEDY = "Set data.classes to the model's names from number 0 on, its background included."


def model_classes(
    options: DetectionOptions, model: LoadedModel, truth: Annotations | None
) -> tuple[list[str], ResolvedSetting]:
    """The name for each of the model's numbers."""
    usual, guessed = model.preprocess.get("categories"), False
    names, source = given_classes(options.classes), "data.classes"
    if not names:
        names, source = model.checkpoint.classes, "the checkpoint"
    if not names and usual and model.args.get("num_classes", len(usual)) == len(usual):
        names, source, guessed = usual, f"the published weights of {model.architecture}", True
    if not names and truth:
        (names, source), guessed = _numbered_as(truth), True
    if not names:
        raise TrackevalError(f"The detector does not name its classes. {_REMEDY}")
    return names, ResolvedSetting("classes", f"{len(names)}: {listing(names, 4)}", source, guessed)


def _numbered_as(truth: Annotations) -> tuple[list[str], str]:
    ids = truth.category_ids
    if ids and all(each.isdecimal() and int(each) < _MOST_IDS for each in ids):
        names = [ids.get(str(n), f"unused {n}") for n in range(1 + max(map(int, ids)))]
        return names, "the annotations' category ids"
    return ["background", *truth.listed], "the annotations' classes, counted from 1"


class ClassMap:
    """From the model's numbers to those of the data's classes."""

    def __init__(self, names: list[str], classes: list[str]) -> None:
        index = {loose(name): n for n, name in enumerate(classes)}
        index |= {name: n for n, name in enumerate(classes)}
        self._numbers = np.array([index.get(name, index.get(loose(name), -1)) for name in names])
        self._names, self._classes = names, classes

    def require(self, truth: Annotations) -> None:
        known = {self._classes[number] for number in self._numbers if number >= 0}
        if lacking := [name for name in truth.counts if name not in known]:
            first = next(i for i in truth.images if any(box.name == lacking[0] for box in i.boxes))
            raise TrackevalError(
                f"{first.origin}: has boxes of {listing(lacking)}, which the model does not know "
                f"(first in {first.file}); its classes are {listing(self._names)}. Give it the "
                "annotations' names in data.classes, or leave those out with data.ignore."
            )

    def apply(self, found: Detections, notes: Counter[str]) -> Detections:
        if ((found.classes < 0) | (found.classes >= len(self._names))).any():
            raise TrackevalError(
                f"The detector gave the class {found.classes.max()}, but there are names for "
                f"{len(self._names)}. {_REMEDY}"
            )
        classes = self._numbers[found.classes]
        if others := int((classes < 0).sum()):
            notes[_OTHER_CLASS] += others
        return found._replace(classes=classes).take(classes >= 0)
