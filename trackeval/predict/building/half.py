"""Keeping weights that are stored in half precision in that type."""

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
