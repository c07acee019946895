"""A language model's recipe: the windows that it sees, and the proof that it is causal."""

import torch
from torch import Tensor

from trackeval.data.schema import DataSchema
from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.errors import blamed_on
from trackeval.predict.recipe import Recipe
from trackeval.predict.runtime import TOLERANCE
from trackeval.predict.tokenizers import positions
from trackeval.recipes.draft import first_draft
from trackeval.recipes.independence import checked_for_independence
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.language_modeling.logits import PiecewiseLogits
from trackeval.tasks.language_modeling.options import LanguageOptions

_USUAL_LENGTH = 1024


def resolve_recipe(model: JobModel, options: LanguageOptions, schema: DataSchema) -> Recipe:
    stated = options.preprocess.model_dump(exclude_none=True)
    stored = {} if "max_length" in stated else model.checkpoint.preprocess
    settings, limit = stored | stated, positions(model.module)
    length = int(settings.get("max_length") or min(limit, _USUAL_LENGTH))
    stride = int(settings.get("stride") or length // 2)
    if length < 2 or not stride <= length <= limit:
        raise UsageError(
            f"data.preprocess needs stride ({stride}) ≤ max_length ({length}) ≤ the "
            f"model's {limit} positions, and max_length ≥ 2. Correct them."
        )
    bos = stated.get("bos", _usual_bos(model, length, schema.takes))
    shown = (
        f"{length} tokens every {stride}, {'a BOS token first' if bos else 'no BOS token added'}"
    )
    setting = ResolvedSetting("windows", shown, "data.preprocess" if stated else "defaults")
    preprocess = {"max_length": length, "stride": stride, "bos": bos}
    with blamed_on("Running the model on a few tokens", "Check `task` and load.checkpoint."):
        return _tried(model, first_draft(model).changed(setting, preprocess=preprocess))


def _usual_bos(model: JobModel, length: int, samples: str) -> bool:
    """A document gets one, tokens stay as they are, and a long text follows its tokenizer."""
    if samples == "tokens":
        return False
    tokenizer = model.tokenizer(length)
    adds_one = tokenizer.encode("a")["input_ids"][:1] == [tokenizer.inner.bos_token_id]
    return bool(adds_one or samples == "documents")


def _tried(model: JobModel, recipe: Recipe) -> Recipe:
    """No token may see a later one: the loss would mean nothing, and padding need a mask."""
    logits = PiecewiseLogits(model.module, model.runtime)
    tokens = model.runtime.move(torch.tensor([[1, 2, 3, 4, 5, 6], [1, 2, 3, 7, 7, 7]]))

    def first(rows: Tensor) -> Tensor:
        return logits.whole(rows)[0].float()

    own, other, shared = first(tokens[:1]), first(tokens[1:]), int((tokens[0] == tokens[1]).sum())
    tolerance = TOLERANCE[model.runtime.precision] * own.abs().max()
    is_steady = (first(tokens[:1]) - own).abs().max() <= tolerance
    if is_steady and (own - other)[:shared].abs().max() > tolerance:
        raise TrackevalError(
            "The model's prediction of a token changes with the tokens after it, so it is not "
            "causal, and its perplexity would mean nothing. Check the model and `task`."
        )
    return checked_for_independence(recipe, model.runtime, first(tokens), lambda: first(tokens[:1]))
