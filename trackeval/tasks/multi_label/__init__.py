"""Multi-label classification: any number of labels for each image, text or tensor."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.interface import Interface
from trackeval.evaluation.predictor import Predictor
from trackeval.predict.card import ModelCard
from trackeval.tasks.common.interface import interface_for
from trackeval.tasks.multi_label.imported import read_predictions
from trackeval.tasks.multi_label.options import MultiLabelOptions
from trackeval.tasks.multi_label.scoring import KIND, MultiLabelScoring
from trackeval.tasks.spec import Imported, Serving, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.evaluation.device import Runtime
    from trackeval.loading.checkpoint import LoadedModel


class MultiLabel(TaskSpec):
    """A model that takes `input_ids` gets a table's texts, and any other its images."""

    Options = MultiLabelOptions
    scorings = {KIND: MultiLabelScoring}
    import_keys = ("columns", "classes")

    def predictor(self, model: LoadedModel, options: Any, runtime: Runtime) -> Predictor:
        from trackeval.tasks.multi_label.predictor import Labeller

        return Labeller(model, options.preprocess, runtime)

    def dataset(self, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.common.targets import open_table
        from trackeval.tasks.multi_label.data import LabelSets

        return open_table(options, predictor, LabelSets(options, predictor))

    def python_dataset(self, items: Items, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.common.targets import open_items
        from trackeval.tasks.multi_label.data import LabelSets

        return open_items(items, options, predictor, LabelSets(options, predictor))

    def import_predictions(self, path: Path, options: Any) -> Imported:
        return read_predictions(path, options)

    def recognises(self, hints: TaskHints) -> bool:
        return hints.problem_type == "multi_label_classification"

    def interface(self, card: ModelCard) -> Interface:
        return interface_for(card, {"labels": "strings", "probabilities": "vector"})

    def serving(self) -> Serving:
        from trackeval.tasks.multi_label import serving

        return serving
