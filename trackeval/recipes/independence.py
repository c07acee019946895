"""Checking that a sample's outputs depend on that sample alone, so that it may share a batch."""

from collections.abc import Callable
from contextlib import suppress

from torch import Tensor

from trackeval.data.schema import DataSchema
from trackeval.predict.doubts import Doubt
from trackeval.predict.predictor import Notes
from trackeval.predict.recipe import Recipe
from trackeval.predict.runtime import TOLERANCE, Runtime
from trackeval.predict.torch_internals import pytree
from trackeval.predict.whole_images import WholeImage, WholeImagePredictor
from trackeval.recipes.job_model import JobModel

_TRIED_SIDE = 704
_VARIES = Doubt(
    "unrepeatable",
    "The model's outputs change between two passes over the same sample, so these scores will not "
    "repeat. Look for dropout or noise that ignores eval mode.",
)
_DEPENDS = (
    "A sample's outputs change with its padding or its neighbours in a batch, so samples go "
    "through the model one at a time, which is exact but slower. Look for a padding token that "
    "the model does not know, pooling without a mask, or statistics of the batch."
)


def checked_for_independence(
    recipe: Recipe, runtime: Runtime, in_batch: Tensor, alone: Callable[[], Tensor]
) -> Recipe:
    """Compare a sample's outputs in a batch with its own. If they differ, the recipe says so."""
    if not _differ(in_batch, first := alone(), runtime.precision):
        return recipe
    if _differ(first, alone(), runtime.precision):
        return recipe.remarking(_VARIES)
    return recipe.changed(one_at_a_time=True).remarking(_DEPENDS)


def with_image_batches(
    recipe: Recipe, model: JobModel, schema: DataSchema, kind: type[WholeImagePredictor]
) -> Recipe:
    """Let images of one shape go together, if the model is a library's or is seen to allow it."""
    together = recipe.changed(batches_images=True)
    if type(model.module).__module__.startswith(("transformers.", "torchvision.")):
        return together
    draft = kind(model, together)

    def last_output(*images: WholeImage) -> list[Tensor]:
        output = draft.forward(draft.collate(images, Notes())).raw[-1]
        return [x.double().clone() for x in pytree.tree_leaves(output) if isinstance(x, Tensor)]

    # A model that is written for one image may fail on two. Any other fault shows again later.
    with suppress(Exception), schema.trial(draft) as (example, *_):
        pixels = example.inputs["pixel_values"]
        # A corner is enough for a large image, which would not share a call in this trial.
        image = example._replace(inputs={"pixel_values": pixels[..., :_TRIED_SIDE, :_TRIED_SIDE]})
        other = image._replace(inputs={"pixel_values": image.inputs["pixel_values"].flip(-1) / 2})
        pairs = list(zip(last_output(other, image), last_output(image), strict=True))
        if pairs and not any(_differ(*pair, model.runtime.precision) for pair in pairs):
            return together
    return recipe


def _differ(first: Tensor, second: Tensor, precision: str) -> bool:
    if first.shape != second.shape:
        return True
    if not first.numel():
        return False
    return bool(((first - second).abs() > TOLERANCE[precision] * second.abs().max()).any())
