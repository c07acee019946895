"""Whether a model gives the same outputs twice."""

from torch import Tensor

from trackeval.evaluation.optimize.fast_path import TOLERANCE

_VARIES = (
    "The model's outputs change between two passes over the same sample, so these scores will not "
    "repeat. Look for dropout or noise that ignores eval mode."
)


def repeatability_warnings(first: Tensor, second: Tensor, precision: str) -> list[str]:
    """Return a warning if the outputs of two passes differ by more than rounding."""
    if (first - second).abs().max() > TOLERANCE[precision] * first.abs().max():
        return [_VARIES]
    return []
