"""An image's true boxes and its detections, and a whole data set's annotations."""

import cmath
import json
import math
import zlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trackeval.data.splits import kind_of
from trackeval.errors import TrackevalError, listing
from trackeval.predict.digests import content_hash, json_digest
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import Doubt, Remark
from trackeval.stats.metric import Floats

_SLACK = 2  # Pixels. Annotations often end a little past the border.
_FEWEST_OUTSIDE = 5


class Truth(NamedTuple):
    """An image's boxes as x, y, width and height, in pixels."""

    classes: NDArray[np.intp]
    boxes: Floats
    areas: Floats
    crowds: NDArray[np.bool_]
    shapes: Any = None
    """An array with each object's mask or keypoints, if those are what is compared."""

    def take(self, rows: NDArray[Any]) -> "Truth":
        return Truth._make(None if each is None else each[rows] for each in self)

    def label(self) -> str:
        """Make the record's `label_name`, which is the same for the same boxes in any order."""
        own_areas = np.where(np.isclose(self.areas, self.boxes[:, 2:].prod(1), 1e-3), 0, self.areas)
        table = np.column_stack([self.classes, self.boxes, own_areas, self.crowds]).round(1) + 0.0
        if self.shapes is not None:
            checksums = [zlib.crc32(json.dumps(each).encode()) for each in self.shapes]
            table = np.column_stack([table, checksums])
        return f"{len(table)} box(es) {content_hash(table[np.lexsort(table.T)].tobytes())[:16]}"


class Detections(NamedTuple):
    """An image's detections, with boxes as in `Truth`."""

    classes: NDArray[np.intp]
    boxes: Floats
    scores: Floats
    shapes: Any = None

    def take(self, rows: NDArray[Any]) -> "Detections":
        return Detections._make(None if each is None else each[rows] for each in self)


class Box(NamedTuple):
    """One annotation, as a file has it."""

    name: str
    box: Sequence[float]
    area: float | None = None
    is_crowd: bool = False
    shape: Any = None


def objects(values: Sequence[Any]) -> NDArray[np.object_]:
    """Make an array of one axis, whatever the values are."""
    return np.fromiter(values, object, len(values))


def around(xs: Sequence[float], ys: Sequence[float]) -> list[float]:
    """Return the bounding box of some points."""
    return [min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)]


def turned(box: list[float], degrees: float, centre: tuple[float, float]) -> list[float]:
    """Return the bounding box of a box that was rotated clockwise."""
    if not degrees:
        return box
    left, top, width, height = box
    pivot, turn = complex(*centre), cmath.rect(1, math.radians(degrees))
    corners = (complex(x, y) for x in (left, left + width) for y in (top, top + height))
    points = [pivot + (each - pivot) * turn for each in corners]
    return around([each.real for each in points], [each.imag for each in points])


@dataclass
class AnnotatedImage:
    """An image as the annotations describe it. A size of 0 is one that they do not give."""

    id: str
    file: str
    width: int
    height: int
    origin: str
    """The file that describes it, for messages."""
    boxes: list[Box] = field(default_factory=list)
    columns: dict[str, str] = field(default_factory=dict)


