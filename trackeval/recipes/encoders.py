"""How an encoder turns texts into vectors: `data.preprocess`, laid over its own settings."""

from typing import Any

from pydantic import ValidationError
from torch import Tensor

from trackeval.config.data_options import EncoderPreprocess
from trackeval.data.schema import DataSchema
from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.encoder import Encoder, Encoding, encodes_itself, towers_of
from trackeval.predict.passages import Passage
from trackeval.predict.predictor import Notes
from trackeval.predict.recipe import Recipe
from trackeval.predict.towers import DualEncoder
from trackeval.recipes.draft import first_draft
from trackeval.recipes.independence import checked_for_independence
from trackeval.recipes.job_model import JobModel


def encoder_recipe(
    model: JobModel, given: EncoderPreprocess, schema: DataSchema, *, symmetric: bool
) -> Recipe:
    """Work out an encoder's recipe. If `symmetric`, both sides get the default prompt."""
    if encodes_itself(model):
        return first_draft(model).changed(preprocess={"similarity": _own_similarity(model, given)})
    towers, stated = towers_of(model), given.model_dump(exclude_none=True)
    own = dict(towers.query.settings)
    prompt = own.pop("default_prompt", "")
    if symmetric:
        prompt = stated.get("query_prompt", prompt)
        own |= {"query_prompt": prompt, "passage_prompt": prompt, "title": "space"}
    known = own | model.checkpoint.preprocess
    encoding = _validated(known | stated, towers)
    words = [f"{encoding.pooling} pooling", encoding.similarity]
    most = model.tokenizer(encoding.max_length, towers.passage).max_length
    words.append(f"at most {most} tokens")
    prompts = (encoding.query_prompt, encoding.passage_prompt)
    words.append("prompts {!r} and {!r}".format(*prompts) if any(prompts) else "no prompts")
    guessed = "similarity" not in known | stated
    sources = {"the checkpoint": known, "data.preprocess": stated, "defaults": guessed}
    source = " and ".join(name for name, used in sources.items() if used)
    setting = ResolvedSetting("encoding", ", ".join(words), source, guessed)
    return _tried(
        model, first_draft(model).changed(setting, preprocess=encoding.model_dump()), schema
    )


def _tried(model: JobModel, recipe: Recipe, schema: DataSchema) -> Recipe:
    """Try each tower on a text, alone and padded, with no prompt to hide the difference."""
    plain = recipe.preprocess | {"query_prompt": "", "passage_prompt": "", "title": "space"}
    draft, towers = Encoder(model, recipe.changed(preprocess=plain)), towers_of(model)

    def shortest(inputs: list[Any]) -> Tensor:
        return draft.encode(draft.collate(inputs, Notes())[-1])[-1]

    def check(recipe: Recipe, inputs: list[Any]) -> Recipe:
        padded = shortest(inputs)
        return checked_for_independence(recipe, model.runtime, padded, lambda: shortest(inputs[:1]))

    with schema.trial(draft) as examples:
        texts = [each if isinstance(each, str) else each[0] for each in examples]
        recipe = check(recipe, texts)
        if towers.passage is not towers.query:
            recipe = check(recipe, [Passage("", "", each) for each in texts])
    return recipe


def _own_similarity(model: JobModel, given: EncoderPreprocess) -> str:
    own = getattr(model.module, "similarity_fn_name", None)
    if (similarity := given.similarity or own or "cosine") not in ("cosine", "dot"):
        raise UsageError(
            f"The model's similarity, {similarity}, is not supported. Set "
            "data.preprocess.similarity to cosine or dot."
        )
    return str(similarity)


def _validated(values: dict[str, Any], model: DualEncoder) -> Encoding:
    try:
        return Encoding.model_validate(values)
    except ValidationError as error:
        key = error.errors()[0]["loc"][0]
        problem = (
            f"its {key} {values[str(key)]!r} is not supported"
            if key in values
            else "does not say how it pools"
        )
        raise TrackevalError(
            f"{model.query.folder}: {problem}. Set data.preprocess as in training, such as "
            "{pooling: mean, similarity: cosine, query_prompt: 'query: ', passage_prompt: "
            "'passage: '}."
        ) from None
