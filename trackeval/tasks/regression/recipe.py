"""A regressor's recipe: how its inputs are prepared, and what is applied to its one output."""

from trackeval.config.data_options import HeadOptions
from trackeval.data.schema import DataSchema
from trackeval.errors import TrackevalError
from trackeval.predict.recipe import Recipe
from trackeval.recipes.heads import head_trial, with_activation
from trackeval.recipes.job_model import JobModel


def resolve_recipe(model: JobModel, options: HeadOptions, schema: DataSchema) -> Recipe:
    with head_trial(model, options.preprocess, schema) as trial:
        recipe, scores = trial.checked()
    if scores.shape[1] != 1:
        raise TrackevalError(
            f"{model.name}: the model has {scores.shape[1]} outputs, but regression takes one. "
            "Check `task`; for several targets, use a custom task."
        )
    return with_activation(recipe, model)
