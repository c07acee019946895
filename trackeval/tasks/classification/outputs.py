"""Telling logits from probabilities, and making logits of either."""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint
from trackeval.loading.formats.onnx import OnnxModel

_LINEAR = re.compile(r"(?i).*(mm|mv|matmul.*|linear.*|conv.*|attention.*)")
_SOFTMAX = {"softmax", "safesoftmax", "exp", "div"}
_SIGMOID = {"sigmoid", "hardsigmoid"}
_SQUASHING = _SIGMOID | {"softmax", "exp", "clamp", "clip", "hardtanh", "tanh"}
_SUM_TOLERANCE = 2e-2  # Of half precision.
_LEAST = 2.0**-126  # fp32's least normal number.
_SET = "Set load.outputs to logits, probabilities or log_probabilities."
_OTHER_PROBLEMS = {"regression": "a regression", "multi_label_classification": "multi-label"}


def refuse_other_problems(checkpoint: Checkpoint) -> None:
    if kind := _OTHER_PROBLEMS.get(str(checkpoint.problem_type)):
        raise TrackevalError(
            f"{checkpoint.path}: its problem_type is {checkpoint.problem_type}, so the model is "
            f"{kind}, and not a choice of one class. Score it with a custom task. If its outputs "
            "are class scores all the same, set load.outputs=logits."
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
    if is_single and operations and operations & _SIGMOID:
        return "probabilities"
    if not is_single and operations and operations & _SIGMOID:
        raise TrackevalError(
            "The model ends in a sigmoid for each of several outputs, as a multi-label model "
            "does, so they are not the probabilities of one choice. Return the logits before it, "
            "or use a custom task. With load.outputs=logits, loss and confidence would be wrong."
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


def operations_after_last_layer(model: nn.Module, forward: Callable[[], Any]) -> set[str]:
    """Name what the model computes after its last matrix product or convolution."""
    names = model.operations if isinstance(model, OnnxModel) else _traced(forward)
    last = max((n for n, name in enumerate(names) if _LINEAR.fullmatch(name)), default=-1)
    return {re.sub(r"_|forward", "", name.lower()) for name in names[last + 1 :]}


def _traced(forward: Callable[[], Any]) -> list[str]:
    from torch.utils._python_dispatch import TorchDispatchMode

    names = []

    class Trace(TorchDispatchMode):  # type: ignore[no-untyped-call]
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            names.append(op.__name__.partition(".")[0])
            return op(*args, **(kwargs or {}))

    with Trace():  # type: ignore[no-untyped-call]
        forward()
    return names


def _sum_to_one(probabilities: Tensor) -> bool:
    """NaN is left for the check that names its sample."""
    return not ((probabilities.sum(1) - 1).abs() > _SUM_TOLERANCE).any()
