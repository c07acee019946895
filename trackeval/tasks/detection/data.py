"""Annotated image files, and the user's own data set of images and boxes."""

import os
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.data.class_lists import loose
from trackeval.data.composed import WHOLE_IMAGES, ComposedDataset, Targets
from trackeval.data.dataset import Batch, DataInfo, Dataset, Sample
from trackeval.data.image_inputs import ImageFiles
from trackeval.data.item_inputs import PairedImages, image_and_target
from trackeval.data.items import Items
from trackeval.data.rotation import Orientation, find_orientation
from trackeval.data.samples import Samples
from trackeval.data.schema import DataLabels, OpenedData
from trackeval.data.sources import ItemSource, ListedSource
from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.predict.digests import json_digest
from trackeval.predict.doubts import UNLISTED_CLASSES
from trackeval.predict.errors import UnreadableSampleError, blamed_on
from trackeval.predict.predictor import Predictions, Predictor
from trackeval.predict.recipe import Recipe
from trackeval.predict.whole_images import WholeImagePredictor
from trackeval.recipes.job_model import JobModel
from trackeval.stats.metric import Floats
from trackeval.tasks.detection.annotations import read_annotations
from trackeval.tasks.detection.boxes import Annotations, Box, Detections, Truth, objects
from trackeval.tasks.detection.geometry import Geometry, ImageSize
from trackeval.tasks.detection.matching import detection_columns
from trackeval.tasks.detection.options import DetectionOptions

_MOST_IDS = 100_000
_OTHER_CLASS = "{} detection(s) are of classes that the annotations lack, and were left out."


def open_data(
    model: JobModel, options: DetectionOptions, items: Items | None, geometry: Geometry
) -> OpenedData:
    if items:
        return _open_items(items, options, geometry)
    truth = read_annotations(options, geometry)
    listed, frame = _listed(truth, options)
    source = ListedSource(listed, options.limit)
    inputs = ImageFiles(source, options, model.runtime.decoding)

    def read_for(predictor: Predictor) -> Dataset:
        targets = AnnotatedBoxes(truth, predictor.recipe, geometry)
        return ComposedDataset(source, inputs, targets, predictor)

    schema = replace(inputs.schema(), labels=_numbered_classes(truth))
    return OpenedData(schema, read_for, frame.apply(options))


def _open_items(items: Items, options: DetectionOptions, geometry: Geometry) -> OpenedData:
    source, inputs = ItemSource(items), PairedImages(items)

    def read_for(predictor: Predictor) -> Dataset:
        targets = ItemBoxes(options.ignore, predictor, geometry)
        return ComposedDataset(source, inputs, targets, predictor)

    return OpenedData(inputs.schema(), read_for)


def _listed(truth: Annotations, options: DetectionOptions) -> tuple[Samples, Orientation]:
    if truth.root is None:
        raise TrackevalError(
            f"{truth.source}: its first image, {truth.images[0].file}, is in none of the usual "
            "folders. Name the images' folder in data.images."
        )
    files = [os.fsencode(image.file) for image in truth.images]
    sizes = {truth.root / image.file: (image.width, image.height) for image in truth.images}
    frame = find_orientation(sizes, sizes.get, options.preprocess, truth.upright_in)
    table = pa.Table.from_pylist(list(map(truth.row, truth.images)))
    table = table.append_column("input", pa.array(files, pa.large_binary()))
    warnings, settings = truth.warnings + frame.doubts, truth.settings + frame.settings
    return Samples(truth.source, table, truth.root, None, warnings, settings), frame


def _numbered_classes(truth: Annotations) -> DataLabels:
    """Number the classes as a model that was trained on such annotations usually does."""
    ids = truth.category_ids
    names, words = ["background", *truth.listed], "the annotations' classes, counted from 1"
    if ids and all(each.isdecimal() and int(each) < _MOST_IDS for each in ids):
        names = [ids.get(str(n), f"unused {n}") for n in range(1 + max(map(int, ids)))]
        words = "the annotations' category ids"
    return DataLabels(truth.source, {}, numbered=names, numbered_by=words)


class _Boxes(Targets):
    """Scores detections against each image's `Truth`, matching their classes by name."""

    _of_other_classes = _OTHER_CLASS

    def __init__(
        self, classes: list[str], context: str, recipe: Recipe, geometry: Geometry
    ) -> None:
        self.kind, self.batch_size = geometry.kind, geometry.batch_size or WHOLE_IMAGES
        self._geometry, self._gives_boxes = geometry, recipe.preprocess.get("boxes", False)
        self._classes, self._context = classes, context
        self._exact = {name: number for number, name in enumerate(classes)}
        self._similar = {loose(name): number for number, name in enumerate(classes)}
        self._number = cache(self._find)

    def describe(self, info: DataInfo) -> None:
        info.manifest, info.data["context"] = {"classes": self._classes}, self._context
        info.manifest |= self._geometry.manifest
        info.protocol |= self._geometry.protocol | ({"boxes": "true"} if self._gives_boxes else {})

    def ask(self, given: Any, sample: Sample) -> Any:
        """Add the true corners and classes to the input, if the model finds no objects."""
        if not self._gives_boxes:
            return given
        truth = sample.target.take(self._geometry.counted(sample.target))
        corners = truth.boxes.reshape(-1, 2, 2).cumsum(1).reshape(-1, 4)
        return given, corners, [self._classes[number] for number in truth.classes]

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        found = [self._detections(batch, predictions, n) for n in range(len(batch.samples))]
        return detection_columns(batch.targets, found, self._geometry)

    def _find(self, name: str) -> int:
        return self._exact.get(name, self._similar.get(loose(name), -1))

    def _detections(self, batch: Batch, predictions: Predictions, place: int) -> Detections:
        labels, corners, scores = (predictions[n][place] for n in ("labels", "boxes", "scores"))
        row, column = batch.samples[place].row, self._geometry.column
        classes = np.array(list(map(self._number, labels)), np.intp)
        if others := int((classes < 0).sum()):
            batch.notes[self._of_other_classes] += others
        shapes = objects(predictions[column][place]) if column else None
        found = Detections(classes, _with_sizes(corners.numpy()), scores.numpy(), shapes)
        try:
            return self._geometry.found(found.take(classes >= 0), (row["height"], row["width"]))
        except ValueError as error:
            raise TrackevalError(
                f"{row.get('image') or 'Sample ' + str(row['id'])}: a detection {error}. Check "
                f"that the model gives its {column} as the annotations have them."
            ) from None


