"""The data of a custom task: the user's data set, a table's rows, or image files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from PIL import Image

from trackeval.data.content import sample_hash
from trackeval.data.images import is_image_name
from trackeval.data.imagesets import list_images
from trackeval.data.items import (
    ID_KEYS,
    Items,
    SampleParts,
    scalar_text,
    shortest_first,
    take_apart,
)
from trackeval.data.samples import LABEL_HEADERS, TableReading
from trackeval.data.shard_files import find_shards
from trackeval.data.tables import read_table
from trackeval.data.texts import TEXT_HEADERS
from trackeval.evaluation.dataset import Batch, Dataset
from trackeval.evaluation.predictor import Predictions
from trackeval.runs.records import Records
from trackeval.stats.metric import Floats
from trackeval.tasks.common.images import ImageFiles
from trackeval.tasks.common.items import ItemDataset
from trackeval.tasks.custom.options import CustomOptions
from trackeval.tasks.custom.predictor import CustomPredictor
from trackeval.tasks.custom.scoring import SAMPLE_SCORE


def open_files(options: CustomOptions, predictor: CustomPredictor) -> Dataset:
    """A table holds images if the pipeline says how to prepare them, or names their column."""
    path, named = Path(options.source), options.columns.input
    is_folder = path.is_dir() and not find_shards(path)
    if is_folder or options.images or options.preprocess.model_dump(exclude_defaults=True):
        return CustomImages(options, predictor)
    table = read_table(path, [*TEXT_HEADERS, *LABEL_HEADERS, *ID_KEYS])
    column = table.find([named]) if isinstance(named, str) else None
    if table.images or (column and is_image_name(table.columns[column][0].strip())):
        return CustomImages(options, predictor)
    cells = zip(*table.columns.values(), strict=True)
    rows = [dict(zip(table.columns, row, strict=True)) for row in cells]
    shared = predictor.runtime.group.layout.processes > 1
    return CustomItems(Items(rows, options.limit, shared=shared), options, predictor)


class CustomItems(ItemDataset):
    """A sample's first PIL image is preprocessed, unless a collate function sees to that."""

    def __init__(self, items: Items, options: CustomOptions, predictor: CustomPredictor) -> None:
        super().__init__(items, "own")
        self._labelled = bool(scalar_text(take_apart(items.first).label))
        if self._labelled:
            self.info.columns.append("label_name")
        self.info.custom_metrics = predictor.metrics
        key = _image_key(items.first)
        asked = options.preprocess.model_dump(exclude_defaults=True)
        if key is not None and (asked or not items.collate):
            predictor.expect_images(key, options.preprocess)
        self.info.protocol["code"] = predictor.code
        predictor.probe(shortest_first([items.first, *items.neighbours]), items.collate)

    def describe(self, item: Any, parts: SampleParts, sample_id: str) -> dict[str, Any]:
        columns = {"label_name": scalar_text(parts.label) or ""} if self._labelled else {}
        if "data.text" in self.columns:
            columns["text"] = parts.columns.get("data.text", "")
        return columns

    def predict(self, predictor: CustomPredictor, batch: Batch) -> Predictions:
        return _completed(predictor.predict(batch.inputs, self.items.collate), predictor, batch)


class CustomImages(ImageFiles):
    """A sample is a mapping with the `image`, and its `id`, `label` and other cells as text."""

    def __init__(self, options: CustomOptions, predictor: CustomPredictor) -> None:
        reading = TableReading(options.columns, labelled=False)
        everything = list_images(Path(options.source), reading, options.images)
        images = predictor.expect_images("image", options.preprocess)
        super().__init__(everything, options, "own", images, predictor.runtime)
        self.info.custom_metrics, self.info.protocol["code"] = predictor.metrics, predictor.code
        if others := [name for name in self.samples.sliceable if name != "label_name"]:
            cells = self.samples.table.select(["id", *others]).sort_by("id").to_pydict()
            self.info.data["context"] = sample_hash(cells)
        predictor.probe(
            self._samples(self.read([0, len(self.samples) // 2, len(self.samples) - 1]))
        )

    def predict(self, predictor: CustomPredictor, batch: Batch) -> Predictions:
        return _completed(predictor.predict(self._samples(batch)), predictor, batch)

    def _samples(self, batch: Batch) -> list[dict[str, Any]]:
        keys = {name: name.removeprefix("data.") for name in ("id", *self.samples.sliceable)}
        if "label_name" in keys:
            keys["label_name"] = "label"
        return [
            {key: row[name] for name, key in keys.items()} | {"image": pixels}
            for row, pixels in zip(batch.rows, batch.inputs, strict=True)
        ]


def _image_key(sample: Any) -> str | int | None:
    if not isinstance(sample, Mapping | tuple | list):
        return None
    entries: Any = sample.items() if isinstance(sample, Mapping) else enumerate(sample)
    return next((key for key, value in entries if isinstance(value, Image.Image)), None)


def _completed(predictions: Predictions, predictor: CustomPredictor, batch: Batch) -> Predictions:
    """Refuse NaN and infinity. If no metric is a mean, add what ranks the samples."""
    records = Records(pa.table(predictions.columns))
    for column in predictions.columns.values():
        predictor.runtime.require_finite(torch.tensor(_totals(column.combine_chunks())), batch.ids)
    has_mean = any(metric.per_sample for metric in predictor.metrics)
    first = next((metric for metric in predictor.metrics if metric.of_sums), None)
    if first and not has_mean and first.applies_to(records):
        values = first.sample_values(records)
        score = values if first.higher_is_better else -values
        predictions.columns = {**predictions.columns, SAMPLE_SCORE: score}
    return predictions


def _totals(column: pa.Array) -> Floats:
    """One number for each sample, which is finite if all the numbers in its entry are."""
    if pa.types.is_floating(column.type):
        return np.asarray(column.fill_null(0), np.float64)
    if not pa.types.is_list(column.type) and not pa.types.is_fixed_size_list(column.type):
        return np.zeros(len(column))
    samples = pc.list_parent_indices(column).to_numpy()
    return np.bincount(samples, _totals(column.flatten()), len(column)).astype(np.float64)
