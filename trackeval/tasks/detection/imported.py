"""Detections in COCO's results format, as Ultralytics and MMDetection write them."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from trackeval.data.class_lists import given_classes
from trackeval.data.dataset import in_batches
from trackeval.data.photos import Photos
from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import UNSCORED_OUTPUTS, UNSCORED_SHAPES, Doubt, Remark, counted
from trackeval.predict.text_files import read_json_value
from trackeval.runs.records import Records, joined
from trackeval.tasks.detection.annotations import read_annotations
from trackeval.tasks.detection.boxes import AnnotatedImage, Annotations, Detections, objects
from trackeval.tasks.detection.coco import key, reading
from trackeval.tasks.detection.geometry import Geometry
from trackeval.tasks.detection.image_paths import tails
from trackeval.tasks.detection.matching import detection_columns
from trackeval.tasks.detection.options import DetectionOptions
from trackeval.tasks.detection.scoring import boxes_found, finds_hardly_any, has_other_classes
from trackeval.tasks.detection.voc import PASCAL_CLASSES
from trackeval.tasks.spec import Imported

_IMAGES_AT_ONCE = 250
_CLEARLY_MORE = 3
_SHAPES = {"segmentation", "keypoints"}
_OWN_AREAS = (
    "The boxes in {} were not read: detections are as large as their {}. pycocotools would take "
    "each box's area, which changes the AP for each size and nothing else."
)
_AS_PLACES = "No image_id is an image's name, so they were taken as places, from 1."


def read_results(path: Path, options: DetectionOptions, geometry: Geometry) -> Imported:
    """Match the results to the annotations' images and classes, and make records of them."""
    if Path(options.source) == path.absolute():
        raise UsageError("Detections need their annotations. Name them as data.source=….")
    truth = read_annotations(options, geometry)
    warnings = list(truth.warnings)
    images, categories, values, shapes = _read(path, geometry, warnings)
    ways = _image_rows(path, list(images.index), truth, warnings)
    names = _class_names(path, list(categories.index), truth, options, warnings)
    numbers = {name: number for number, name in enumerate(truth.classes)}
    classes = np.array([numbers.get(name, -1) for name in names], np.intp)[categories.codes]
    found = Detections(classes, values[:, :4], values[:, 4], shapes)
    ways, tables = _tables(path, truth, ways, images.codes, found, geometry)
    chosen = _better_way(path, ways, tables, warnings)
    table, rows = tables[chosen], ways[chosen].rows[images.codes]
    are_places = not truth.category_ids or _count_from_one(categories.index, truth.category_ids)
    if not options.classes and are_places and has_other_classes(Records(table)):
        raise TrackevalError(
            f"{path}: most of its boxes lie on a true box of another class, so its category ids "
            f"are not places in {listing(truth.listed, 3)}. Give their names in data.classes."
        )
    if _AS_PLACES in warnings and finds_hardly_any(Records(table)):
        text = f"{_AS_PLACES} Hardly any box was found so. Give each image's name as its image_id."
        warnings[warnings.index(_AS_PLACES)] = Doubt("image-ids", text)
    warnings += _outside(path, truth, rows, values)
    manifest = {"classes": truth.classes} | geometry.manifest
    data = {"source": str(truth.source), "context": truth.context}
    settings = [*truth.settings, ResolvedSetting("images", f"by {ways[chosen].by}", path.name)]
    imported = Imported(
        table, geometry.kind, manifest, warnings, data, geometry.protocol, settings=settings
    )
    if truth.root:
        is_turned = bool(truth.upright_in or options.preprocess.exif)
        imported.photos = Photos(truth.root, [each.file for each in truth.images], is_turned)
    return imported


def _tables(
    path: Path,
    truth: Annotations,
    ways: list["_Way"],
    images: Any,
    found: Detections,
    geometry: Geometry,
) -> tuple[list["_Way"], list[pa.Table]]:
    """Make the records for each way to match the images, and drop a way whose masks do not fit."""
    fitting, tables, errors = [], [], []
    for way in ways:
        try:
            tables.append(_table(path, truth, way.rows[images], found, geometry))
            fitting.append(way)
        except TrackevalError as error:
            errors.append(error)
    if not fitting:
        raise errors[0]
    return fitting, tables