class AnnotatedBoxes(_Boxes):
    """The boxes that COCO's, VOC's or YOLO's files describe."""

    def __init__(self, truth: Annotations, recipe: Recipe, geometry: Geometry) -> None:
        super().__init__(truth.classes, truth.context, recipe, geometry)
        self._truths, self._images = truth.truths, {image.id: image for image in truth.images}
        self._is_turned = recipe.preprocess.get("exif", False)
        if not (names := recipe.classes):  # A user's function, whose names show only as it runs.
            self._of_other_classes = UNLISTED_CLASSES
            return
        known = {truth.classes[number] for number in map(self._number, names) if number >= 0}
        if lacking := [name for name in truth.counts if name not in known]:
            first = next(i for i in truth.images if any(box.name == lacking[0] for box in i.boxes))
            raise TrackevalError(
                f"{first.origin}: has boxes of {listing(lacking)}, which the model does not know "
                f"(first in {first.file}); its classes are {listing(names)}. Give it the "
                "annotations' names in data.classes, or leave those out with data.ignore."
            )

    def read(self, sample: Sample) -> None:
        image, (height, width) = self._images[sample.id], sample.input.shape[-2:]
        if image.width and image.height and (image.width, image.height) != (width, height):
            raise UnreadableSampleError(
                f"{image.file} is {width}x{height} pixels, but {image.origin} says "
                f"{image.width}x{image.height} (if it has an EXIF rotation, set "
                f"data.preprocess.exif={str(not self._is_turned).lower()})"
            )
        sample.row |= {"width": width, "height": height}
        sample.target = self._truths[sample.id]


class ItemBoxes(_Boxes):
    """Pairs of an image and a mapping with `boxes` and `labels`, as torchvision trains on."""

    def __init__(self, ignore: list[str], predictor: Predictor, geometry: Geometry) -> None:
        self._names = predictor.recipe.classes or []
        decoder = predictor.inputs if isinstance(predictor, WholeImagePredictor) else predictor
        self._pixels = decoder.preprocess
        if not self._names:
            raise UsageError("Set data.classes to the names of the numbers in the data's `labels`.")
        classes = sorted(set(self._names) - set(ignore))
        super().__init__(classes, json_digest(classes), predictor.recipe, geometry)

    def read(self, sample: Sample) -> None:
        image, target = image_and_target(sample.input)
        remedy = (
            "Give (image, target), with `boxes` as x1, y1, x2, y2 and `labels` of data.classes."
        )
        (height, width), what = self._pixels(image).shape[-2:], self._geometry.column or "boxes"
        with blamed_on(f"Reading the {what} of sample {sample.id}", remedy):
            sample.target = self._truth(target, (height, width))
        sample.row |= {"label_name": sample.target.label(), "width": width, "height": height}

    def _truth(self, target: Any, size: ImageSize) -> Truth:
        boxes = _with_sizes(np.asarray(target["boxes"], np.float64).reshape(-1, 4))
        if (boxes[:, 2:] < 0).any():
            raise ValueError("a box ends before it starts")
        names = [self._names[number] for number in np.asarray(target["labels"], np.intp)]
        classes = np.array([self._exact.get(name, -1) for name in names], np.intp)
        areas = np.asarray(target.get("area", boxes[:, 2] * boxes[:, 3]), np.float64)
        crowds = np.asarray(target.get("iscrowd", np.zeros(len(boxes)))).astype(bool)
        truth, geometry = Truth(classes, boxes, areas, crowds), self._geometry
        if geometry.column:
            shapes = ({geometry.fields[0]: each} for each in target[geometry.column])
            stated = areas.tolist() if "area" in target else [None] * len(areas)
            given = zip(names, boxes, stated, crowds, shapes, strict=True)
            whole = [geometry.true(Box(*each), size) for each in given]
            areas = np.array([each.area for each in whole], np.float64)
            truth = truth._replace(areas=areas, shapes=objects([each.shape for each in whole]))
        return truth.take(classes >= 0)


def _with_sizes(corners: Floats) -> Floats:
    """Turn x1, y1, x2 and y2 into x, y, width and height."""
    return np.column_stack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
