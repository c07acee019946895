"""A custom task's recipe: how its images are prepared, and whether samples may share a batch."""

from functools import partial
from typing import Any

import pyarrow as pa
import torch
from torch import Tensor

from trackeval.data.fingerprints import same_randomness
from trackeval.data.schema import DataSchema
from trackeval.errors import ProcessError
from trackeval.predict.predictor import Notes
from trackeval.predict.recipe import Recipe
from trackeval.recipes.draft import first_draft
from trackeval.recipes.images import with_images
from trackeval.recipes.independence import checked_for_independence
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.custom.interface import Task
from trackeval.tasks.custom.options import CustomOptions
from trackeval.tasks.custom.predictor import CustomPredictor


def resolve_recipe(
    model: JobModel, options: CustomOptions, schema: DataSchema, task: Task
) -> Recipe:
    """A task that cannot score a few samples, or one alone, goes unchecked."""
    recipe = first_draft(model)
    if schema.takes == "images":
        recipe = with_images(recipe, model, options.preprocess)
    draft = CustomPredictor(model, recipe, task)

    def numbers(prepared: list[Any]) -> Tensor:
        columns = draft.start(prepared, Notes()).wait().values()
        firsts = [each[0].as_py() for each in columns if pa.types.is_primitive(each.type)]
        return torch.tensor([float(x) for x in firsts if isinstance(x, int | float)] or [0.0])

    try:
        with same_randomness(), schema.trial(draft) as examples:
            alone = partial(numbers, examples[:1])
            return checked_for_independence(recipe, model.runtime, numbers(examples), alone)
    except ProcessError:
        raise
    except Exception:  # If it is a real fault, the first step reports it with its sample.
        return recipe
