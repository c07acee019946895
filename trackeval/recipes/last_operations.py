"""What a model computes after its last layer, which tells logits from probabilities."""

import re
from collections.abc import Callable
from typing import Any

from torch import nn

from trackeval.predict.torch_internals import TorchDispatchMode
from trackeval.predict.weights.onnx import OnnxModel

_LINEAR = re.compile(r"(?i).*(mm|mv|matmul.*|linear.*|conv.*|attention.*)")
SIGMOID = {"sigmoid", "hardsigmoid"}


def operations_after_last_layer(model: nn.Module, forward: Callable[[], Any]) -> set[str]:
    """Name what the model computes after its last matrix product or convolution."""
    names = model.operations if isinstance(model, OnnxModel) else _traced(forward)
    last = max((n for n, name in enumerate(names) if _LINEAR.fullmatch(name)), default=-1)
    return {re.sub(r"_|forward", "", name.lower()) for name in names[last + 1 :]}


def _traced(forward: Callable[[], Any]) -> list[str]:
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
