"""A forward pass's arguments and outputs, as things that can be cut and concatenated by sample."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from trackeval.predict.torch_internals import pytree


class UnsuitedError(Exception):
    """The fast path cannot take this model. The message says why."""


@dataclass(frozen=True)
class Call:
    """The arguments of one forward pass."""

    inputs: Sequence[Any]
    named: Mapping[str, Any]

    @property
    def tensors(self) -> list[Any]:
        return [*self.inputs, *self.named.values()]

    def __len__(self) -> int:
        return len(self.tensors[0])

    def is_by_sample(self) -> bool:
        return bool(self.tensors) and all(
            isinstance(each, Tensor) and each.ndim and len(each) == len(self)
            for each in self.tensors
        )

    def rows(self, start: int, stop: int) -> "Call":
        return self.mapped(lambda tensor: tensor[start:stop])

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Call":
        named = {name: change(tensor) for name, tensor in self.named.items()}
        return Call([change(tensor) for tensor in self.inputs], named)

    def on(self, model: Callable[..., Any]) -> Any:
        return model(*self.inputs, **self.named)


def tensors_by_sample(output: Any, samples: int) -> list[Tensor]:
    leaves = pytree.tree_leaves(output)
    if not leaves or not all(
        isinstance(x, Tensor) and x.ndim and len(x) == samples for x in leaves
    ):
        raise UnsuitedError("its output is not one row for each sample")
    return leaves


def concatenated(outputs: Sequence[Any]) -> Any:
    return pytree.tree_map(lambda *parts: torch.cat(parts), *outputs)
