"""Running linear layers and 1-by-1 convolutions on oneDNN, where torch's default is slow.

torch multiplies fp32 matrices with Intel's MKL, which on AMD's processors with AVX-512 runs at half
the speed of oneDNN. Both come with torch, and both compute in fp32 from the weights as they are.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn

from trackeval.predict.runtime import TOLERANCE
from trackeval.predict.torch_internals import onednn_linear

LEAST_WEIGHTS = 1 << 16
"""A smaller layer gains less than the call costs."""


def is_mkl_slow() -> bool:
    name = str(torch.cpu.get_capabilities().get("cpu_name"))
    return name.startswith("AMD") and torch.backends.cpu.get_cpu_capability() == "AVX512"


@contextmanager
def on_onednn(model: nn.Module) -> Iterator[int]:
    """Run the large linear layers on oneDNN during the block, and give their number."""
    layers = list(filter(_suits, model.modules())) if is_mkl_slow() else []
    layers = layers if layers and _agrees(layers[0]) else []
    for layer in layers:
        layer.forward = MethodType(_forward, layer)
    try:
        yield len(layers)
    finally:
        for layer in layers:
            del layer.forward


def keep_convolutions_on_onednn(model: nn.Module) -> None:
    """Keep a copy's 1-by-1 convolutions on oneDNN. With one thread, torch gives them to MKL."""
    if not is_mkl_slow():
        return
    for layer in model.modules():
        if _is_pointwise(layer):
            layer.forward = MethodType(_convolve, layer)


def _is_pointwise(layer: Any) -> bool:
    is_own = type(layer) is nn.Conv2d and "forward" not in vars(layer)
    return is_own and (layer.kernel_size, layer.padding) == ((1, 1), (0, 0))


def _suits(layer: Any) -> bool:
    """Whether this is exactly torch's linear layer or GPT-2's, with a large plain fp32 matrix."""
    kind = type(layer)
    is_gpt2s = (kind.__module__, kind.__name__) == ("transformers.pytorch_utils", "Conv1D")
    if not (kind is nn.Linear or is_gpt2s) or "forward" in vars(layer):
        return False
    weight = layer.weight
    is_plain = type(weight) is nn.Parameter and weight.layout == torch.strided
    return is_plain and weight.dtype == torch.float32 and weight.numel() >= LEAST_WEIGHTS


def _agrees(layer: Any) -> bool:
    """Whether this build of torch has the kernel, and it gives what the layer itself gives."""
    rows = _matrix(layer).detach()[:8].contiguous()
    try:
        with torch.no_grad():
            found, wanted = _forward(layer, rows), type(layer).forward(layer, rows)
    except (AttributeError, RuntimeError):
        return False
    return bool((found - wanted).abs().max() <= TOLERANCE["fp32"] * wanted.abs().max())


def _matrix(layer: Any) -> Tensor:
    """Return the weights with a row for each output. GPT-2's layer has a column for each."""
    matrix: Tensor = layer.weight if type(layer) is nn.Linear else layer.weight.t()
    return matrix


def _forward(layer: Any, input: Tensor) -> Any:
    if _is_left_to_torch(input):
        return type(layer).forward(layer, input)
    return onednn_linear(input, _matrix(layer), layer.bias)


def _convolve(layer: Any, input: Tensor) -> Any:
    if _is_left_to_torch(input) or input.ndim != 4 or not input.numel():
        return type(layer).forward(layer, input)
    settings = layer.padding, layer.stride, layer.dilation, layer.groups
    return torch.mkldnn_convolution(input, layer.weight, layer.bias, *settings)


def _is_left_to_torch(input: Tensor) -> bool:
    """Whether this is an export, needs a gradient, or is an unusual input."""
    is_usual = type(input) is Tensor and input.dtype == torch.float32 and not input.is_nested
    is_traced = torch.jit.is_tracing()  # type: ignore[attr-defined, no-untyped-call]
    is_followed = is_traced or torch.is_grad_enabled()
    return is_followed or torch.is_autocast_enabled("cpu") or not is_usual or input.is_sparse
