"""Annotated image files, and the user's own data set of images and boxes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from trackeval.data.imagesets import spelling_on_disk
from trackeval.data.items import Items, SampleParts
from trackeval.data.samples import Samples
from trackeval.errors import TrackevalError
from trackeval.evaluation.dataset import Batch, Dataset
from trackeval.evaluation.predictor import Predictions
from trackeval.predict.digests import json_digest
from trackeval.predict.errors import blamed_on
from trackeval.tasks.common.image_items import image_and_target
from trackeval.tasks.common.images import ImageFiles
from trackeval.tasks.common.items import ItemDataset
from trackeval.tasks.detection.annotations import read_annotations
from trackeval.tasks.detection.boxes import Annotations, Truth
from trackeval.tasks.detection.classes import ClassMap, model_classes
from trackeval.tasks.detection.matching import detection_columns
from trackeval.tasks.detection.options import DetectionOptions
from trackeval.tasks.detection.predictor import Detector
from trackeval.tasks.detection.scoring import KIND

_BATCH_SIZE = 8


class _Annotated(Dataset):
    """Its batches have each image's `Truth` as their targets."""

    def set_classes(
        self, options: DetectionOptions, predictor: Detector, truth: Annotations | None
    ) -> list[str]:
        names, setting = model_classes(options, predictor.model, truth)
        classes = truth.classes if truth else sorted(set(names) - set(options.ignore))
        self._map, predictor.recipe.classes = ClassMap(names, classes), names
        if truth:
            self._map.require(truth)
        self.info.manifest = {"classes": classes}
        self.info.data["context"] = truth.context if truth else json_digest(classes)
        self.info.settings.append(setting)
        self.info.batch_size = min(self.info.batch_size, _BATCH_SIZE)
        return names

    def score(self, batch: Batch, predictions: Mapping[str, Any]) -> Mapping[str, Any]:
        for name, each in zip(batch.ids, predictions["detections"], strict=True):
            if not (np.isfinite(each.boxes).all() and np.isfinite(each.scores).all()):
                raise TrackevalError(
                    f"The model's output is not finite (NaN or infinity) for sample {name}. Check "
                    "the weights and evaluate.precision."
                )
        found = [self._map.apply(each, batch.notes) for each in predictions["detections"]]
        return detection_columns(batch.targets, found)


class AnnotatedImages(_Annotated, ImageFiles):
    """The images that COCO's, VOC's or YOLO's files describe."""

    def __init__(self, options: DetectionOptions, predictor: Detector) -> None:
        self._truth = truth = read_annotations(options)
        if truth.root is None:
            raise TrackevalError(
                f"{truth.source}: its first image, {truth.images[0].file}, is in none of the usual "
                "folders. Name the images' folder in data.images."
            )
        self._images = {image.id: image for image in truth.images}
        files = [os.fsencode(spelling_on_disk(truth.root, image.file)) for image in truth.images]
        table = pa.Table.from_pylist(list(map(truth.row, truth.images)))
        table = table.append_column("input", pa.array(files, pa.large_binary()))
        samples = Samples(truth.source, table, truth.root, warnings=truth.warnings)
        ImageFiles.__init__(self, samples, options, KIND, predictor.images, predictor.runtime)
        self.set_classes(options, predictor, truth)

    def read(self, part: Sequence[int]) -> Batch:
        read = super().read(part)
        batch = Batch(unreadable=read.unreadable, notes=read.notes)
        for pixels, row in zip(read.inputs, read.rows, strict=True):
            image, (height, width) = self._images[row["id"]], pixels.shape[-2:]
            if image.width and image.height and (image.width, image.height) != (width, height):
                reason = (
                    f"{image.file} is {width}x{height} pixels, but {image.origin} says "
                    f"{image.width}x{image.height} (if it has an EXIF rotation, set "
                    "data.preprocess.exif)"
                )
                batch.unreadable.append({"id": row["id"], "reason": reason})
                continue
            batch.inputs.append(pixels)
            batch.rows.append(row | {"width": width, "height": height})
            batch.targets.append(self._truth.truths[row["id"]])
        return batch


class AnnotatedItems(_Annotated, ItemDataset):
    """Pairs of an image and a mapping with `boxes` and `labels`, as torchvision trains on."""

    def __init__(self, items: Items, options: DetectionOptions, predictor: Detector) -> None:
        ItemDataset.__init__(self, items, KIND)
        self._pixels = predictor.images.pixels
        self._known = self.set_classes(options, predictor, None)
        self._index = {name: n for n, name in enumerate(self.info.manifest["classes"])}

    def describe(self, item: Any, parts: SampleParts, sample_id: str) -> dict[str, Any]:
        height, width = self._pixels(image_and_target(item)[0]).shape[-2:]
        return {
            "label_name": self._truth(item, sample_id).label(),
            "width": width,
            "height": height,
        }

    def content(self, item: Any) -> Any:
        return image_and_target(item)[0]

    def read(self, part: Any) -> Batch:
        batch = super().read(part)
        batch.targets = list(map(self._truth, batch.inputs, batch.ids))
        return batch

    def predict(self, predictor: Detector, batch: Batch) -> Predictions:
        return super().predict(predictor, replace(batch, inputs=[*map(self.content, batch.inputs)]))

    def _truth(self, item: Any, sample_id: str) -> Truth:
        remedy = (
            "Give (image, target), with `boxes` as x1, y1, x2, y2 and `labels` of data.classes."
        )
        with blamed_on(f"Reading the boxes of sample {sample_id}", remedy):
            target = image_and_target(item)[1]
            corners = np.asarray(target["boxes"], np.float64).reshape(-1, 4)
            boxes = np.column_stack([corners[:, :2], corners[:, 2:] - corners[:, :2]])
            if (boxes[:, 2:] < 0).any():
                raise ValueError("a box ends before it starts")
            names = [self._known[number] for number in np.asarray(target["labels"], np.intp)]
            classes = np.array([self._index.get(name, -1) for name in names], np.intp)
            areas = np.asarray(target.get("area", boxes[:, 2] * boxes[:, 3]), np.float64)
            crowds = np.asarray(target.get("iscrowd", np.zeros(len(boxes)))).astype(bool)
            return Truth(classes, boxes, areas, crowds).take(classes >= 0)
