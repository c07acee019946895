"""Checking that the logits from which transformers' `generate` chooses tokens are finite."""

from torch import Tensor

from .errors import TrackevalError


class Finite:
    """A logits processor that notices NaN, of which `argmax` would make an ordinary token."""

    def __init__(self) -> None:
        self._seen: Tensor | bool = False

    def __call__(self, tokens: Tensor, scores: Tensor) -> Tensor:
        self._seen = ~scores.amax().isfinite() | self._seen
        return scores

    def require(self, precision: str) -> None:
        if self._seen:
            remedy = "Check the weights" if precision == "fp32" else "Try evaluate.precision=fp32"
            raise TrackevalError(
                f"The model's logits are not finite (NaN or infinity) in {precision}. {remedy}."
            )
