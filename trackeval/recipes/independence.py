"""Whether a sample's outputs depend on that sample alone."""

from collections.abc import Callable

from torch import Tensor

from trackeval.predict.doubts import Doubt
from trackeval.predict.recipe import Recipe
from trackeval.predict.runtime import TOLERANCE, Runtime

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


def _differ(first: Tensor, second: Tensor, precision: str) -> bool:
    if first.shape != second.shape:
        return True
    return bool(((first - second).abs() > TOLERANCE[precision] * second.abs().max()).any())
