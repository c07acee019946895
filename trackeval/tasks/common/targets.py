"""Images, texts or the user's samples, with targets that are no single class."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from trackeval.config.data_options import HeadOptions
from trackeval.data.imagesets import list_images
from trackeval.data.items import Items, SampleParts
from trackeval.data.samples import TableReading
from trackeval.data.tables import DataTable
from trackeval.data.texts import list_texts
from trackeval.errors import TrackevalError
from trackeval.evaluation.dataset import Batch, DataInfo, Dataset
from trackeval.evaluation.predictor import Predictions
from trackeval.tasks.common.head import HeadPredictor
from trackeval.tasks.common.head_items import HeadItems
from trackeval.tasks.common.images import ImageFiles
from trackeval.tasks.common.texts import TableTexts


class Targets(ABC):
    """A task's reading of labels. Each becomes a text, the record's `label_name`."""

    kind: str
    headers: Sequence[str]

    @abstractmethod
    def of_table(self, table: DataTable) -> tuple[list[str], list[str]]:
        """Return each row's label, and the columns that they came from."""

    @abstractmethod
    def of_item(self, label: Any, sample_id: str) -> str: ...

    @abstractmethod
    def match(self, outputs: int, info: DataInfo) -> None:
        """Check the model's number of outputs, and complete what is known of the data."""

    @abstractmethod
    def score(self, labels: list[str], predictions: Mapping[str, Any]) -> Mapping[str, Any]: ...


class _WithTargets(Dataset):
    def match(self, targets: Targets, outputs: int | None) -> None:
        self._targets = targets
        targets.match(outputs or 0, self.info)

    def score(self, batch: Batch, predictions: Mapping[str, Any]) -> Mapping[str, Any]:
        return self._targets.score([row["label_name"] for row in batch.rows], predictions)


class _Images(_WithTargets, ImageFiles):
    pass


class _Texts(_WithTargets, TableTexts):
    pass


class _Items(_WithTargets, HeadItems):
    def describe(self, item: Any, parts: SampleParts, sample_id: str) -> dict[str, Any]:
        label = self._targets.of_item(self.label_of(item, parts), sample_id)
        return {"label_name": label} | self.text_of(item, sample_id)

    def predict(self, predictor: HeadPredictor, batch: Batch) -> Predictions:
        return super().predict(
            predictor, replace(batch, inputs=[*map(self.input_of, batch.inputs)])
        )


def open_table(options: HeadOptions, predictor: HeadPredictor, targets: Targets) -> Dataset:
    path = Path(options.source)
    reading = TableReading(options.columns, (), False, targets.of_table, targets.headers)
    if predictor.takes == "texts":
        texts = _Texts(list_texts(path, reading), options.limit, targets.kind, predictor)
        texts.match(targets, texts.outputs)
        return texts
    samples = list_images(path, reading, options.images)
    if samples.folders is not None:
        raise TrackevalError(
            f"{path}: is a folder of classes. For this task, name a table of images and labels."
        )
    images = _Images(samples, options, targets.kind, predictor.images, predictor.runtime)
    images.match(targets, images.probe(predictor.probe))
    return images


def open_items(
    items: Items, options: HeadOptions, predictor: HeadPredictor, targets: Targets
) -> Dataset:
    data = _Items(items, targets.kind, options.columns, predictor)
    data.match(targets, data.probe(predictor))
    return data
