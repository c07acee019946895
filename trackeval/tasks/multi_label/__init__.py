"""Multi-label classification: any number of labels for each image, text or tensor."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trackeval.predict.interface import Interface, interface_for
from trackeval.predict.recipe import Recipe
from trackeval.predict.thresholds import sigmoid
from trackeval.runs.run import StoredRun
from trackeval.tasks.multi_label.imported import read_predictions
from trackeval.tasks.multi_label.options import MultiLabelOptions
from trackeval.tasks.multi_label.scoring import KIND, MultiLabelScoring
from trackeval.tasks.reproduction import Reproduction, Row, reproduce_number
from trackeval.tasks.spec import Imported, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel


class MultiLabel(TaskSpec[MultiLabelOptions]):
    """The task of choosing any number of labels, for a table's texts or images or for tensors."""

    Options = MultiLabelOptions
    scorings = {KIND: MultiLabelScoring}
    predictor_path = f"{__name__}.predictor:Labeller"
    user_predictor = "UserLabeller"
    import_keys = ("columns", "classes", "images")

    def open_data(
        self, model: JobModel, options: MultiLabelOptions, items: Items | None
    ) -> OpenedData:
        from trackeval.tasks.multi_label.data import open_data

        return open_data(model, options, items)

    def resolve_recipe(
        self, model: JobModel, options: MultiLabelOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.multi_label.recipe import resolve_recipe

        return resolve_recipe(model, options, schema)

    def resolve_user_recipe(
        self, model: JobModel, options: MultiLabelOptions, schema: DataSchema
    ) -> Recipe:
        from trackeval.tasks.multi_label.recipe import for_function

        return for_function(model, options, *self._tried_function(model, options, schema))

    def with_threshold(
        self, recipe: Recipe, value: float | None, options: MultiLabelOptions, schema: DataSchema
    ) -> Recipe:
        return recipe.changed(threshold=value)

    def import_predictions(self, path: Path, options: MultiLabelOptions) -> Imported:
        return read_predictions(path, options)

    def recognises(self, hints: TaskHints) -> bool:
        return hints.problem_type == "multi_label_classification"

    def interface(self, recipe: Recipe) -> Interface:
        return interface_for(recipe, {"labels": "strings", "probabilities": "vector"})

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        order = [(predictor.recipe.classes or []).index(name) for name in run.classes]

        def both(record: Row, request: Row) -> tuple[float, float]:
            now = sigmoid(predictor.answer([request])["logits"].double().numpy()[0, order])
            then = sigmoid(np.array(record["logits"]))
            furthest = np.abs(now - then).argmax()
            return now[furthest], then[furthest]

        return reproduce_number(run, "a label's probability", both, tolerance)
