"""A task that the user wrote: a class with `metrics` and a `score` method."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.predictor import Predictor
from trackeval.tasks.custom.options import CustomOptions
from trackeval.tasks.custom.scoring import CustomScoring
from trackeval.tasks.spec import TaskSpec
from trackeval.utils.usercode import make_object

if TYPE_CHECKING:
    from trackeval.data.items import Items
    from trackeval.evaluation.device import Runtime
    from trackeval.loading.checkpoint import LoadedModel


class CustomTask(TaskSpec):
    """Runs the user's `Task`, given as an object or as a reference to their code."""

    Options = CustomOptions
    scorings = {"own": CustomScoring}

    def __init__(self, task: Any) -> None:
        self._task = task

    def predictor(self, model: LoadedModel, options: Any, runtime: Runtime) -> Predictor:
        from trackeval.tasks.custom.predictor import CustomPredictor

        task = make_object(self._task) if isinstance(self._task, str) else self._task
        return CustomPredictor(model, task, runtime)

    def dataset(self, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.custom.data import open_files

        return open_files(options, predictor)

    def python_dataset(self, items: Items, options: Any, predictor: Any) -> Dataset:
        from trackeval.tasks.custom.data import CustomItems

        return CustomItems(items, options, predictor)
