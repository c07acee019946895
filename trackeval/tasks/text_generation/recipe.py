"""A generator's recipe: its decoding, its limits, and the proof that padding changes nothing."""

from typing import Any

import torch
from torch import Tensor

from trackeval.data.schema import DataSchema
from trackeval.errors import UsageError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import Doubt
from trackeval.predict.errors import blamed_on
from trackeval.predict.predictor import Notes, Predictor
from trackeval.predict.recipe import Recipe
from trackeval.predict.tokenizers import positions
from trackeval.recipes.draft import first_draft, with_generation
from trackeval.recipes.independence import checked_for_independence
from trackeval.recipes.job_model import JobModel
from trackeval.recipes.user import user_draft
from trackeval.tasks.text_generation.options import GenerationOptions
from trackeval.tasks.text_generation.predictor import Generator, UserGenerator
from trackeval.tasks.text_generation.prompts import MAX_NEW_TOKENS

_SEE_PADDING = {
    False: ("no_repeat_ngram_size", "min_length", "num_beams", "bad_words_ids"),
    True: ("encoder_no_repeat_ngram_size",),
}
"""Settings that would count a prompt's padding, by whether the model has an encoder."""
_OF_NO_NOTE = ("pad_token_id", "use_cache", "cache_implementation", "output_", "max_length")
_TRIED_TOKENS = [[3, 4], [3, 5, 6, 7, 4, 5, 6]]


def resolve_recipe(model: JobModel, options: GenerationOptions) -> Recipe:
    if model.runtime.join is not None:  # Its processes would write texts of unequal lengths.
        raise UsageError(
            "A model that FSDP shards over processes cannot generate here. Serve it with "
            "vLLM, SGLang or llama.cpp, and name that in load.endpoint."
        )
    draft = _with_limits(with_generation(first_draft(model), model), options)
    if draft.is_endpoint:
        return draft
    generator = Generator(model, draft.changed(preprocess=_length(model, options)))
    recipe, decoder = generator.recipe, generator.decoder
    ends = generator.tokenizer.inner.convert_ids_to_tokens(decoder.ends)
    recipe = recipe.changed(ResolvedSetting("end tokens", listing(ends) or "none", "the model"))
    stated = recipe.generate or {}
    unused = [
        f"{name} {value}"
        for name, value in decoder.ignored.items()
        if name not in stated and not name.startswith(_OF_NO_NOTE)
    ]
    if unused:
        source = "generation_config.json; evaluate.generate decides"
        recipe = recipe.changed(ResolvedSetting("not applied", listing(unused, 8), source))
    if stated.keys() & _SEE_PADDING[decoder.has_encoder]:
        return recipe.changed(one_at_a_time=True)
    with blamed_on("Generating after a few tokens", "Check `task` and load.checkpoint."):
        return checked_for_independence(
            recipe,
            model.runtime,
            _first_logits(generator, _TRIED_TOKENS),
            lambda: _first_logits(generator, _TRIED_TOKENS[:1]),
        )


def resolve_user_recipe(model: JobModel, options: GenerationOptions, schema: DataSchema) -> Recipe:
    """Try the user's function on two prompts, to see whether its answers depend on the batch."""
    if options.max_new_tokens:
        raise UsageError(
            "data.max_new_tokens would have no effect, since load.predictor's function sets its "
            "own limit. Remove it; load.args can pass one."
        )
    recipe = user_draft(model, options, schema).changed(limits={"stop": options.stop})
    with schema.trial(draft := UserGenerator(model, recipe)) as prompts:
        together, alone = (_first_text(draft, each) for each in (prompts, prompts[:1]))
        if together == alone:
            return recipe
        if alone == _first_text(draft, prompts[:1]):
            return recipe.changed(one_at_a_time=True)
    text = "load.predictor's function gives two answers to one prompt. Decode greedily, or seed it."
    return recipe.remarking(Doubt("unrepeatable", text))


def _with_limits(recipe: Recipe, options: GenerationOptions) -> Recipe:
    limits = {"max_new_tokens": options.max_new_tokens or MAX_NEW_TOKENS, "stop": options.stop}
    shown = f"at most {limits['max_new_tokens']} tokens"
    shown += f", up to {listing(map(repr, options.stop))}" if options.stop else ""
    source = "data.max_new_tokens" if options.max_new_tokens else "the default"
    return recipe.changed(ResolvedSetting("answers", shown, source), limits=limits)


def _length(model: JobModel, options: GenerationOptions) -> dict[str, Any]:
    """Choose how long a prompt may be, and whether a longer one is cut.

    A decoder's tokenizer often has the length of its fine-tuning, which is not its limit.
    """
    stored = model.checkpoint.preprocess
    if stated := options.preprocess.max_length or (stored.get("cut") and stored["max_length"]):
        return {"max_length": stated, "cut": True}
    has_encoder = getattr(getattr(model.module, "config", None), "is_encoder_decoder", False)
    own = model.tokenizer(None).max_length if has_encoder else positions(model.module)
    return {"max_length": own}


def _first_logits(generator: Generator, prompts: list[list[int]]) -> Tensor:
    """Return the first prompt's logits for two tokens, where they are finite."""
    seen: list[Tensor] = []
    size = len(generator.tokenizer.inner)
    prompts = [[token % size for token in prompt] for prompt in prompts]

    def keep(tokens: Tensor, scores: Tensor) -> Tensor:
        seen.append(scores[0].nan_to_num(0, 0, 0))
        return torch.full_like(scores, -torch.inf).index_fill_(1, tokens.new_tensor([5 % size]), 0)

    generator.decoder.steered(prompts, {"max_new_tokens": 2}, keep, lambda: False)
    return torch.stack(seen)


def _first_text(predictor: Predictor, prepared: list[Any]) -> str:
    return str(predictor.start(prepared, Notes()).wait()["text"][0])
