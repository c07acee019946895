"""Annotations as YOLO's text files, whose lines hold a class and shares of the image's size."""

import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from trackeval.data.class_lists import read_class_list
from trackeval.data.images import is_image_name
from trackeval.data.imagesets import by_stem, files_in
from trackeval.data.rotation import read_header
from trackeval.data.splits import SplitChoice, listed_names
from trackeval.errors import TrackevalError, listing
from trackeval.predict.text_files import read_lines
from trackeval.tasks.detection.boxes import AnnotatedImage, Annotations, Box, around
from trackeval.tasks.detection.geometry import Geometry
from trackeval.tasks.detection.image_paths import is_file, tails
from trackeval.tasks.detection.yolo_config import YoloConfig

_CLASS_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels")
_Pairs = dict[Path, Path | None]
"""Each image's text file, if it has one."""


def is_label_name(path: str) -> bool:
    name = path.rpartition("/")[2].lower()
    return name.endswith(".txt") and name != "classes.txt" and not name.startswith("readme.")


def swapped(folder: Path, name: str, other: str) -> Path | None:
    """Return the folder that mirrors this one, as `labels/val` does `images/val`, if it exists."""
    parts = list(folder.parts)
    if name not in parts:
        return None
    parts[len(parts) - 1 - parts[::-1].index(name)] = other
    return Path(*parts) if Path(*parts).is_dir() else None


@dataclass
class YoloReader:
    """Reads YOLO's labels as Ultralytics does: an image without a text file has no boxes."""

    images: Path | None
    given: list[str] | None
    """Names the classes if no file does."""
    splits: SplitChoice
    is_upright: bool
    geometry: Geometry
    _seen: Counter[str] = field(default_factory=Counter)

    def from_folder(self, labels: Path) -> Annotations:
        root = self.splits.folder(self.images, like=labels) if self.images else None
        root = root or swapped(labels, "labels", "images") or labels
        return self._read(labels, root, _in_folders(root, labels), None)

    def from_list(self, path: Path) -> Annotations:
        pairs = _in_list(path, [path.parent])
        return self._read(path, _common_folder(pairs), pairs, None)

    def from_config(self, config: YoloConfig) -> Annotations:
        if not config.splits:
            raise TrackevalError(f"{config.path}: names no split. Add `val`, the images' folder.")
        names = list(config.splits)
        names = names if self.splits.takes_all else [self.splits.choose(config.path, names)]
        places = [place for name in names for place in config.places(name)]
        if len(places) == 1 and places[0].is_dir():
            root = self.splits.folder(self.images, like=places[0]) if self.images else places[0]
            labels = _labels_for(places[0])
            return self._read(config.path, root, _in_folders(root, labels), config)
        pairs: _Pairs = {}
        for place in places:
            if place.is_dir():
                pairs |= _in_folders(place, _labels_for(place))
            else:
                pairs |= _in_list(place, [place.parent, config.path.parent])
        return self._read(config.path, _common_folder(pairs), pairs, config)

    def _read(
        self, source: Path, root: Path, pairs: _Pairs, config: YoloConfig | None
    ) -> Annotations:
        if not any(pairs.values()):
            raise TrackevalError(
                f"{source}: no image in {root} has a text file of its name. Put those in a folder "
                "`labels` that mirrors `images`."
            )
        names, named_in, config = self._class_names(source, config)
        found = Annotations(source, [], names, "YOLO", root=root, upright_in="YOLO's convention")
        files = sorted((image.relative_to(root) for image in pairs), key=lambda path: path.parts)
        for stem, file in by_stem(root, map(Path.as_posix, files)).items():
            text = pairs[root / file]
            image = AnnotatedImage(stem, file, *self._size(root / file), str(text or source))
            image.boxes = self._boxes(text, names, image, config) if text else []
            self._seen["image(s) without a text file have no boxes"] += not text
            found.images.append(image)
        found.categories = config.categories(names) if config else {}
        found.is_listed = source.is_file()
        found.notes = [f"classes from {named_in}", *(f"{n} {w}" for w, n in (+self._seen).items())]
        found.unread = (
            {f"{key} in {config.path.name}" for key in config.unread} if config else set()
        )
        return found

    def _class_names(
        self, source: Path, config: YoloConfig | None
    ) -> tuple[list[str], str, YoloConfig | None]:
        """Return the names, where they are from, and the nearest `data.yaml`."""
        if config and config.names:
            return config.names, config.path.name, config
        start = source if source.is_dir() else source.parent
        named: tuple[list[str], str] | None = None
        for folder in (start, *start.parents[:2]):
            if not named and (paths := [p for n in _CLASS_FILES if (p := folder / n).is_file()]):
                named = read_class_list(paths[0]), paths[0].name
            config = config or YoloConfig.within(folder)
            if not named and config and config.names:
                named = config.names, config.path.name
        if not named and self.given:
            named = self.given, "data.classes"
        if not named and config and config.numbered_names():
            named = config.numbered_names(), config.path.name
        if not named:
            raise TrackevalError(
                f"{source}: its classes are numbers, and no data.yaml, {listing(_CLASS_FILES[:2])} "
                "names them. Add one, or set data.classes."
            )
        return *named, config

    def _size(self, path: Path) -> tuple[int, int]:
        if (photo := read_header(path)) is None:
            raise TrackevalError(f"{path}: its size cannot be read. Replace or remove the image.")
        return photo.upright if self.is_upright else photo.stored

    def _boxes(
        self, path: Path, names: list[str], image: AnnotatedImage, config: YoloConfig | None
    ) -> list[Box]:
        boxes: dict[tuple[float, ...], Box] = {}
        for number, line in read_lines(path):
            if not (words := line.split()) or words[0].startswith("#"):
                continue
            try:
                index, *values = map(float, words)
                box, shape = self._shape(values, words[-1].isdecimal(), config, image)
                x, y, width, height = box
            except ValueError:
                raise TrackevalError(
                    f"{path}, line {number}: expected a class and four numbers or a polygon's "
                    "points, with spaces between. A true box has no score."
                ) from None
            if not (index.is_integer() and 0 <= index < len(names)):
                raise TrackevalError(
                    f"{path}, line {number}: has the class {index:g}, but there are {len(names)}, "
                    "from 0. Correct it, or the list of classes."
                )
            if max(x, y, width, height) > 2:
                raise TrackevalError(
                    f"{path}, line {number}: is in pixels. Divide by the image's width and height."
                )
            left, top = (x - width / 2) * image.width, (y - height / 2) * image.height
            self._seen["repeated line(s) count once"] += (index, *values) in boxes
            box = [left, top, width * image.width, height * image.height]
            boxes[index, *values] = Box(names[int(index)], box, shape=shape)
        return list(boxes.values())

    def _shape(
        self,
        values: list[float],
        ends_whole: bool,
        config: YoloConfig | None,
        image: AnnotatedImage,
    ) -> tuple[list[float], dict[str, Any] | None]:
        """Return a line's centre and size, and the polygon or the keypoints that are scored.

        CVAT may add a track's id, which is a whole number.
        """
        keypoints, scored = config.keypoint_values if config else 0, self.geometry.fields
        more, visible = len(values) - 4, set(values[6::3])
        # Without a data.yaml, keypoints show by their visibility: 2 is no share of a size.
        is_pose = (2 in visible and more > 3) or (more % 2 == 1 and not config)
        is_pose |= "keypoints" in scored and not keypoints
        is_pose &= more % 3 == 0 and visible <= {0, 1, 2}
        if (keypoints and more - keypoints in (0, ends_whole)) or (more > 0 and is_pose):
            if "keypoints" in scored:
                points = values[4:][: keypoints or more]
                width = config.keypoint_width if config else 3
                return values[:4], {"keypoints": _in_pixels(points, width, image)}
            self._seen["line(s) also have keypoints, which are not scored"] += 1
            return values[:4], None
        if len(values) % 2 and ends_whole:
            self._seen["line(s) end with a track's id"] += 1
            values = values[:-1]
        if len(values) < 6 or len(values) % 2 or keypoints:
            return values, None
        left, top, across, down = around(values[::2], values[1::2])
        box = [left + across / 2, top + down / 2, across, down]
        if "segmentation" in scored:
            polygon = np.reshape(values, (-1, 2)) * (image.width, image.height)
            return box, {"segmentation": [polygon.ravel().tolist()]}
        self._seen["polygon(s) count as their bounding boxes"] += 1
        return box, None


