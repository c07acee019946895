"""A recognizer's recipe: its rate, its decoding, and what it is told of the language."""

from typing import Any

import torch

from trackeval.data.languages import language_code
from trackeval.data.schema import DataSchema
from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.predictor import Notes
from trackeval.predict.recipe import Recipe
from trackeval.recipes.draft import first_draft, with_generation
from trackeval.recipes.independence import checked_for_independence
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.speech.options import SpeechOptions
from trackeval.tasks.speech.predictor import UserRecognizer, is_ctc, language_token

_ENCODER_DECODERS = ("whisper", "moonshine", "speech_to_text", "speecht5", "speech-encoder-decoder")
"""The families of models that transcribe without a prompt from their processor."""
_USUAL_RATE = 16_000
_ENGLISH_VOCABULARY = 51_864  # A Whisper with more tokens is multilingual.
_OWN_CODE = "Run it in a function of yours, and name that in load.predictor."


def resolve_recipe(model: JobModel, options: SpeechOptions) -> Recipe:
    family = getattr(getattr(model.module, "config", None), "model_type", None)
    generates = family in _ENCODER_DECODERS and hasattr(model.module, "generate")
    if not (generates or is_ctc(model.module)):
        raise TrackevalError(
            f"{model.name}: a {type(model.module).__name__} is neither one of transformers' CTC "
            f"models nor an encoder-decoder that transcribes without a prompt. {_OWN_CODE}"
        )
    rate = model.feature_extractor.sampling_rate
    if options.preprocess.sampling_rate not in (None, rate):
        raise UsageError(f"The model takes {rate} Hz. Remove data.preprocess.sampling_rate.")
    recipe = _with_rate(first_draft(model), rate, "the checkpoint")
    if generates:
        recipe = with_generation(recipe, model)
        if (recipe.generate or {}).get("do_sample"):
            raise UsageError("A transcript is not sampled. Remove evaluate.generate.do_sample.")
    limits = {"language": options.language, "max_new_tokens": model.generate.max_new_tokens}
    return recipe.changed(*_language(model, options.language), limits=_stated(limits))


def resolve_user_recipe(model: JobModel, options: SpeechOptions, schema: DataSchema) -> Recipe:
    """Try the user's function on two clips, to see whether it pads one to the other's length."""
    stated = options.preprocess.sampling_rate
    rate = stated or model.checkpoint.preprocess.get("sampling_rate") or _USUAL_RATE
    recipe = first_draft(model).changed(preprocess={"input": "audio"})
    recipe = _with_rate(recipe, rate, "data.preprocess" if stated else "the default")
    recipe = recipe.changed(limits=_stated({"language": options.language}))
    draft = UserRecognizer(model, recipe)
    with schema.trial(draft) as clips:

        def first(prepared: list[Any]) -> torch.Tensor:
            text = draft.start(prepared, Notes()).wait()["text"][0]
            return torch.tensor([0.0, *text.encode()])

        if not clips:  # They cannot be read, which the run will say.
            return recipe.changed(one_at_a_time=True)
        return checked_for_independence(
            recipe, model.runtime, first(clips), lambda: first(clips[:1])
        )


def _with_rate(recipe: Recipe, rate: int, source: str) -> Recipe:
    setting = ResolvedSetting("audio", f"one channel at {rate:,} Hz", source)
    return recipe.changed(setting, preprocess=recipe.preprocess | {"sampling_rate": rate})


def _stated(limits: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in limits.items() if value}


def _language(model: JobModel, stated: str | None) -> list[ResolvedSetting]:
    own = getattr(model.tokenizer(None).inner, "target_lang", None)
    if stated and own and stated != language_code(own):
        raise UsageError(
            f"data.language is {stated}, but the checkpoint is set up for {own}. Save it with that "
            "language's adapter and vocabulary, or remove data.language."
        )
    settings: Any = getattr(model.module, "generation_config", None)
    if not getattr(settings, "lang_to_id", None) or not getattr(settings, "is_multilingual", True):
        if stated and getattr(model.module.config, "model_type", "") == "whisper":
            _refuse_untold(model)
        return (
            [ResolvedSetting("language", f"{stated}; the model is not told", "data.language")]
            if stated
            else []
        )
    if stated:
        if language_token(settings, stated) is None:
            raise UsageError(f"data.language: the model knows no {stated!r}. Give a code, as en.")
        return [ResolvedSetting("language", stated, "data.language")]
    own = getattr(settings, "language", None)
    return [ResolvedSetting("language", str(own or "detected in each clip"), "the checkpoint")]


def _refuse_untold(model: JobModel) -> None:
    config: Any = model.module.config
    if config.vocab_size > _ENGLISH_VOCABULARY:
        raise TrackevalError(
            f"{model.name}: its generation_config.json has no lang_to_id, so the model cannot be "
            "told data.language. Copy that file from the model that it was fine-tuned from."
        )
