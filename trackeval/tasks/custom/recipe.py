"""A custom task's recipe: how its images are prepared, and whether samples may share a batch."""

from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from trackeval.data.fingerprints import same_randomness
from trackeval.data.schema import DataSchema
from trackeval.errors import ProcessError, TrackevalError
from trackeval.predict.errors import blamed_on
from trackeval.predict.predictor import Notes, Predictions
from trackeval.predict.recipe import Recipe
from trackeval.recipes.draft import first_draft
from trackeval.recipes.images import with_images
from trackeval.recipes.independence import checked_for_independence
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.custom.interface import Task
from trackeval.tasks.custom.options import CustomOptions
from trackeval.tasks.custom.predictor import CustomPredictor
from trackeval.tasks.custom.serving_recipe import with_served_task


def resolve_recipe(
    model: JobModel, options: CustomOptions, schema: DataSchema, task: Task, reference: str | None
) -> Recipe:
    """Try the task on a few samples, to see whether they may share a batch and it can be served.

    A task that fails the trial goes unchecked and is not served.
    """
    recipe = first_draft(model)
    if schema.takes == "images":
        recipe = with_images(recipe, model, options.preprocess)
    draft = CustomPredictor(model, recipe, task)

    def scored(prepared: list[Any]) -> Predictions:
        return draft.start(prepared, Notes()).wait()

    try:
        with same_randomness(), schema.trial(draft) as examples:
            together = scored(examples)
            recipe = checked_for_independence(
                recipe, model.runtime, _numbers(together), lambda: _numbers(scored(examples[:1]))
            )
    except ProcessError:
        raise
    except Exception:  # If it is a real fault, the first step reports it with its sample.
        return recipe
    if recorded := model.checkpoint.recorded:  # An earlier run's model keeps its own `predict`.
        return recipe.changed(served_task=recorded.served_task) if recorded.served_task else recipe
    if not (reference and model.path and callable(getattr(task, "predict", None))):
        return recipe
    model.user_task = task
    try:
        with same_randomness(), blamed_on("Trying it"):
            alone = scored(examples[:1])
            return with_served_task(recipe, model, reference, examples[0], alone, options.columns)
    except ProcessError:
        raise
    except TrackevalError as error:
        return recipe.remarking(f"The model cannot be served with the task's `predict`. {error}")


def _numbers(columns: Predictions) -> Tensor:
    """Return the first sample's plain numbers."""
    firsts = [each[0].as_py() for each in columns.values() if pa.types.is_primitive(each.type)]
    return torch.tensor([float(x) for x in firsts if isinstance(x, int | float)] or [0.0])
