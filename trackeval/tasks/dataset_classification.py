"""Classification on the user's own dataset, whose inputs are tensors, images or texts."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch.utils.data import default_collate

from trackeval.checkpoints.base import LoadedModel
from trackeval.config.schema import Pipeline
from trackeval.data.datasets import Items, Numbered, Parts, scalar_text, start_record, take_apart
from trackeval.data.labels import Classes, match_classes
from trackeval.data.samples import Samples
from trackeval.data.texts import text_keys
from trackeval.engine.runtime import Runtime
from trackeval.errors import TrackevalError
from trackeval.support.usercode import blamed_on
from trackeval.tasks import text_classification as texts
from trackeval.tasks.base import BATCH_SIZE, Batch, Evaluation, Plan, collated_pieces
from trackeval.tasks.classifier import Classifier, stacked
from trackeval.tasks.image_classification import input_for


class DatasetClassification(Evaluation):
    def __init__(
        self, loaded: LoadedModel, pipeline: Pipeline, runtime: Runtime, items: Items
    ) -> None:
        self._items, self._runtime, self._settings = items, runtime, pipeline.data
        self._stored, self._own_names = loaded.checkpoint.classes, items.class_names()
        first = take_apart(items.first)
        self._columns = list(first.columns)
        self.plan = plan = Plan(
            items.count, items.batch_size or BATCH_SIZE, {"kind": "classification"}
        )
        self._choose_input(loaded, pipeline, first)
        label = self._label_name(self._label_of(items.first, first), "0")
        self._classifier = Classifier(loaded.module, runtime, self._feed)
        with blamed_on("Running the model on the first sample", "Check what the data set returns."):
            self._outputs = self._classifier.probe(self._input_of(items.first, first))
        self._index: dict[str, int] = {}
        self._names: list[str] | None = None
        classes = self._match(self._own_names if self._own_names and self._unnamed else [label])
        plan.manifest = {"classes": classes.names, "class_titles": classes.titles}
        plan.recipe["classes"] = classes.names
        plan.columns, plan.partial = ["label_name", *self._columns], items.partial
        plan.choices += classes.choices
        self._names = classes.names
        self._classifier.adapt(plan)

    @property
    def _unnamed(self) -> bool:
        return self._settings.classes is None and self._stored is None

    def cut(self, batch_size: int) -> Iterable[list[Numbered]]:
        return self._items.batches(batch_size)

    def read(self, part: list[Numbered]) -> Batch:
        return Batch([item for _, item in part], [{"number": number} for number, _ in part])

    def score(self, batch: Batch) -> Mapping[str, Any]:
        """Samples are taken apart here, not in `read`'s threads, since that can run user's code."""
        inputs = []
        for item, row in zip(batch.inputs, batch.rows, strict=True):
            parts = take_apart(item)
            inputs.append(self._input_of(item, parts))
            if "number" in row:
                row |= start_record(row.pop("number"), parts, self._columns)
                row["label_name"] = name = self._label_name(self._label_of(item, parts), row["id"])
                if name not in self._index:
                    self._index |= self._match([name], row["id"]).index
                row["label"] = self._index[name]
                row |= texts.text_columns(inputs[-1]) if self._tokenizer else {}
        prepared = replace(batch, inputs=inputs)
        columns = self._classifier.score(prepared)
        batch.outputs = prepared.outputs
        return columns

    def _choose_input(self, loaded: LoadedModel, pipeline: Pipeline, first: Parts) -> None:
        values = first.inputs if isinstance(first.inputs, Mapping) else {"": first.inputs}
        self._tokenizer = self._images = None
        self._keys = [name for name, value in values.items() if isinstance(value, Image.Image)][:1]
        if self._items.collate:
            return
        if self._keys:
            self._images, choice = input_for(loaded, pipeline.data)
            self.plan.recipe["preprocess"] = self._images.recipe()
            self.plan.choices.append(choice)
        elif pipeline.task == "text-classification" and "input_ids" not in values:
            self._keys = [""] if "" in values else text_keys(list(values), pipeline.data.columns)
            self._tokenizer = texts.tokenizer_for(loaded, pipeline.data)
            self.plan.recipe["preprocess"] = {"max_length": self._tokenizer.max_length}
            self._columns = [name for name in self._columns if name[5:] not in self._keys]

    def _input_of(self, item: Any, parts: Parts) -> Any:
        if self._items.collate:
            return item
        if not self._keys:
            return parts.inputs
        picked = [parts.inputs[key] if key else parts.inputs for key in self._keys]
        if self._images:
            return self._images.prepare(
                picked[0].convert("RGB" if self._images.channels == 3 else "L")
            )
        return picked[0] if len(picked) == 1 else tuple(picked)

    def _label_of(self, item: Any, parts: Parts) -> Any:
        """The user's collate function may be what makes the label, so its word counts."""
        if self._items.collate is None:
            return parts.label
        labels = take_apart(self._items.collate([item])).label
        return None if labels is None else labels[0]

    def _feed(self, batch: Batch) -> list[tuple[Batch, Any]]:
        if self._items.collate:
            pieces = collated_pieces(batch, self._items.collate)
            return [(piece, take_apart(collated).inputs) for piece, collated in pieces]
        if self._tokenizer:
            return texts.fed(self._tokenizer, batch)
        if images := self._images:
            return stacked(batch, lambda pixels: images.finish(pixels.to(self._runtime.device)))
        inputs = [_as_tensors(each) for each in batch.inputs]
        try:
            return [(batch, _collated(inputs))]
        except RuntimeError:  # Their shapes differ, and only the user knows how to pad them.
            return [
                (one, _collated([each])) for one, each in zip(batch.singles(), inputs, strict=True)
            ]

    def _label_name(self, label: Any, sample: str) -> str:
        single = (
            label.reshape(()) if isinstance(label, torch.Tensor) and label.numel() == 1 else label
        )
        text = {"True": "1", "False": "0"}.get(text := scalar_text(single) or "", text)
        if not text:
            raise TrackevalError(
                f"Sample {sample} has no single label. Give single samples, not batches, as "
                "(input, label) or as a mapping with `label`: a class number or name, not one-hot."
            )
        if isinstance(label, str):
            return text
        text, names = text.removesuffix(".0"), self._own_names or []
        return names[int(text)] if text.isdecimal() and int(text) < len(names) else text

    def _match(self, labels: list[str], sample: str = "0") -> Classes:
        samples = Samples(Path("the data"), [sample] * len(labels), labels, labels, Path())
        if self._names:
            return match_classes(samples, self._outputs, None, self._names)
        if self._unnamed and not self._own_names and not labels[0].lstrip("-").isdecimal():
            raise TrackevalError(
                f"The labels are names, such as {labels[0]!r}. List all of them in the model's "
                "output order, as data.classes or as `classes=`."
            )
        if self._unnamed and self._own_names and self._outputs in (None, len(self._own_names)):
            classes = match_classes(samples, self._outputs, None, self._own_names)
            classes.choices = [replace(classes.choices[0], source="the data set", guessed=True)]
            return classes
        return match_classes(samples, self._outputs, self._settings.classes, self._stored)


def _as_tensors(value: Any) -> Any:
    """Hugging Face datasets give lists of numbers, which would otherwise be collated crosswise."""
    if isinstance(value, Mapping):
        return {name: _as_tensors(item) for name, item in value.items() if item is not None}
    if isinstance(value, tuple):
        return tuple(map(_as_tensors, value))
    numbers = isinstance(value, list) and not any(isinstance(item, str) for item in value)
    return torch.tensor(value) if numbers else value


def _collated(inputs: list[Any]) -> Any:
    batch = default_collate(inputs)
    return tuple(batch) if isinstance(inputs[0], tuple) else batch