def _table(
    path: Path, truth: Annotations, rows: Any, every: Detections, geometry: Geometry
) -> pa.Table:
    order = np.flatnonzero(every.classes >= 0)
    order = order[np.argsort(rows[order], kind="stable")]
    own = np.split(order, np.searchsorted(rows[order], np.arange(1, len(truth.images))))
    tables = []
    for part in in_batches(range(len(truth.images)), _IMAGES_AT_ONCE):
        listed = [truth.images[n] for n in part]
        found = [_checked(path, truth.images[n], every.take(own[n]), geometry) for n in part]
        starts = [truth.row(each) | {"width": each.width, "height": each.height} for each in listed]
        columns = detection_columns([truth.truths[each.id] for each in listed], found, geometry)
        tables.append(
            pa.table({name: [row[name] for row in starts] for name in starts[0]} | columns)
        )
    return joined(tables)


def _checked(
    path: Path, image: AnnotatedImage, found: Detections, geometry: Geometry
) -> Detections:
    try:
        return geometry.found(found, (image.height, image.width))
    except (ValueError, TypeError, OverflowError) as error:
        raise TrackevalError(
            f"{path}: a detection on {image.file} {error}. Write the {geometry.column} as "
            f"{image.origin} has them, for the image's own size."
        ) from None


def _outside(path: Path, truth: Annotations, rows: Any, values: Any) -> list[Doubt]:
    sizes = np.array([(each.width, each.height) for each in truth.images])[rows]
    count = int(((values[:, :2] + values[:, 2:4] > 1.1 * sizes) & (sizes > 0)).any(1).sum())
    warning = (
        f"{count:,} of the {len(rows):,} boxes in {path} reach far outside their images. A bbox is "
        "x, y, width and height, and not two corners."
    )
    return [Doubt("box-format", warning)] if count > len(rows) / 20 else []


class _Numbering:
    """Numbers the distinct values of a long column as they come."""

    def __init__(self) -> None:
        self.index: dict[Any, int] = defaultdict(lambda: len(self.index))
        self.codes: Any = []


def _read(
    path: Path, geometry: Geometry, warnings: list[Remark]
) -> tuple[_Numbering, _Numbering, Any, Any]:
    """Return the images, the categories, rows of x, y, width, height and score, and the shapes.

    Where shapes are compared, the boxes follow from them and the file's are not read.
    """
    field, shapes = next(iter(geometry.fields), "bbox"), None
    entries = read_json_value(path)
    entries = entries.get("annotations") if isinstance(entries, dict) else entries
    if not isinstance(entries, list):
        raise TrackevalError(
            f"{path}: expected COCO's results, a list of objects with image_id, category_id, "
            f"{field} and score."
        )
    images, categories = _Numbering(), _Numbering()
    with reading(path, "a detection"):
        named = ((key(each["image_id"]), str(each.get("file_name") or "")) for each in entries)
        images.codes = np.array([images.index[each] for each in named], np.intp)
        categories.codes = np.array(
            [categories.index[key(e["category_id"])] for e in entries], np.intp
        )
        given = [each[field] for each in entries]
        if geometry.fields:
            boxes, shapes = np.zeros((len(entries), 4)), objects(given)
        else:
            boxes = np.array(given, np.float64).reshape(len(entries), 4)
        values = np.column_stack([boxes, np.array([each["score"] for each in entries], np.float64)])
    if len(bad := np.flatnonzero(~np.isfinite(values).all(1) | (boxes[:, 2:] < 0).any(1))):
        raise TrackevalError(
            f"{path}: detection {bad[0] + 1} has a negative or undefined size or score. A bbox is "
            "x, y, width and height."
        )
    unscored = _SHAPES - {field}
    if more := {key(each["image_id"]) for each in entries if not unscored.isdisjoint(each)}:
        text = UNSCORED_SHAPES if geometry.fields else UNSCORED_OUTPUTS
        warnings.append(counted(text, len(more), len(images.index)))
    if geometry.fields and entries and "bbox" in entries[0]:
        warnings.append(_OWN_AREAS.format(path.name, geometry.column))
    return images, categories, values, shapes


class _Way(NamedTuple):
    """One way to tell which of the annotations' images each of the results' images is."""

    by: str
    rows: Any