def _in_pixels(values: list[float], width: int, image: AnnotatedImage) -> list[float]:
    """Write keypoints as COCO does. Of those without a visibility, a negative one is unlabelled."""
    points = np.reshape(values, (-1, width))
    visible = points[:, 2] if width == 3 else (points >= 0).all(1)
    return list(np.column_stack([points[:, :2] * (image.width, image.height), visible]).ravel())


def _labels_for(images: Path) -> Path:
    return swapped(images, "images", "labels") or images


def _in_folders(root: Path, labels: Path) -> _Pairs:
    if (root / "images").is_dir() and root == labels and (root / "labels").is_dir():
        return _in_folders(root / "images", root / "labels")
    pictures = by_stem(root, filter(is_image_name, files_in(root)))
    texts = by_stem(labels, filter(is_label_name, files_in(labels)))
    if lost := [texts[stem] for stem in texts if stem not in pictures]:
        raise TrackevalError(
            f"{labels / lost[0]}: has no image in {root}, and YOLO's boxes are shares of its size "
            f"({len(lost)} such file(s)). Name the images' folder in data.images, or remove them."
        )
    return {
        root / file: labels / texts[stem] if stem in texts else None
        for stem, file in pictures.items()
    }


def _in_list(path: Path, folders: list[Path]) -> _Pairs:
    pairs: _Pairs = {}
    for name in listed_names(path):
        places = (folder / tail for tail in tails(name) for folder in folders)
        if not is_image_name(name) or not (image := next(filter(is_file, places), None)):
            raise TrackevalError(f"{path}: lists {name}, which is no image here. Correct it.")
        image = Path(os.path.normpath(image))
        texts = (_labels_for(image.parent) / f"{image.stem}.{kind}" for kind in ("txt", "TXT"))
        pairs[image] = next(filter(is_file, texts), None)
    if not pairs:
        raise TrackevalError(f"{path}: lists no image. Check data.source.")
    return pairs


def _common_folder(pairs: _Pairs) -> Path:
    return Path(os.path.commonpath([image.parent for image in pairs] or [Path()]))
