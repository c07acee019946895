"""Labels that are sets of classes, matched with the model's outputs by name."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from trackeval.data.class_lists import given_classes, output_names
from trackeval.data.tables import DataTable
from trackeval.errors import TrackevalError, listing
from trackeval.evaluation.dataset import DataInfo
from trackeval.predict.digests import json_digest
from trackeval.predict.documents import ResolvedSetting
from trackeval.tasks.common.targets import Targets
from trackeval.tasks.multi_label import labels
from trackeval.tasks.multi_label.options import MultiLabelOptions
from trackeval.tasks.multi_label.predictor import Labeller
from trackeval.tasks.multi_label.scoring import KIND, indicators, scored_columns


class LabelSets(Targets):
    """Records have the classes in sorted order, so that they do not depend on the model's."""

    kind = KIND

    def __init__(self, options: MultiLabelOptions, predictor: Labeller) -> None:
        self._named, self._recipe = options.columns, predictor.recipe
        given, own = given_classes(options.classes), predictor.model.checkpoint.classes
        self._outputs, self._numbered = output_names(own, given), given or own
        self._source = "the checkpoint" if self._outputs is own else "data.classes"
        self._first_use: dict[str, str] = {}
        self.headers = [*labels.LIST_HEADERS, *(self._numbered or ())]

    def of_table(self, table: DataTable) -> tuple[list[str], list[str]]:
        found, used = labels.read_labels(table, self._named, self._numbered)
        for row, names in enumerate(found):
            for name in names:
                self._first_use.setdefault(name, table.where(row))
        return list(map(labels.as_label, found)), used

    def of_item(self, label: Any, sample_id: str) -> str:
        entries = label.tolist() if hasattr(label, "tolist") else label
        if not isinstance(entries, list | tuple):
            raise TrackevalError(
                f"Sample {sample_id} has the label {label!r:.60}. Give a 0 or 1 for each class, or "
                "a list of names or numbers."
            )
        names, known = self._numbered or self._classes, set(self._classes)
        if labels.is_multi_hot(entries, len(names)):
            entries = labels.of_multi_hot(entries, names)
        where = f"Sample {sample_id}"
        return labels.as_label(labels.label_named(each, names, known, where) for each in entries)

    def match(self, outputs: int, info: DataInfo) -> None:
        names = self._outputs or list(map(str, range(outputs)))
        if not outputs == len(names) == len(set(names)):
            raise TrackevalError(
                f"The model has {outputs} outputs, but {self._source} has {len(set(names))} "
                "different names. Give data.classes one for each output."
            )
        if lacking := [name for name in self._first_use if name not in names]:
            raise TrackevalError(
                f"{self._first_use[lacking[0]]}: has the label {lacking[0]!r}, but the model's are "
                f"{listing(names)}. Set data.classes to their names, in the outputs' order."
            )
        self._recipe.classes, self._classes = names, sorted(names) if self._outputs else names
        self._order = [names.index(name) for name in self._classes]
        info.manifest = {"classes": self._classes}
        info.data["context"] = json_digest(sorted(names))
        source = self._source if self._outputs else "the outputs' numbers"
        shown = f"{len(names)}: {listing(names, 4)}"
        info.settings.append(ResolvedSetting("classes", shown, source))

    def score(self, labels: list[str], predictions: Mapping[str, Any]) -> Mapping[str, Any]:
        truth = indicators(list(map(json.loads, labels)), self._classes)
        logits = np.ascontiguousarray(predictions["logits"].numpy()[:, self._order])
        return scored_columns(truth, logits, self._recipe.threshold)
