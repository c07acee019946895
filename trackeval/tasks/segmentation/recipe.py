"""A segmenter's recipe: how its images are prepared, and what its outputs are."""

from typing import Any

from torch import Tensor

from trackeval.data.class_lists import given_classes
from trackeval.data.schema import DataSchema
from trackeval.errors import TrackevalError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.predictor import Notes
from trackeval.predict.recipe import Recipe
from trackeval.predict.user import Answer, entry
from trackeval.recipes.draft import first_draft, with_stated_outputs
from trackeval.recipes.images import with_whole_images
from trackeval.recipes.independence import with_image_batches
from trackeval.recipes.job_model import JobModel
from trackeval.recipes.last_operations import SIGMOID, operations_after_last_layer
from trackeval.tasks.segmentation.options import SegmentationOptions
from trackeval.tasks.segmentation.predictor import Segmenter


def resolve_recipe(model: JobModel, options: SegmentationOptions, schema: DataSchema) -> Recipe:
    recipe = with_whole_images(first_draft(model), model, options.preprocess, is_normalised=True)
    recipe, outputs = _tried(model, with_stated_outputs(recipe, model), schema)
    recipe = with_image_batches(recipe, model, schema, Segmenter)
    if (stored := model.checkpoint.classes) and len(stored) == outputs:
        return recipe.changed(classes=stored)
    given = given_classes(options.classes) or []
    return recipe.changed(classes=[*given, *map(str, range(len(given), outputs))][:outputs])


def _tried(model: JobModel, recipe: Recipe, schema: DataSchema) -> tuple[Recipe, int]:
    """Try the model, to find what its outputs are and how many classes it has.

    A single output is the logit or the probability of the second of two classes.
    """
    draft = Segmenter(model, recipe)
    with schema.trial(draft) as (example, *_):
        recipe = recipe.changed(image_size=list(example.size))
        if draft.has_queries:
            config: Any = model.module.config
            return recipe, config.num_labels

        def forward() -> Tensor:
            (output,) = draft.outputs_of(draft.collate([example], Notes()))
            return draft.scores(output)

        scores = forward()
        if len(scores) == 1 and not recipe.outputs and 0 <= scores.min() <= scores.max() <= 1:
            if not operations_after_last_layer(model.module, forward) & SIGMOID:
                raise TrackevalError(
                    "The model's one output lies between 0 and 1, and could be a logit or a "
                    "probability. Set load.outputs to logits or probabilities."
                )
            setting = ResolvedSetting("outputs", "probabilities", "its last sigmoid")
            recipe = recipe.changed(setting, outputs="probabilities")
    return recipe, max(2, len(scores))


def for_function(recipe: Recipe, answer: Answer) -> Recipe:
    return recipe.changed(classes=list(map(str, entry(answer, "labels"))))
