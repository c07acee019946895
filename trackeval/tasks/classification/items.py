"""The user's own data set, with its labels matched as they come."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from PIL import Image
from torch import Tensor

from trackeval.data.items import Items, SampleParts, scalar_text, shortest_first, take_apart
from trackeval.data.samples import is_ignored
from trackeval.data.texts import text_columns, text_keys
from trackeval.errors import TrackevalError
from trackeval.evaluation.dataset import Batch
from trackeval.evaluation.predictor import Predictions
from trackeval.loading.tokenizers import padded_batch
from trackeval.tasks.classification.classes import Classes, DataLabels, match_classes
from trackeval.tasks.classification.inputs import (
    BatchMaker,
    CollatedInputs,
    TensorInputs,
    describe_tensors,
)
from trackeval.tasks.classification.labelled import Labelled
from trackeval.tasks.classification.options import ClassificationOptions
from trackeval.tasks.classification.predictor import Classifier
from trackeval.tasks.common.items import ItemDataset
from trackeval.utils.usercode import blamed_on


class LabelledItems(Labelled, ItemDataset):
    """Its first sample tells what the inputs are: images, texts, or prepared tensors."""

    def __init__(self, items: Items, options: ClassificationOptions, predictor: Classifier) -> None:
        super().__init__(items, "classification")
        self._given, self._stored = options.classes, predictor.model.checkpoint.classes
        self._own_names, self._ignore = items.class_names(), options.ignore
        self._order = predictor.model.checkpoint.class_order
        self._keys: list[str] = []
        """Of a sample's named inputs, those that are its image or its text."""
        self._has_texts = False
        predictor.batch_maker = self._choose_inputs(options, predictor)
        self.info.columns = ["label_name", *self.columns]

        samples = [items.first, *items.neighbours]
        labels = (self._label_name(each, take_apart(each), "0") for each in samples)
        label = next(filter(None, labels), "0")
        with blamed_on("Running the model on the first sample", "Check what the data set returns."):
            inputs = shortest_first(list(map(self._input_of, samples)))
            self._outputs = predictor.probe(padded_batch(inputs) if self._has_texts else inputs)
        classes = self._first_classes(label)
        self._names, self._index = classes.names, dict[str, int]()
        self.set_classes(classes, predictor, self._outputs)

    def describe(self, item: Any, parts: SampleParts, sample_id: str) -> dict[str, Any] | None:
        if (name := self._label_name(item, parts, sample_id)) is None:
            return None
        if name not in self._index:
            labels = DataLabels("the data", {name: sample_id})
            self._index |= match_classes(labels, self._outputs, None, self._names).index
        columns = {"label_name": name, "label": self._index[name]}
        with blamed_on(f"Reading sample {sample_id}"):
            return columns | text_columns(self._input_of(item)) if self._has_texts else columns

    def content(self, item: Any) -> Any:
        """A mapping's texts are columns to slice on, which the model never sees."""
        inputs = self._input_of(item)
        if isinstance(inputs, Mapping) and not self.items.collate:
            return {name: value for name, value in inputs.items() if not isinstance(value, str)}
        return inputs

    def predict(self, predictor: Classifier, batch: Batch) -> Predictions:
        return super().predict(
            predictor, replace(batch, inputs=list(map(self._input_of, batch.inputs)))
        )

    def _choose_inputs(self, options: ClassificationOptions, predictor: Classifier) -> BatchMaker:
        if self.items.collate:
            return CollatedInputs(self.items.collate)
        named = _named_inputs(self.items.first)
        if images := [name for name, value in named.items() if isinstance(value, Image.Image)]:
            self._keys = images[:1]
            return predictor.images
        if predictor.takes == "texts" and "input_ids" not in named:
            self._keys = [""] if "" in named else text_keys(list(named), options.columns)
            self.columns = [n for n in self.columns if n.removeprefix("data.") not in self._keys]
            self._has_texts = predictor.card.raw_texts = True
            return predictor.texts
        predictor.card.tensors = describe_tensors(take_apart(self.items.first).inputs)
        return TensorInputs()

    def _input_of(self, item: Any) -> Any:
        if self.items.collate:
            return item
        if not self._keys:
            return take_apart(item).inputs
        picked = tuple(_named_inputs(item)[key] for key in self._keys)
        return picked[0] if len(picked) == 1 else picked

    def _label_name(self, item: Any, parts: SampleParts, sample_id: str) -> str | None:
        """None if it is one of `data.ignore`."""
        label = parts.label
        if self.items.collate:  # The function may be what makes the label, so its word counts.
            labels = take_apart(self.items.collate([item])).label
            label = None if labels is None else labels[0]
        if isinstance(label, Tensor) and label.numel() == 1:
            label = label.reshape(())
        text = scalar_text(label)
        if text is not None and is_ignored(text, self._ignore):
            return None
        if not text:
            raise TrackevalError(
                f"Sample {sample_id} has no single label. Give single samples, not batches, as "
                "(input, label) or as a mapping with `label`: a class number or name, not one-hot."
            )
        text = {"True": "1", "False": "0"}.get(text, text)
        if isinstance(label, str):
            return text
        text, names = text.removesuffix(".0"), self._own_names or []
        name = names[int(text)] if text.isdecimal() and int(text) < len(names) else text
        return None if name in self._ignore else name

    def _first_classes(self, label: str) -> Classes:
        """Only the first label is known yet, unless the data set names its classes."""
        labels, names = DataLabels("the data", {label: "0"}), self._own_names
        if self._given is not None or self._stored is not None:
            return match_classes(labels, self._outputs, self._given, self._stored)
        if not names and not label.lstrip("-").isdecimal():
            raise TrackevalError(
                f"The labels are names, such as {label!r}. List all of them in the model's "
                "output order, as data.classes or as `classes=`."
            )
        if names:
            labels = DataLabels("the data", dict.fromkeys(names, "0"), unknown_order=self._order)
        if not names or self._order or self._outputs not in (None, len(names)):
            return match_classes(labels, self._outputs, None, None)
        classes = match_classes(labels, self._outputs, None, names)
        classes.settings = [replace(classes.settings[0], source="the data set", guessed=True)]
        return classes


def _named_inputs(item: Any) -> Mapping[str, Any]:
    inputs = take_apart(item).inputs
    return inputs if isinstance(inputs, Mapping) else {"": inputs}
