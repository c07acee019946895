"""Labels that are sets of classes, matched with the model's outputs by name."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from trackeval.data.class_lists import given_classes
from trackeval.data.composed import ComposedDataset, Targets
from trackeval.data.dataset import Batch, DataInfo, Dataset, Sample
from trackeval.data.items import Items
from trackeval.data.labelled import open_labelled
from trackeval.data.samples import TableReading
from trackeval.data.schema import OpenedData
from trackeval.data.tables import DataTable
from trackeval.errors import TrackevalError, listing
from trackeval.predict.digests import json_digest
from trackeval.predict.predictor import Predictions, Predictor
from trackeval.predict.recipe import Recipe
from trackeval.recipes.heads import usual_input
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.multi_label import labels
from trackeval.tasks.multi_label.options import MultiLabelOptions
from trackeval.tasks.multi_label.scoring import KIND, indicators, scored_columns


def open_data(model: JobModel, options: MultiLabelOptions, items: Items | None) -> OpenedData:
    numbered = given_classes(options.classes) or model.checkpoint.classes
    first_uses: dict[str, str] = {}

    def read_labels(table: DataTable) -> tuple[list[str], list[str]]:
        found, used = labels.read_labels(table, options.columns, numbered)
        for row, names in enumerate(found):
            for name in names:
                first_uses.setdefault(name, table.where(row))
        return list(map(labels.as_label, found)), used

    headers = [*labels.LIST_HEADERS, *(numbered or ())]
    reading = TableReading(options.columns, (), False, read_labels, headers)
    takes, decoding = usual_input(model, options, items), model.runtime.decoding
    source, inputs = open_labelled(options, items, takes, reading, decoding)

    def read_for(predictor: Predictor) -> Dataset:
        targets = LabelSets(predictor.recipe, numbered, first_uses)
        return ComposedDataset(source, inputs, targets, predictor)

    return OpenedData(inputs.schema(), read_for)


class LabelSets(Targets):
    """Gives each record its labels, with the classes sorted whatever the model's order.

    `numbered` names the data's numbers. `first_uses` has a place for each listed label.
    """

    kind = KIND

    def __init__(
        self, recipe: Recipe, numbered: list[str] | None, first_uses: Mapping[str, str]
    ) -> None:
        names = recipe.classes or []
        if lacking := [name for name in first_uses if name not in names]:
            raise TrackevalError(
                f"{first_uses[lacking[0]]}: has the label {lacking[0]!r}, but the model's are "
                f"{listing(names)}. Set data.classes to their names, in the outputs' order."
            )
        are_numbers = not numbered and names == list(map(str, range(len(names))))
        self._classes = names if are_numbers else sorted(names)
        self._numbered, self._threshold = numbered or names, recipe.threshold
        self._order = [names.index(name) for name in self._classes]

    def describe(self, info: DataInfo) -> None:
        info.manifest = {"classes": self._classes}
        info.data["context"] = json_digest(sorted(self._classes))

    def read(self, sample: Sample) -> None:
        if "label_name" in sample.row:
            return
        label, where = sample.target, f"Sample {sample.id}"
        entries = label.tolist() if hasattr(label, "tolist") else label
        if not isinstance(entries, list | tuple):
            raise TrackevalError(
                f"{where} has the label {label!r:.60}. Give a 0 or 1 for each class, or a list of "
                "names or numbers."
            )
        names, known = self._numbered, set(self._classes)
        if labels.is_multi_hot(entries, len(names)):
            entries = labels.of_multi_hot(entries, names)
        named = (labels.label_named(each, names, known, where) for each in entries)
        sample.row["label_name"] = labels.as_label(named)

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        truth = indicators([json.loads(row["label_name"]) for row in batch.rows], self._classes)
        logits = np.ascontiguousarray(predictions["logits"].numpy()[:, self._order])
        return scored_columns(truth, logits, self._threshold)
