"""Telling logits from probabilities, and making logits of either."""

from collections.abc import Callable

import torch
from torch import Tensor

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint
from trackeval.tasks.common.last_operations import SIGMOID

_SOFTMAX = {"softmax", "safesoftmax", "exp", "div"}
_SQUASHING = SIGMOID | {"softmax", "exp", "clamp", "clip", "hardtanh", "tanh"}
_SUM_TOLERANCE = 2e-2  # Of half precision.
_LEAST = 2.0**-126  # fp32's least normal number.
_SET = "Set load.outputs to logits, probabilities or log_probabilities."
_OTHER_PROBLEMS = {"regression": "regression", "multi_label_classification": "multi-label"}


def refuse_other_problems(checkpoint: Checkpoint) -> None:
    if kind := _OTHER_PROBLEMS.get(str(checkpoint.problem_type)):
        raise TrackevalError(
            f"{checkpoint.path}: its problem_type is {checkpoint.problem_type}, and not a choice "
            f"of one class. Set `task: {kind}`. If its outputs are class scores all the same, set "
            "load.outputs=logits."
        )


def find_outputs(scores: Tensor, last_operations: Callable[[], set[str] | None]) -> str:
    """Values can rule probabilities out. Where they do not, the model's last operations tell."""
    is_single = scores.shape[1] == 1
    if is_single and (scores <= 0).all() and not (scores == 0).all():
        return "log_probabilities" if "logsigmoid" in (last_operations() or ()) else "logits"
    if not ((scores >= 0) & (scores <= 1)).all():
        return "logits"
    operations = last_operations()
    if not is_single and _sum_to_one(scores) and (operations is None or operations & _SOFTMAX):
        return "probabilities"
    if is_single and operations and operations & SIGMOID:
        return "probabilities"
    if not is_single and operations and operations & SIGMOID:
        raise TrackevalError(
            "The model ends in a sigmoid for each of several outputs, as a multi-label model "
            "does, so they are not the probabilities of one choice. Return the logits before it, "
            "or set `task: multi-label`. With load.outputs=logits, the loss would be wrong."
        )
    if is_single and (operations is None or operations & _SQUASHING):
        raise TrackevalError(
            "The model's one output lies between 0 and 1, and could be a logit or a probability. "
            + _SET
        )
    return "logits"


def as_logits(scores: Tensor, outputs: str) -> Tensor:
    """One score for each sample is that of the second of two classes."""
    if outputs != "logits":
        probabilities = scores.float() if outputs == "probabilities" else scores.float().exp()
        is_valid = not ((probabilities < 0) | (probabilities > 1 + 1e-6)).any()
        if not is_valid or (scores.shape[1] > 1 and not _sum_to_one(probabilities)):
            raise TrackevalError(
                f"The model's outputs are not {outputs}: they would lie outside 0 to 1, or not "
                f"sum to 1. {_SET}"
            )
        scores = probabilities.clamp(min=_LEAST).log() if outputs == "probabilities" else scores
        if scores.shape[1] == 1:  # Above 1 - 2**-25, fp32 rounds a probability to 1.
            return torch.cat([(1 - probabilities).clamp(min=2.0**-25).log(), scores.float()], 1)
    return torch.cat([torch.zeros_like(scores), scores], 1) if scores.shape[1] == 1 else scores


def _sum_to_one(probabilities: Tensor) -> bool:
    """NaN is left for the check that names its sample."""
    return not ((probabilities.sum(1) - 1).abs() > _SUM_TOLERANCE).any()
