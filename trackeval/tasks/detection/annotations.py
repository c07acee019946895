"""Telling which tool's annotations `data.source` holds, and which of them are the split's."""

import re
from pathlib import Path

from trackeval.data.class_lists import given_classes
from trackeval.data.images import is_image_name
from trackeval.data.imagesets import files_in, walk_files
from trackeval.data.rotation import read_header, stated_exif
from trackeval.data.splits import SplitChoice, kind_of, listed_names
from trackeval.errors import TrackevalError, listing
from trackeval.predict.text_files import read_json_value
from trackeval.tasks.detection.boxes import Annotations
from trackeval.tasks.detection.coco import read_coco
from trackeval.tasks.detection.cvat import read_cvat
from trackeval.tasks.detection.geometry import Geometry
from trackeval.tasks.detection.image_paths import find_images
from trackeval.tasks.detection.label_studio import read_label_studio
from trackeval.tasks.detection.options import DetectionOptions
from trackeval.tasks.detection.voc import read_voc
from trackeval.tasks.detection.yolo import YoloReader, is_label_name, swapped
from trackeval.tasks.detection.yolo_config import YAML_SUFFIXES, YoloConfig

_VOC_FOLDERS = ("Annotations", "annotations")
_NO_BOXES = ("captions_", "image_info_", "panoptic_", "person_keypoints_", "stuff_", "labels_")


def read_annotations(options: DetectionOptions, geometry: Geometry) -> Annotations:
    source, images = Path(options.source), Path(options.images) if options.images else None
    if images and not images.is_dir():
        raise TrackevalError(f"{images}: no such folder. Check data.images.")
    if not source.exists():
        raise TrackevalError(f"{source}: no such folder or file. Check data.source.")
    splits, is_upright = SplitChoice(options.split), stated_exif(options.preprocess) is not False
    yolo = YoloReader(images, given_classes(options.classes), splits, is_upright, geometry)
    found = (_read_file if source.is_file() else _read_folder)(source, splits, yolo)
    if source.is_dir() and not found.is_listed:
        splits.refuse_mixed(found.source, (image.id for image in found.images))
    if found.root is None:
        find_images(found, images)
    if found.format == "COCO" and found.upright_in and is_upright:
        _turn_sizes(found)
    found.settings[:0] = splits.settings(source)
    geometry.prepare(found, options.ignore)
    return found.finish(options.ignore, has_shapes=bool(geometry.fields))


def _turn_sizes(found: Annotations) -> None:
    """Make the photos' sizes upright: Label Studio's COCO export has only its boxes so."""
    for image in found.images:
        photo = read_header(found.root / image.file) if found.root else None
        if photo and photo.stored == (image.width, image.height):
            image.width, image.height = photo.upright


def _read_file(path: Path, splits: SplitChoice, yolo: YoloReader) -> Annotations:
    suffix = path.suffix.lower()
    if suffix in YAML_SUFFIXES:
        return yolo.from_config(YoloConfig(path))
    if suffix == ".xml":
        return read_cvat(path, splits)
    if suffix == ".txt" and path.parent.parent.name == "ImageSets":
        splits.wanted = splits.wanted or path.stem
        return read_voc(path.parents[2] / "Annotations", splits, path.parent.name)
    if suffix == ".txt":
        return yolo.from_list(path)
    document = read_json_value(path)
    is_tasks = isinstance(document, list) and any(
        isinstance(task, dict) and "data" in task for task in document[:1]
    )
    if is_tasks:
        return read_label_studio(path, document)
    return read_coco(path, document, yolo.geometry.fields)


def _read_folder(folder: Path, splits: SplitChoice, yolo: YoloReader) -> Annotations:
    """Find a folder's annotations: by a file that lists the splits, or else in the usual places."""
    if not splits.takes_all and (config := YoloConfig.within(folder)) and config.splits:
        return yolo.from_config(config)
    root = folder.parent if folder.name in ("images", "labels", "JPEGImages") else folder
    if not splits.takes_all and len(lists := _image_lists(root)) > 1:
        return yolo.from_list(lists[splits.choose(root, lists)])
    for each in (folder / name for name in _VOC_FOLDERS):
        if _holds(each, ".xml"):
            return read_voc(splits.folder(each, like=yolo.images), splits)
    if _has_labels(labels := swapped(folder, "images", "labels") or folder / "labels"):
        return yolo.from_folder(splits.folder(labels, like=yolo.images))
    if files := _coco_files(folder / "annotations", yolo.geometry):
        return _read_file(_one_of(files, splits), splits, yolo)
    if (part := splits.folder(folder)) != folder:
        return _read_folder(part, splits, yolo)
    return _read_loose_files(folder, splits, yolo)


def _read_loose_files(folder: Path, splits: SplitChoice, yolo: YoloReader) -> Annotations:
    if (cvat := folder / "annotations.xml").is_file():
        return read_cvat(cvat, splits)
    if len(nested := sorted(folder.glob("*/ImageSets"))) > 1:
        names = listing(each.parent.name for each in nested)
        raise TrackevalError(f"{folder}: holds the data sets {names}. Name the folder of one.")
    if nested:
        return _read_folder(nested[0].parent, splits, yolo)
    if _holds(folder, ".xml"):
        return read_voc(folder, splits)
    if len(lists := _image_lists(folder)) == 1:
        return yolo.from_list(lists[splits.choose(folder, lists)])
    files = _coco_files(folder, yolo.geometry) or sorted(folder.glob("*/_annotations.coco.json"))
    if _has_labels(folder) and (not files or _has_labelled_images(folder)):
        return yolo.from_folder(folder)
    if files:
        return _read_file(_one_of(files, splits), splits, yolo)
    if folder.name in ("images", "JPEGImages") and _holds(folder.parent / "Annotations", ".xml"):
        return read_voc(folder.parent / "Annotations", splits)
    raise TrackevalError(
        f"{folder}: has neither VOC's XML files nor YOLO's text files. Name their folder, a "
        "data.yaml, or a JSON file in COCO's format."
    )


def _holds(folder: Path, suffix: str) -> bool:
    return folder.is_dir() and any(name.lower().endswith(suffix) for name in walk_files(folder))


def _has_labels(folder: Path) -> bool:
    return folder.is_dir() and any(map(is_label_name, walk_files(folder)))


def _has_labelled_images(folder: Path) -> bool:
    names = files_in(folder)
    stems = {name.rpartition(".")[0] for name in names if is_label_name(name)}
    return any(name.rpartition(".")[0] in stems for name in names if is_image_name(name))


def _image_lists(folder: Path) -> dict[str, Path]:
    """Find the files that list a split's images, such as Darknet's `train.txt` and `valid.txt`."""
    paths = (path for path in folder.glob("*.txt") if kind_of(path.stem))
    return {path.stem: path for path in paths if any(map(is_image_name, listed_names(path)[:1]))}


def _coco_files(folder: Path, geometry: Geometry) -> list[Path]:
    paths = sorted(folder.glob("*.json"))
    if own := [path for path in paths if path.name.startswith(geometry.file_prefix or ())]:
        return own
    return [path for path in paths if not path.name.startswith(_NO_BOXES)]


def _one_of(files: list[Path], splits: SplitChoice) -> Path:
    by_split = {re.sub("^(instances|person_keypoints)_", "", path.stem): path for path in files}
    if len(by_split) == len(files) and any(map(kind_of, by_split)):
        return by_split[splits.choose(files[0].parent, by_split)]
    if len(files) > 1:
        raise TrackevalError(
            f"{files[0].parent}: could be described by {listing(files, 3)}. Name one as the data."
        )
    return files[0]
