"""Images, texts or tensors that each belong to one class, and their records."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from trackeval.data.composed import ComposedDataset, Targets
from trackeval.data.dataset import Batch, DataInfo, Dataset, IgnoredSampleError, Sample
from trackeval.data.items import Items, scalar_text
from trackeval.data.labelled import open_labelled
from trackeval.data.samples import IGNORED, TableReading, is_ignored
from trackeval.data.schema import DataLabels, OpenedData
from trackeval.data.sources import ItemSource, ListedSource
from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.head import HeadPredictor, WithLabel
from trackeval.predict.predictor import Predictions, Predictor
from trackeval.recipes.job_model import JobModel
from trackeval.stats.metric import SHARE, Metric
from trackeval.tasks.classification.classes import outputs_by_label, titles_of
from trackeval.tasks.classification.options import ClassificationOptions
from trackeval.tasks.classification.thresholds import positive_class


def open_data(
    model: JobModel, options: ClassificationOptions, items: Items | None, takes: str
) -> OpenedData:
    if takes == "tensors" and not items:
        raise UsageError("The task classification takes a data set, as file.py:name. Check `task`.")
    reading = TableReading(options.columns, options.ignore)
    source, inputs = open_labelled(options, items, takes, reading, model.runtime.decoding)
    if isinstance(source, ListedSource):
        labels = DataLabels.of(source.everything)
    else:
        labels = _first_label(source, options.ignore)
    recorded = model.checkpoint.recorded
    positive = options.positive or (recorded.positive if recorded else None)

    def read_for(predictor: Predictor) -> Dataset:
        targets = ClassLabels(labels, options.ignore, positive, predictor)
        return ComposedDataset(source, inputs, targets, predictor)

    return OpenedData(replace(inputs.schema(), labels=labels), read_for)


class ClassLabels(Targets):
    """Gives each record a `label`: the index of one of the model's classes."""

    kind = "classification"

    def __init__(
        self, labels: DataLabels, ignore: list[str], positive: str | None, predictor: Predictor
    ) -> None:
        self._recipe, self._names = predictor.recipe, predictor.recipe.classes or []
        self._numbered, self._ignore = labels.numbered, ignore
        self._index = outputs_by_label(labels, self._names)
        self._gives_labels = isinstance(predictor, HeadPredictor) and predictor.may_require_label
        self._positive = positive and positive_class(positive, self._names, self._index)
        if self._recipe.threshold is not None and self._recipe.positive not in self._names:
            raise UsageError(
                f"The checkpoint's threshold is for the class {self._recipe.positive!r}, which "
                "data.classes lacks. Use its own names, or set evaluate.threshold."
            )

    def describe(self, info: DataInfo) -> None:
        info.manifest = {"classes": self._names, "class_titles": titles_of(self._names)}
        if self._positive:
            info.manifest["positive"] = self._positive
        if self._recipe.hides_scores:  # Such a model has two metrics and no confusion matrix.
            info.protocol = {"kind": "own"}
            info.custom_metrics = [
                Metric.mean("accuracy", "correct", higher_is_better=True, bounds=SHARE),
                Metric.mean("loss", higher_is_better=False, bounds=(0, math.inf)),
            ]

    def read(self, sample: Sample) -> None:
        """Number a sample's label. Those of the user's own data set are matched as they come."""
        if (name := sample.row.get("label_name")) is None:
            if (name := _label_name(sample, self._numbered, self._ignore)) is None:
                raise IgnoredSampleError(IGNORED)
            if name not in self._index:
                found = DataLabels("the data", {name: sample.id})
                self._index |= outputs_by_label(found, self._names)
        sample.row |= {"label_name": name, "label": self._index[name]}

    def ask(self, given: Any, sample: Sample) -> Any:
        return WithLabel(given, sample.row["label"]) if self._gives_labels else given

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        """Compare the logits with the labels. A tie goes to the lower index, in the rank too."""
        if self._recipe.hides_scores:
            return _own_scores(predictions)
        logits = predictions["logits"]
        label = torch.tensor([row["label"] for row in batch.rows])[:, None]
        own = logits.gather(1, label)
        ahead = (logits > own) | ((logits == own) & (torch.arange(logits.shape[1]) < label))
        columns = {
            "prediction": predictions["prediction"],
            "loss": 0.0 - logits.log_softmax(1).gather(1, label)[:, 0],
            "confidence": predictions["confidence"],
            "rank": ahead.sum(1) + 1,
        }
        if logits.shape[1] == 2:  # Log-odds, since a probability would saturate.
            columns["score"] = logits[:, 1] - logits[:, 0]
        return columns


def _own_scores(predictions: Predictions) -> dict[str, Any]:
    if not all(accuracy in (0, 1, 100) for accuracy in predictions["accuracy"].tolist()):
        raise TrackevalError(
            "The model returns two numbers, but for one sample the second is not an accuracy "
            "of 0 or 1. Return (loss, accuracy), or the logits."
        )
    return {"loss": predictions["loss"], "correct": predictions["accuracy"] > 0}


def _first_label(source: ItemSource, ignore: list[str]) -> DataLabels:
    items, numbered = source.items, source.items.class_names()
    samples = source.samples([(0, item) for item in (items.first, *items.neighbours)])
    names = (_label_name(sample, numbered, ignore) for sample in samples)
    first = {next(filter(None, names), "0"): "0"}
    return DataLabels("the data", first, numbered=numbered, complete=False)


def _label_name(sample: Sample, numbered: list[str] | None, ignore: list[str]) -> str | None:
    """Name the label of a sample of the user's data set, unless it is one of `data.ignore`."""
    label = sample.target
    if isinstance(label, Tensor) and label.numel() == 1:
        label = label.item()
    text = scalar_text(label)
    if text is not None and is_ignored(text, ignore):
        return None
    if not text:
        raise TrackevalError(
            f"Sample {sample.id} has no single label. Give single samples, not batches, as "
            "(input, label) or as a mapping with `label`: a class number or name, not one-hot."
        )
    text = {"True": "1", "False": "0"}.get(text, text)
    if isinstance(label, str):
        return text
    text, names = text.removesuffix(".0"), numbered or []
    name = names[int(text)] if text.isdecimal() and int(text) < len(names) else text
    return None if name in ignore else name