def _image_rows(
    path: Path, images: list[tuple[str, str]], truth: Annotations, warnings: list[Remark]
) -> list[_Way]:
    """Match by `file_name`, or else take an `image_id` as the annotations' own or as a name.

    Where images are named by numbers, both of the last two may fit, and both are returned.
    """
    by_name, ids = _rows_by_name(truth), [name for name, _ in images]
    files = [next((t for t in tails(file) if t in by_name), None) for _, file in images]
    if images and all(files):
        return [_Way("file_name", np.array([by_name[file or ""] for file in files], np.intp))]
    ways = {"id": {image.id: row for row, image in enumerate(truth.images)}, "name": by_name}
    if not truth.category_ids:
        ways["place"] = {str(row + 1): row for row in range(len(truth.images))}
    best = max(ways, key=lambda way: sum(name in ways[way] for name in ids))
    unknown = [name for name in ids if name not in ways[best]]
    if any(files) and all(file for _, file in images):
        unknown = [file for (_, file), known in zip(images, files, strict=True) if not known]
    if unknown:
        raise TrackevalError(
            f"{path}: has detections on {len(unknown)} image(s) that {truth.source} lacks: "
            f"{listing(unknown, 3)}. Check data.source and data.split."
        )
    if best == "place":
        warnings.append(_AS_PLACES)
    fitting = {best: [ways[best][name] for name in ids]}
    if by_name.keys() >= set(ids) and (rows := [by_name[name] for name in ids]) != fitting[best]:
        fitting["name"] = rows
    return [
        _Way(f"image_id, as the image's {by}", np.array(rows, np.intp))
        for by, rows in fitting.items()
    ]


def _rows_by_name(truth: Annotations) -> dict[str, int]:
    """Index the images by their file names, apart from any name that two of them share."""
    rows = defaultdict(set)
    for row, image in enumerate(truth.images):
        file = Path(image.file)
        for name in (file.name, file.stem, file.stem.lstrip("0") or "0"):
            rows[name].add(row)
    whole = {image.file: row for row, image in enumerate(truth.images)}
    return {name: found.pop() for name, found in rows.items() if len(found) == 1} | whole


def _better_way(
    path: Path, ways: list[_Way], tables: list[pa.Table], warnings: list[Remark]
) -> int:
    """Choose the way that finds clearly more boxes, since those on wrong images find hardly any."""
    if len(ways) == 1:
        return 0
    differ = ways[0].rows != ways[1].rows
    rows = np.unique([way.rows[differ] for way in ways])
    by_id, by_name = (boxes_found(Records(table.take(rows))) for table in tables)
    if max(by_id, by_name) < 1.5 * min(by_id, by_name) + _CLEARLY_MORE:
        text = (
            f"Each image_id in {path} is both one image's id and another's name. They were taken "
            f"as ids, which finds {by_id} box(es), against {by_name}. Add each image's file_name."
        )
        warnings.append(Doubt("image-ids", text))
        return 0
    return int(by_name > by_id)


def _class_names(
    path: Path,
    ids: list[str],
    truth: Annotations,
    options: DetectionOptions,
    warnings: list[Remark],
) -> list[str]:
    """Name the class of each `category_id`: COCO's id, a name, or a place in `data.classes`."""
    if not ids:
        return []
    given, known = given_classes(options.classes), dict(truth.category_ids)
    are_numbers = all(name.isdecimal() for name in ids)
    if not known.keys() >= set(ids) and (set(ids) <= set(truth.listed) or not are_numbers):
        known = {name: name for name in ids}
    elif given or not known or _count_from_one(ids, known):
        listed = given or _usual_order(path, truth)
        first = 0 if "0" in ids or listed[0].strip("_").lower() in ("background", "n/a") else 1
        known = {str(number): name for number, name in enumerate(listed, first)}
        warnings.append(
            f"Each category_id was taken as a place in {listing(listed, 3)}, counted from {first}."
        )
    others = [name for name in ids if known.get(name) not in truth.listed]
    may_lack = not truth.lists_classes and known.keys() >= set(ids) and len(others) < len(ids)
    if others and not may_lack:
        raise TrackevalError(
            f"{path}: has the category_id {listing(others)}, which is no class of {truth.source}. "
            "If the ids are places in the model's own list of classes, give that as data.classes."
        )
    if others:
        names = listing(known[name] for name in others)
        warnings.append(f"{path} has {len(others)} class(es) with no true box, left out: {names}.")
    return [known[name] for name in ids]


def _count_from_one(ids: Collection[str], known: dict[str, str]) -> bool:
    """Whether the results count their classes from 1 and the annotations from 0.

    Ultralytics does the first, and Label Studio the second.
    """
    are_places = list(known) == list(map(str, range(len(known))))
    return are_places and str(len(known)) in ids and "0" not in ids


def _usual_order(path: Path, truth: Annotations) -> list[str]:
    if truth.lists_classes:
        return truth.listed
    if set(truth.listed) <= set(PASCAL_CLASSES):
        return PASCAL_CLASSES
    raise TrackevalError(
        f"{path}: numbers its classes, and the annotations do not. List them in data.classes."
    )
