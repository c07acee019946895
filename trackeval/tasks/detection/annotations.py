"""Telling COCO's, VOC's and YOLO's annotations apart, and finding their images."""

from pathlib import Path

from trackeval.data.class_lists import given_classes
from trackeval.data.imagesets import files_in
from trackeval.errors import TrackevalError
from trackeval.tasks.detection.boxes import Annotations
from trackeval.tasks.detection.coco import read_coco
from trackeval.tasks.detection.options import DetectionOptions
from trackeval.tasks.detection.voc import read_voc
from trackeval.tasks.detection.yolo import read_yolo


def read_annotations(options: DetectionOptions) -> Annotations:
    source, images = Path(options.source), Path(options.images) if options.images else None
    if images and not images.is_dir():
        raise TrackevalError(f"{images}: no such folder. Check data.images.")
    if not source.exists():
        raise TrackevalError(f"{source}: no such folder or file. Check data.source.")
    if source.is_file():
        found = read_coco(source)
    elif (folder := _holding(source, ".xml", "Annotations", "annotations")) is not None:
        found = read_voc(folder)
    elif (folder := _holding(_labels_of(source), ".txt", "labels")) is not None:
        found = read_yolo(folder, images, given_classes(options.classes))
    else:
        raise TrackevalError(
            f"{source}: has neither VOC's XML files nor YOLO's text files. Name their folder, or "
            "a JSON file in COCO's format."
        )
    found.root = images or found.root or _find_images(found)
    return found.finish(options.ignore)


def _holding(source: Path, suffix: str, *usual: str) -> Path | None:
    for folder in (*(source / name for name in usual), source):
        names = files_in(folder) if folder.is_dir() else []
        if any(name.endswith(suffix) and name != "classes.txt" for name in names):
            return folder
    return None


def _labels_of(source: Path) -> Path:
    """YOLO's data sets are named by their images, as in `images/val`."""
    parts = list(source.parts)
    if "images" in parts[-2:]:
        parts[len(parts) - 1 - parts[::-1].index("images")] = "labels"
    return Path(*parts) if Path(*parts).is_dir() else source


def _find_images(found: Annotations) -> Path | None:
    """The usual places: COCO's `val2017` beside `annotations`, VOC's `JPEGImages`, `images`."""
    source = found.source
    near = [source if source.is_dir() else source.parent, source.parent.parent, source.parent]
    names = ("", source.stem.rpartition("_")[2], "images", "JPEGImages", "data")
    places = [folder / name for folder in near for name in names]
    places += sorted(path for path in source.parent.iterdir() if path.is_dir())
    files = [image.file for image in found.images[:5]]
    return next((p for p in places if any((p / file).is_file() for file in files)), None)
