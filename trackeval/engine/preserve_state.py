"""Borrowing a model from a training loop, and giving it back exactly as it was."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import nn

from trackeval.errors import TrackevalError
from trackeval.predict.torch_internals import before_compiling, buffer_slots

_PARALLEL = (nn.parallel.DistributedDataParallel, nn.DataParallel)


def unwrapped(model: nn.Module) -> nn.Module:
    """Take the model out of DDP and `torch.compile`, which would wait or compile again."""
    inner = model.module if isinstance(model, _PARALLEL) else before_compiling(model)
    return model if inner is None else unwrapped(inner)


def device_of(model: nn.Module) -> torch.device:
    return next((t.device for t in (*model.parameters(), *model.buffers())), torch.device("cpu"))


def sharded_modules(model: nn.Module) -> list[Any]:
    """The modules that FSDP2 manages. If the program has not imported it, there are none."""
    if (fsdp := sys.modules.get("torch.distributed.fsdp")) is None:
        return []
    if any(isinstance(each, fsdp.FullyShardedDataParallel) for each in model.modules()):
        raise TrackevalError(
            "FullyShardedDataParallel is not supported. Use `fully_shard`, or save the model with "
            "torch.distributed.checkpoint and evaluate that."
        )
    return [each for each in model.modules() if isinstance(each, fsdp.FSDPModule)]


@contextmanager
def preserve_state(model: nn.Module) -> Iterator[None]:
    """Put the model in eval mode; then restore its modes, weights, buffers and the random state.

    Even eval mode can write: quantisation observers, `Embedding(max_norm=…)`, merged adapters.
    So a copy of every tensor is kept in host memory meanwhile.
    """
    _reshard(model)
    modes = {module: module.training for module in model.modules()}
    buffers = {module: dict(buffer_slots(module)) for module in modes}
    with torch.no_grad():
        tensors = [_local_part(each) for each in (*model.parameters(), *model.buffers())]
    copies = {tensor: tensor.detach().to("cpu", copy=True) for tensor in tensors}
    python, numpy, device = random.getstate(), np.random.get_state(), device_of(model)
    others = [] if device.type == "cpu" else [device]
    with torch.random.fork_rng(others, device_type=device.type if others else "cuda"):
        try:
            model.eval()
            yield
        finally:
            _reshard(model)
            model.train(modes[model])  # For modules that do more there than set the flag.
            for module, training in modes.items():
                module.training = training
                buffer_slots(module).update(buffers[module])
            for tensor, copy in copies.items():
                if tensor.shape != copy.shape:
                    tensor.data = copy.to(tensor.device)
                elif not torch.equal(tensor.detach().cpu(), copy):
                    tensor.data.copy_(copy)
            random.setstate(python)
            np.random.set_state(numpy)


def _reshard(model: nn.Module) -> None:
    """Shard the weights again, which FSDP keeps gathered after a forward pass."""
    for module in sharded_modules(model):
        module.reshard()


def _local_part(tensor: Any) -> torch.Tensor:
    part: torch.Tensor = tensor.to_local() if hasattr(tensor, "to_local") else tensor
    return part
