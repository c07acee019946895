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


def resolve_recipe(model: JobModel, options: TaggingOptions, schema: DataSchema) -> Recipe:
    shown = "windows of at most {} tokens"
    recipe = with_length(first_draft(model), model, options.preprocess.max_length, shown)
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