@dataclass
class Annotations:
    """A data set's images and boxes. Its `classes` are sorted, and those with no box come last."""

    source: Path
    images: list[AnnotatedImage]
    listed: list[str]
    """The classes in the files' own order."""
    format: str
    category_ids: dict[Any, str] = field(default_factory=dict)
    """The class that each of COCO's category ids stands for."""
    categories: dict[str, dict[str, Any]] = field(default_factory=dict)
    """What else is said of each class, by its name: its `keypoints`, `skeleton` and `sigmas`."""
    lists_classes: bool = True
    """False if only those with boxes are known, as in VOC's files."""
    root: Path | None = None
    """The images' folder, if it was found."""
    subset: str = ""
    """The split's name, if the annotations or their file's name give one."""
    is_listed: bool = False
    """Whether one file says which images belong, so that their folders' names mean nothing."""
    upright_in: str | None = None
    """The format or the tool, if it is known to turn photos as their EXIF data says."""
    notes: list[str] = field(default_factory=list)
    """How the files were read, in a few words each."""
    unread: set[str] = field(default_factory=set)
    """The fields that were neither used nor known not to matter."""
    settings: list[ResolvedSetting] = field(default_factory=list)
    warnings: list[Remark] = field(default_factory=list)

    def __post_init__(self) -> None:
        words = self.source.stem.replace("-", "_").replace(".", "_").split("_")
        self.subset = next(filter(kind_of, words[::-1]), "")

    def finish(self, ignore: Sequence[str], *, has_shapes: bool) -> "Annotations":
        """Leave out the ignored classes, check the boxes, and number the classes."""
        if not self.images:
            raise TrackevalError(f"{self.source}: describes no image. Check data.source.")
        self.counts = Counter(box.name for image in self.images for box in image.boxes)
        kept = set(self.listed) - set(ignore)
        self.classes = sorted(kept, key=lambda name: (name not in self.counts, name))
        if left_out := sum(self.counts.pop(name, 0) for name in ignore):
            self.warnings.append(f"Left out {left_out} box(es) whose class is in data.ignore.")
        index = {name: number for number, name in enumerate(self.classes)}
        self.truths = {image.id: _truth(image, index, has_shapes) for image in self.images}
        if len(self.truths) < len(self.images):
            (twice, _), *_ = Counter(image.id for image in self.images).most_common(1)
            raise TrackevalError(f"{self.source}: has the image {twice} twice. Remove one.")
        if outside := [each for each in self.images if _sticks_out(each, self.truths[each.id])]:
            text = (
                f"{len(outside)} image(s) have a box that reaches outside them: "
                f"{listing((each.file for each in outside), 3)}, in {outside[0].origin}."
            )
            remedy = "Check the images' sizes, and that a bbox is x, y, width and height."
            many = len(outside) >= max(_FEWEST_OUTSIDE, len(self.images) / 3)
            self.warnings.append(Doubt("box-format", f"{text} {remedy}") if many else text)
        self.settings.append(self._setting())
        return self

    def _setting(self) -> ResolvedSetting:
        words = [f"{self.format}, {len(self.images):,} image(s), {self.counts.total():,} box(es)"]
        words += [f"images in {'/'.join(self.root.parts[-2:])}"] if self.root else []
        words += self.notes
        words += [f"left unread: {listing(sorted(self.unread), 12)}"] if self.unread else []
        return ResolvedSetting("annotations", "; ".join(words), self.source.name)

    @property
    def context(self) -> str:
        return json_digest(sorted(self.counts))

    def row(self, image: AnnotatedImage) -> dict[str, str]:
        """Make the start of an image's record."""
        return {"id": image.id, "label_name": self.truths[image.id].label(), **image.columns}


def _truth(image: AnnotatedImage, index: dict[str, int], has_shapes: bool) -> Truth:
    kept = [box for box in image.boxes if box.name in index]
    boxes = np.array([box.box for box in kept], np.float64).reshape(-1, 4)
    if not (np.isfinite(boxes).all() and (boxes[:, 2:] >= 0).all()):
        raise TrackevalError(
            f"{image.origin}: a box of {image.file} has a negative or undefined size. Correct it."
        )
    areas = [box.box[2] * box.box[3] if box.area is None else box.area for box in kept]
    return Truth(
        np.array([index[box.name] for box in kept], np.intp),
        boxes,
        np.array(areas, np.float64),
        np.array([box.is_crowd for box in kept], bool),
        objects([box.shape for box in kept]) if has_shapes else None,
    )


def _sticks_out(image: AnnotatedImage, truth: Truth) -> bool:
    ends, size = truth.boxes[:, :2] + truth.boxes[:, 2:], np.array([image.width, image.height])
    return bool(size.all() and ((truth.boxes[:, :2] < -_SLACK) | (ends > size + _SLACK)).any())
