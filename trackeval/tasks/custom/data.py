"""The data of a custom task: the user's data set, a table's rows, or image files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from PIL import Image

from trackeval.data.composed import ComposedDataset, Targets
from trackeval.data.content import sample_hash
from trackeval.data.dataset import Batch, DataInfo, Sample
from trackeval.data.image_inputs import ImageFiles
from trackeval.data.image_properties import ImageProperties
from trackeval.data.images import is_image_name
from trackeval.data.imagesets import list_images
from trackeval.data.item_inputs import ItemInputs
from trackeval.data.items import ID_KEYS, Items, scalar_text, take_apart
from trackeval.data.samples import LABEL_HEADERS, TableReading
from trackeval.data.schema import OpenedData
from trackeval.data.shard_files import find_shards
from trackeval.data.sources import ItemSource, ListedSource
from trackeval.data.tables import read_table
from trackeval.data.texts import TEXT_HEADERS
from trackeval.errors import UsageError
from trackeval.predict.predictor import Predictions, Predictor
from trackeval.predict.runtime import Runtime
from trackeval.recipes.job_model import JobModel
from trackeval.runs.records import Records
from trackeval.stats.metric import Floats, Metric
from trackeval.tasks.custom.interface import Task
from trackeval.tasks.custom.options import CustomOptions
from trackeval.tasks.custom.predictor import WholeSample
from trackeval.tasks.custom.scoring import SAMPLE_SCORE
from trackeval.usercode.digest import code_digest


def open_data(
    model: JobModel, options: CustomOptions, items: Items | None, task: Task
) -> OpenedData:
    targets = OwnScores(task, model.runtime)
    if not items and (rows := _table_rows(options)) is not None:
        items = Items(rows, options.limit, shared=model.runtime.group.layout.processes > 1)
    if items:
        samples = WholeItems(items, options)
        return OpenedData(
            samples.schema(), partial(ComposedDataset, ItemSource(items), samples, targets)
        )
    reading = TableReading(options.columns, labelled=False)
    source = ListedSource(list_images(Path(options.source), reading, options.images), options.limit)
    images = ImagesWithCells(source, options, model.runtime.decoding)
    return OpenedData(images.schema(), partial(ComposedDataset, source, images, targets))


def _table_rows(options: CustomOptions) -> list[dict[str, str]] | None:
    """Read the data as rows of text. Return None if it is images, or is to be prepared as such."""
    path, named = Path(options.source), options.columns.input
    is_folder = path.is_dir() and not find_shards(path)
    if is_folder or options.images or options.preprocess.model_dump(exclude_defaults=True):
        return None
    table = read_table(path, [*TEXT_HEADERS, *LABEL_HEADERS, *ID_KEYS])
    column = table.find([named]) if isinstance(named, str) else None
    if table.images or (column and is_image_name(table.columns[column][0].strip())):
        return None
    cells = zip(*table.columns.values(), strict=True)
    return [dict(zip(table.columns, row, strict=True)) for row in cells]


class WholeItems(ItemInputs):
    """Passes on the user's samples whole, with their first PIL image marked for preprocessing.

    A collate function is taken to see to images itself, unless `data.preprocess` is set.
    """

    def __init__(self, items: Items, options: CustomOptions) -> None:
        super().__init__(items)
        asked = options.preprocess.model_dump(exclude_defaults=True)
        self._image = _image_key(items.first) if asked or not items.collate else None
        self._labelled = bool(scalar_text(take_apart(items.first).label))
        self.takes = "tensors" if self._image is None else "images"

    def examples(self) -> list[Any]:
        return [WholeSample(item, self._image, self._items.collate) for item in super().examples()]

    def image(self, item: Any) -> Any:
        return item[self._image]

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        if self._labelled:
            info.columns.append("label_name")

    def given(self, sample: Sample) -> WholeSample:
        return WholeSample(sample.input, self._image, self._items.collate)

    def columns(self, sample: Sample) -> Mapping[str, Any]:
        columns = dict(super().columns(sample))
        if self._labelled:
            columns["label_name"] = scalar_text(sample.target) or ""
        if "data.text" in sample.row:
            columns["text"] = sample.row["data.text"]
        return columns


class ImagesWithCells(ImageFiles):
    """Passes on each image in a mapping, with its `id`, `label` and other cells as text."""

    @contextmanager
    def trial(self, predictor: Predictor) -> Iterator[list[Any]]:
        self._start_reading(predictor)
        count = len(self._source.listing)
        self.load(batch := Batch(self._source.samples([0, count // 2, count - 1])))
        yield [predictor.preprocess(self.given(sample)) for sample in batch.samples]

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        super().begin(predictor, info)
        listing = self._source.listing
        if others := [name for name in listing.sliceable if name != "label_name"]:
            cells = listing.table.select(["id", *others]).sort_by("id").to_pydict()
            info.data["context"] = sample_hash(cells)

    def given(self, sample: Sample) -> WholeSample:
        cells = {
            "label" if name == "label_name" else name.removeprefix("data."): cell
            for name, cell in sample.row.items()
            if name not in ("image", "hash", *ImageProperties._fields)
        }
        return WholeSample(cells | {"image": sample.input}, "image")


class OwnScores(Targets):
    """Makes records of the columns that the user's `score` method returns."""

    kind = "own"

    def __init__(self, task: Task, runtime: Runtime) -> None:
        self._metrics, self._runtime = list(getattr(task, "metrics", ())), runtime
        if not self._metrics or not all(isinstance(each, Metric) for each in self._metrics):
            raise UsageError(
                f"{type(task).__name__}.metrics must list at least one trackeval.Metric, such as "
                "Metric.mean('error', higher_is_better=False)."
            )
        if not callable(getattr(task, "score", None)):
            raise UsageError(f"{type(task).__name__} has no method score(model, batch). Add it.")
        self._code = code_digest(task, without=["metrics"])

    def describe(self, info: DataInfo) -> None:
        info.custom_metrics, info.protocol["code"] = self._metrics, self._code

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        """Refuse NaN and infinity. If no metric is a mean, add what ranks the samples."""
        totals = {n: torch.tensor(_totals(x.combine_chunks())) for n, x in predictions.items()}
        self._runtime.require_finite(totals, batch.ids)
        records = Records(pa.table(predictions))
        has_mean = any(metric.per_sample for metric in self._metrics)
        first = next((metric for metric in self._metrics if metric.of_sums), None)
        if has_mean or not first or not first.applies_to(records):
            return predictions
        values = first.sample_values(records)
        return {**predictions, SAMPLE_SCORE: values if first.higher_is_better else -values}


def _image_key(sample: Any) -> str | int | None:
    if not isinstance(sample, Mapping | tuple | list):
        return None
    entries: Any = sample.items() if isinstance(sample, Mapping) else enumerate(sample)
    return next((key for key, value in entries if isinstance(value, Image.Image)), None)


def _totals(column: pa.Array) -> Floats:
    """Sum each sample's entry, so that the sum is finite if all its numbers are."""
    if pa.types.is_floating(column.type):
        return np.asarray(column.fill_null(0), np.float64)
    if not pa.types.is_list(column.type) and not pa.types.is_fixed_size_list(column.type):
        return np.zeros(len(column))
    samples = pc.list_parent_indices(column).to_numpy()
    return np.bincount(samples, _totals(column.flatten()), len(column)).astype(np.float64)
