"""A task that the user wrote: a class with `metrics` and a `score` method."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from trackeval.predict.interface import Interface, interface_for
from trackeval.predict.recipe import Recipe
from trackeval.tasks.custom.interface import Task
from trackeval.tasks.custom.options import CustomOptions
from trackeval.tasks.custom.scoring import CustomScoring
from trackeval.tasks.spec import TaskSpec
from trackeval.usercode.importing import make_object

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.data.schema import DataSchema, OpenedData
    from trackeval.predict.model import Model
    from trackeval.predict.predictor import Predictor
    from trackeval.recipes.job_model import JobModel


class CustomTask(TaskSpec[CustomOptions]):
    """Runs the user's `Task`, given as an object or as a reference to their code."""

    Options = CustomOptions
    scorings = {"own": CustomScoring}
    predictor_path = f"{__name__}.served:TaskPredictor"

    def __init__(self, task: Any) -> None:
        self._given = task

    def open_data(self, model: JobModel, options: CustomOptions, items: Items | None) -> OpenedData:
        from trackeval.tasks.custom.data import open_data

        return open_data(model, options, items, self._task)

    def resolve_recipe(self, model: JobModel, options: CustomOptions, schema: DataSchema) -> Recipe:
        from trackeval.tasks.custom.recipe import resolve_recipe

        reference = self._given if isinstance(self._given, str) else None
        return resolve_recipe(model, options, schema, self._task, reference)

    def predictor(self, model: Model, recipe: Recipe) -> Predictor:
        """Run a pipeline's task by its `score`, and a stored model's by its `predict`."""
        from trackeval.tasks.custom.predictor import CustomPredictor

        if self._given is None:
            return super().predictor(model, recipe)
        return CustomPredictor(model, recipe, self._task)

    def interface(self, recipe: Recipe) -> Interface:
        assert recipe.served_task is not None
        return interface_for(recipe, recipe.served_task.outputs)

    @cached_property
    def _task(self) -> Task:
        task: Task = make_object(self._given) if isinstance(self._given, str) else self._given
        return task
