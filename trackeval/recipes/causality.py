"""Checking that a language model is causal, without which its likelihoods mean nothing."""

import torch
from torch import Tensor

from trackeval.errors import TrackevalError
from trackeval.predict.errors import blamed_on
from trackeval.predict.logits import PiecewiseLogits
from trackeval.predict.recipe import Recipe
from trackeval.predict.runtime import TOLERANCE
from trackeval.recipes.independence import checked_for_independence
from trackeval.recipes.job_model import JobModel


def checked_for_causality(model: JobModel, recipe: Recipe) -> Recipe:
    """Refuse a model that is not causal, and see whether its samples may share a batch."""
    with blamed_on("Running the model on a few tokens", "Check `task` and load.checkpoint."):
        return _tried(model, recipe)


def _tried(model: JobModel, recipe: Recipe) -> Recipe:
    """Check that no token sees a later one, which would make the loss meaningless."""
    logits = PiecewiseLogits(model.module, model.runtime)
    tokens = torch.tensor([[1, 2, 3, 4, 5, 6], [1, 2, 3, 7, 7, 7]]) % logits.vocabulary
    tokens = model.runtime.move(tokens)

    def first(rows: Tensor) -> Tensor:
        return logits.whole(rows)[0].float()

    own, other, shared = first(tokens[:1]), first(tokens[1:]), int((tokens[0] == tokens[1]).sum())
    tolerance = TOLERANCE[model.runtime.precision] * own.abs().max()
    is_steady = (first(tokens[:1]) - own).abs().max() <= tolerance
    if is_steady and (own - other)[:shared].abs().max() > tolerance:
        raise TrackevalError(
            "The model's prediction of a token changes with the tokens after it, so it is not "
            "causal, and its likelihoods would mean nothing. Check the model and `task`."
        )
    return checked_for_independence(recipe, model.runtime, first(tokens), lambda: first(tokens[:1]))
