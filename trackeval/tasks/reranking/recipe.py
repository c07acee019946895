"""A cross-encoder's recipe: how long a pair may be, and what is applied to its one output."""

from trackeval.config.data_options import InputPreprocess
from trackeval.data.schema import DataSchema
from trackeval.errors import TrackevalError
from trackeval.predict.recipe import Recipe
from trackeval.recipes.heads import head_trial, with_activation
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.reranking.options import RerankingOptions


def resolve_recipe(model: JobModel, options: RerankingOptions, schema: DataSchema) -> Recipe:
    length = InputPreprocess(max_length=options.preprocess.max_length)
    with head_trial(model, length, schema) as trial:
        recipe, scores = trial.checked()
    if scores.shape[1] != 1:
        raise TrackevalError(
            f"{model.name}: the model has {scores.shape[1]} outputs, but a reranker has one. Check "
            "`task`, or make one score of them in a function of yours, as load.predictor."
        )
    # sentence-transformers applies a sigmoid to a transformers model that names no activation.
    is_transformer = model.loaded.architecture.startswith("transformers:")
    return with_activation(recipe, model, "torch.nn.Sigmoid" if is_transformer else None)
