"""Regression: one number for each image, text or tensor."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.config.data_options import HeadOptions
from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.interface import Interface
from trackeval.evaluation.predictor import Predictor
from trackeval.predict.card import ModelCard
from trackeval.tasks.common.interface import interface_for
from trackeval.tasks.regression.imported import read_predictions
from trackeval.tasks.regression.scoring import RegressionScoring
from trackeval.tasks.spec import Imported, Serving, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.evaluation.device import Runtime
    from trackeval.loading.checkpoint import LoadedModel


class Regression(TaskSpec):
    """A model that takes `input_ids` gets a table's texts, and any other its images."""

    Options = HeadOptions
    scorings = {"regression": RegressionScoring}
    import_keys = ("columns",)

    def predictor(self, model: LoadedModel, options: Any, runtime: Runtime) -> Predictor:
        from trackeval.tasks.regression.predictor import Regressor

        return Regressor(model, options.preprocess, runtime, None)

    def dataset(self, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.common.targets import open_table
        from trackeval.tasks.regression.data import Numbers

        return open_table(options, predictor, Numbers(options.columns))

    def python_dataset(self, items: Items, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.common.targets import open_items
        from trackeval.tasks.regression.data import Numbers

        return open_items(items, options, predictor, Numbers(options.columns))

    def import_predictions(self, path: Path, options: Any) -> Imported:
        return read_predictions(path, options.columns)

    def recognises(self, hints: TaskHints) -> bool:
        return hints.problem_type == "regression"

    def interface(self, card: ModelCard) -> Interface:
        return interface_for(card, {"prediction": "double"})

    def serving(self) -> Serving:
        from trackeval.tasks.regression import serving

        return serving
