"""A regressor's recipe: how its inputs are prepared, and what is applied to its one output."""

from trackeval.config.data_options import HeadOptions
from trackeval.data.schema import DataSchema
from trackeval.errors import TrackevalError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.recipe import Recipe
from trackeval.recipes.heads import head_trial
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.regression.predictor import ACTIVATIONS


def resolve_recipe(model: JobModel, options: HeadOptions, schema: DataSchema) -> Recipe:
    with head_trial(model, options.preprocess, schema) as trial:
        recipe, scores = trial.checked()
    if scores.shape[1] != 1:
        raise TrackevalError(
            f"{model.name}: the model has {scores.shape[1]} outputs, but regression takes one. "
            "Check `task`; for several targets, use a custom task."
        )
    return _with_activation(recipe, model)


def _with_activation(recipe: Recipe, model: JobModel) -> Recipe:
    """Follow a CrossEncoder's `predict`, unless `load.outputs` asks for the logit itself."""
    stored = model.checkpoint.activation
    if not stored or (name := stored.rpartition(".")[2]) == "Identity":
        return recipe
    if model.checkpoint.outputs == "logits":
        setting = ResolvedSetting("activation", "none", "load.outputs")
        return recipe.changed(setting, outputs="logits")
    if not stored.startswith("torch.") or name not in ACTIVATIONS:
        raise TrackevalError(
            f"{model.name}: its activation_fn is {stored!r:.80}, which is not supported. Set "
            "load.outputs=logits to score the output before it."
        )
    return recipe.changed(ResolvedSetting("activation", name, "the checkpoint"), activation=name)
