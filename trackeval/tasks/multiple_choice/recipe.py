"""How a model is asked its questions: with which first tokens, and whether in its chat template."""

from trackeval.errors import UsageError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.recipe import Recipe
from trackeval.predict.tokenizers import Tokenizer, positions
from trackeval.recipes.causality import checked_for_causality
from trackeval.recipes.draft import first_draft
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.multiple_choice.options import ChoiceOptions


def resolve_recipe(model: JobModel, options: ChoiceOptions) -> Recipe:
    if getattr(getattr(model.module, "config", None), "is_encoder_decoder", False):
        raise UsageError(
            f"{model.name}: is an encoder-decoder, and multiple-choice takes causal models. Score "
            "its answers with task=text-generation."
        )
    tokenizer, asked = model.tokenizer(None), options.preprocess
    if asked.chat and not tokenizer.inner.chat_template:
        raise UsageError(
            f"{model.name}: has no chat template. Save the tokenizer with the one that the model "
            "was trained with, or remove data.preprocess.chat."
        )
    start = _start(tokenizer, asked.bos)
    first = " ".join(tokenizer.inner.convert_ids_to_tokens(start))
    shown = "in the chat template" if asked.chat else "as plain text, a space before each choice"
    setting = ResolvedSetting(
        "questions",
        f"{shown}, " + (f"{first} first" if start else "no BOS token added"),
        "data.preprocess" if asked.model_fields_set else "defaults and the tokenizer",
    )
    preprocess = {"chat": asked.chat, "bos": bool(start), "start": start}
    preprocess["max_length"] = positions(model.module)
    return checked_for_causality(model, first_draft(model).changed(setting, preprocess=preprocess))


def _start(tokenizer: Tokenizer, bos: object) -> list[int]:
    """Return the tokens before each question: unless `bos` is stated, the tokenizer's own."""
    bare = tokenizer.encode("a", add_special_tokens=False)["input_ids"]
    whole: list[int] = tokenizer.encode("a")["input_ids"]
    own = whole[: whole.index(bare[0])] if bare and bare[0] in whole else []
    if bos is None or (bos and own):
        return own
    inner = tokenizer.inner
    token = inner.eos_token_id if inner.bos_token_id is None else inner.bos_token_id
    if bos and token is None:
        raise UsageError("The tokenizer has no BOS or EOS token. Remove data.preprocess.bos.")
    return [token] if bos else []
