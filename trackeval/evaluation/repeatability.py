"""Whether a sample's outputs depend on that sample alone."""

from collections.abc import Callable

from torch import Tensor

from trackeval.evaluation.optimize.fast_path import TOLERANCE
from trackeval.evaluation.predictor import Predictor
from trackeval.predict.doubts import (
    Doubt,
)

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


def check_independence(predictor: Predictor, in_batch: Tensor, alone: Callable[[], Tensor]) -> None:
    """Compare a sample's outputs in a batch with its own. If they differ, stop batching."""
    precision = predictor.runtime.precision
    if not _differ(in_batch, first := alone(), precision):
        return
    varies = _differ(first, alone(), precision)
    if not varies:
        predictor.card.one_at_a_time = True
    if (warning := _VARIES if varies else _DEPENDS) not in predictor.warnings:
        predictor.warnings.append(warning)


def _differ(first: Tensor, second: Tensor, precision: str) -> bool:
    if first.shape != second.shape:
        return True
    return bool(((first - second).abs() > TOLERANCE[precision] * second.abs().max()).any())
