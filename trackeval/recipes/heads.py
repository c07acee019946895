"""Trying a model that gives a row of scores for each sample, to see what those are."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from torch import Tensor

from trackeval.config.data_options import HeadOptions, InputPreprocess
from trackeval.data.items import Items
from trackeval.data.labelled import kind_in
from trackeval.data.schema import DataSchema
from trackeval.errors import TrackevalError
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.head import ACTIVATIONS, HeadPredictor, parameters_of, scores_of
from trackeval.predict.predictor import Notes
from trackeval.predict.recipe import Recipe
from trackeval.recipes.draft import first_draft, with_handling, with_length
from trackeval.recipes.images import with_images
from trackeval.recipes.independence import checked_for_independence
from trackeval.recipes.job_model import JobModel
from trackeval.recipes.last_operations import operations_after_last_layer


def usual_input(model: JobModel, options: HeadOptions, items: Items | None) -> str:
    """Tell whether a table's input is `texts`, as for a model with `input_ids`, or `images`."""
    if model.is_users:
        return kind_in(options, items)
    takes_tokens = any(each.name == "input_ids" for each in parameters_of(model.module))
    return "texts" if takes_tokens else "images"


class HeadTrial:
    """A model's output for a few inputs, which were prepared by the draft of its recipe."""

    def __init__(self, model: JobModel, draft: HeadPredictor, examples: list[Any]) -> None:
        self._model, self._draft, self._examples = model, draft, examples
        self.recipe = draft.recipe
        self._piece = draft.collate(examples, Notes())[0]
        self.output = draft.call(self._piece)

    def checked(self) -> tuple[Recipe, Tensor]:
        """Return the recipe with how samples must be batched, and the scores."""
        recipe, scores = self.recipe, scores_of(self.output, len(self._piece.labels))
        if recipe.preprocess.get("resize") == "none":
            recipe = recipe.changed(image_size=list(self._examples[0].shape[-2:]))
        scores = scores.float().clone()  # A model may write its next output into the same memory.
        return checked_for_independence(recipe, self._draft.runtime, scores[0], self._alone), scores

    def last_operations(self) -> set[str] | None:
        """What the model computes after its last layer; None if a split model hides that."""
        if self._model.runtime.group.mesh is not None:
            return None
        return operations_after_last_layer(self._model.module, self._alone)

    def _alone(self) -> Tensor:
        (piece,) = self._draft.collate(self._examples[:1], Notes())
        return scores_of(self._draft.call(piece), 1).float().clone()[0]


@contextmanager
def head_trial(model: JobModel, given: InputPreprocess, schema: DataSchema) -> Iterator[HeadTrial]:
    recipe = first_draft(model)
    if schema.takes == "images":
        recipe = with_images(recipe, model, given)
    elif schema.takes == "texts":
        recipe = with_length(recipe, model, given.max_length)
    draft = HeadPredictor(model, with_handling(recipe, schema))
    with schema.trial(draft) as examples:
        yield HeadTrial(model, draft, examples)


def with_activation(recipe: Recipe, model: JobModel, usual: str | None = None) -> Recipe:
    """Follow a CrossEncoder's `predict`, unless `load.outputs` asks for the logit itself."""
    stored = model.checkpoint.activation or usual
    if not stored or (name := stored.rpartition(".")[2]) == "Identity":
        return recipe
    if model.checkpoint.outputs == "logits":
        setting = ResolvedSetting("activation", "none", "load.outputs")
        return recipe.changed(setting, outputs="logits")
    if not stored.startswith("torch.") or name not in ACTIVATIONS:
        raise TrackevalError(
            f"{model.name}: its activation_fn is {stored!r:.80}, which is not supported. Set "
            "load.outputs=logits to score the output before it."
        )
    source = "the checkpoint" if model.checkpoint.activation else "CrossEncoder's default"
    return recipe.changed(ResolvedSetting("activation", name, source), activation=name)
