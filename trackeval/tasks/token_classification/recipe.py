"""A tagger's recipe: the length of its windows, and the tag of each output."""

from typing import Any

from torch import Tensor

from trackeval.data.class_lists import given_classes, output_names
from trackeval.data.schema import DataSchema
from trackeval.errors import TrackevalError, listing
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.predictor import Notes
from trackeval.predict.recipe import Recipe
from trackeval.recipes.draft import first_draft, with_length
from trackeval.recipes.independence import checked_for_independence
from trackeval.recipes.job_model import JobModel
from trackeval.tasks.token_classification.options import TaggingOptions
from trackeval.tasks.token_classification.predictor import Tagger

_REQUIRED_A_SPACE = ("Roberta", "GPT2", "Bloom", "DebertaTokenizer", "Longformer", "Bart")
"""The tokenizers that took no lists of words without `add_prefix_space`, before transformers 5."""


def resolve_recipe(model: JobModel, options: TaggingOptions, schema: DataSchema) -> Recipe:
    shown = "windows of at most {} tokens"
    recipe = with_length(first_draft(model), model, options.preprocess.max_length, shown)
    recipe = _with_spaces(recipe, model, options.preprocess.prefix_space)
    draft = Tagger(model, recipe)
    with schema.trial(draft) as examples:

        def first(sentences: list[Any]) -> Tensor:
            outputs = draft.forward(draft.collate(sentences, Notes()))
            logits: Tensor = outputs.columns["logits"][: len(sentences[0])]
            return logits

        padded = first(examples)
        recipe = checked_for_independence(
            recipe, model.runtime, padded, lambda: first(examples[:1])
        )
    own, outputs = model.checkpoint.classes, padded.shape[1]
    names = output_names(own, given_classes(options.classes)) or []
    if len(names) != outputs:
        raise TrackevalError(
            f"The model has {outputs} outputs, and there are names for {len(names)}. List its "
            "tags in data.classes."
        )
    source = "the checkpoint" if names is own else "data.classes"
    setting = ResolvedSetting("tags", f"{outputs}: {listing(names, 5)}", source)
    return recipe.changed(setting, classes=names)


def _with_spaces(recipe: Recipe, model: JobModel, stated: bool | None) -> Recipe:
    """Settle whether a space goes before each word, if the tokenizer's pieces depend on that."""
    tokenizer = model.tokenizer(recipe.preprocess["max_length"])
    bare, spaced = (
        tokenizer.encode([space + word for word in ("the", "a", "1")], is_split_into_words=True)
        for space in ("", " ")
    )
    if bare["input_ids"] == spaced["input_ids"]:
        return recipe
    space, source = stated, "data.preprocess"
    if space is None:
        space, source = model.checkpoint.preprocess.get("prefix_space"), "the checkpoint"
    if space is None:
        written_by = getattr(getattr(model.module, "config", None), "transformers_version", "")
        is_older = str(written_by).startswith(("3.", "4."))
        if is_older and type(tokenizer.inner).__name__.startswith(_REQUIRED_A_SPACE):
            return recipe
        source = (
            "the tokenizer as it was saved; set data.preprocess.prefix_space=true if the model was "
            "trained on running text"
        )
    shown = "each after a space" if space else "with no space before them"
    setting = ResolvedSetting("words", shown, source, guessed=space is None)
    return recipe.changed(setting, preprocess=recipe.preprocess | {"prefix_space": bool(space)})
