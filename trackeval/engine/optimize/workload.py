"""How much arithmetic a model does. Counted, not timed, so that every run is planned alike."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from trackeval.engine.optimize.calls import Call


@dataclass
class Workload:
    """Multiply-adds for each sample, in linear layers and in convolutions."""

    linear: float = 0
    convolution: float = 0
    weights: int = 0

    @property
    def total(self) -> float:
        return self.linear + self.convolution

    @property
    def convolutional(self) -> bool:
        return self.convolution > self.linear


def measured(model: nn.Module, call: Call) -> tuple[Any, Workload]:
    """Run the model, and count what it does.

    torch's `FlopCounterMode` fails, without gradients, on a model that hands a layer a view of a
    parameter, as is usual for class tokens and queries.
    """
    work = Workload(weights=sum(each.numel() for each in model.parameters()))

    def count(layer: Any, _inputs: Any, output: Any) -> None:
        operations = output.numel() * layer.weight.shape[1:].numel() / len(call)
        if isinstance(layer, nn.Linear):
            work.linear += operations
        else:
            work.convolution += operations

    kinds = (nn.Linear, nn.Conv1d, nn.Conv2d, nn.Conv3d)
    hooks = [m.register_forward_hook(count) for m in model.modules() if isinstance(m, kinds)]
    try:
        return call.on(model), work
    finally:
        for hook in hooks:
            hook.remove()
