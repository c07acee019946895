"""Regression: one number for each image, text or tensor."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from trackeval.config.data_options import HeadOptions
from trackeval.predict.interface import Interface, interface_for
from trackeval.predict.recipe import Recipe
from trackeval.runs.run import StoredRun
from trackeval.tasks.regression.imported import read_predictions
from trackeval.tasks.regression.scoring import RegressionScoring
from trackeval.tasks.reproduction import Reproduction, Row, reproduce_number
from trackeval.tasks.spec import Imported, TaskHints, TaskSpec

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel


class Regression(TaskSpec[HeadOptions]):
    """The task of predicting a number, from a table's texts or images as the model takes them."""

    Options = HeadOptions
    scorings = {"regression": RegressionScoring}
    predictor_path = f"{__name__}.predictor:Regressor"
    user_predictor = "UserRegressor"
    import_keys = ("columns", "images")

    def open_data(self, model: JobModel, options: HeadOptions, items: Items | None) -> OpenedData:
        from trackeval.tasks.regression.data import open_data

        return open_data(model, options, items)

    def resolve_recipe(self, model: JobModel, options: HeadOptions, schema: DataSchema) -> Recipe:
        from trackeval.tasks.regression.recipe import resolve_recipe

        return resolve_recipe(model, options, schema)

    def import_predictions(self, path: Path, options: HeadOptions) -> Imported:
        return read_predictions(path, options.columns)

    def recognises(self, hints: TaskHints) -> bool:
        return hints.problem_type == "regression"

    def interface(self, recipe: Recipe) -> Interface:
        return interface_for(recipe, {"prediction": "double"})

    def reproduce(self, predictor: Predictor, run: StoredRun, tolerance: float) -> Reproduction:
        def both(record: Row, request: Row) -> tuple[float, float]:
            return float(predictor.answer([request])["prediction"][0]), record["prediction"]

        return reproduce_number(run, "the prediction", both, tolerance)
