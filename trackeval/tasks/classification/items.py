"""The user's own data set, with its labels matched as they come."""

from dataclasses import replace
from typing import Any

from torch import Tensor

from trackeval.data.items import Items, SampleParts, scalar_text, take_apart
from trackeval.data.samples import is_ignored
from trackeval.errors import TrackevalError
from trackeval.evaluation.dataset import Batch
from trackeval.evaluation.predictor import Predictions
from trackeval.tasks.classification.classes import Classes, DataLabels, match_classes
from trackeval.tasks.classification.labelled import Labelled
from trackeval.tasks.classification.options import ClassificationOptions
from trackeval.tasks.classification.predictor import Classifier
from trackeval.tasks.common.head_items import HeadItems


class LabelledItems(Labelled, HeadItems):
    """Samples whose label is a class's number or name."""

    def __init__(self, items: Items, options: ClassificationOptions, predictor: Classifier) -> None:
        super().__init__(items, "classification", options.columns, predictor)
        self._given, self._stored = options.classes, predictor.model.checkpoint.classes
        self._own_names, self._ignore = items.class_names(), options.ignore
        self._order = predictor.model.checkpoint.class_order

        samples = [items.first, *items.neighbours]
        labels = (self._label_name(each, take_apart(each), "0") for each in samples)
        label, self._outputs = next(filter(None, labels), "0"), self.probe(predictor)
        classes = self._first_classes(label)
        self._names, self._index = classes.names, dict[str, int]()
        self.set_classes(classes, predictor, self._outputs)

    def describe(self, item: Any, parts: SampleParts, sample_id: str) -> dict[str, Any] | None:
        if (name := self._label_name(item, parts, sample_id)) is None:
            return None
        if name not in self._index:
            labels = DataLabels("the data", {name: sample_id})
            self._index |= match_classes(labels, self._outputs, None, self._names).index
        return {"label_name": name, "label": self._index[name]} | self.text_of(item, sample_id)

    def predict(self, predictor: Classifier, batch: Batch) -> Predictions:
        return super().predict(
            predictor, replace(batch, inputs=list(map(self.input_of, batch.inputs)))
        )

    def _label_name(self, item: Any, parts: SampleParts, sample_id: str) -> str | None:
        """None if it is one of `data.ignore`."""
        label = self.label_of(item, parts)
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
