"""Giving a model weights that are stored in half precision, without widening or copying them."""

from collections import Counter

import torch
from torch import Tensor, nn

from ..runtime import HALF
from ..weights.state_dicts import StateDict, Weights, tensors_of


def stored_precision(weights: Weights) -> str:
    """Name the type that most of the weights' values have. Any but a half one counts as fp32."""
    names = {dtype: name for name, dtype in HALF.items()}
    values = Counter({"fp32": 0})
    for tensor in filter(torch.is_floating_point, tensors_of(weights).values()):
        values[names.get(tensor.dtype, "fp32")] += tensor.numel()
    return values.most_common(1)[0][0]


def adopt(module: nn.Module, weights: StateDict, half: torch.dtype) -> bool:
    """Put the weights themselves in the place of a model's empty parameters.

    Each parameter stays the same object, so ties hold. Returns whether all of them were filled.
    """
    try:
        for name, own in module.state_dict(keep_vars=True).items():
            if isinstance(own, nn.Parameter) and own.is_meta and name in weights:
                stored = weights[name]
                values = stored if stored.dtype == half else stored.to(own.dtype)
                torch.utils.swap_tensors(own, nn.Parameter(values, own.requires_grad))  # type: ignore[no-untyped-call]
    except RuntimeError:  # The model has kept a view of that parameter.
        return False
    attributes = (each for part in module.modules() for each in vars(part).values())
    held = (*module.parameters(), *module.buffers(), *attributes)
    return not any(isinstance(each, Tensor) and each.is_meta for each in held)


def narrow(module: nn.Module, weights: StateDict, half: torch.dtype) -> None:
    """Return to half precision the tensors that were widened as they were loaded."""
    for name, own in module.state_dict(keep_vars=True).items():
        if name in weights and weights[name].dtype == half and own.is_floating_point():
            own.data = own.data.to(half)
    for part in module.modules():  # A batch norm needs its weights and statistics in one type.
        statistics, weight = getattr(part, "running_mean", None), getattr(part, "weight", None)
        if (
            isinstance(statistics, Tensor)
            and weight is not None
            and weight.dtype != statistics.dtype
        ):
            part.float()
