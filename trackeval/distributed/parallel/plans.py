"""Tensor parallelism for any model that transformers has a plan for, such as Llama or Qwen.

The plan says which layers are cut, and how. Each process keeps plain tensors, and a cut layer
exchanges its outputs itself, so the rest of the model, and `generate`, run unchanged.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed, nn
from torch.distributed.device_mesh import DeviceMesh

from trackeval.predict.building import meta_init
from trackeval.predict.weights.lazy_tensor import read, whole

_STYLES: dict[str, tuple[type[nn.Module], int]] = {
    "colwise": (nn.Linear, 0),
    "colwise_gather_output": (nn.Linear, 0),
    "rowwise": (nn.Linear, 1),
    "rowwise_split_input": (nn.Linear, 1),
    "embedding_rowwise": (nn.Embedding, 0),
}
"""The layer that each of transformers' styles is for, and the axis of its weight that is cut."""
_UNCUT = ("replicate", "replicated_with_grad_allreduce")
_Forward = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class PlannedNetwork:
    """A transformers model, with the style of each layer that its plan cuts."""

    module: nn.Module
    styles: dict[str, str]

    @classmethod
    def of(cls, module: Any) -> "PlannedNetwork":
        plan = {name: style for name, style in module.tp_plan.items() if style not in _UNCUT}
        names = (name for name, _ in (*module.named_modules(), *module.named_parameters()))
        styles = {name: plan.get(re.sub(r"(?<=\.)\d+(?=\.|$)", "*", name)) for name in names}
        return cls(module, {name: style for name, style in styles.items() if style})

    def oddity(self) -> str | None:
        layers = dict(self.module.named_modules())
        for name, style in self.styles.items():
            if style not in _STYLES or not isinstance(layers.get(name), _STYLES[style][0]):
                return f"its plan has the style {style} for {name}, which is not supported"
        return None if self.styles else "its plan cuts none of its layers"

    @property
    def heads(self) -> set[int]:
        """The head counts that `tensor` must divide, unless attention's outputs are gathered."""
        if not any(style == "colwise" and "att" in name for name, style in self.styles.items()):
            return set()
        config = self.module.config.get_text_config()  # type: ignore[operator, union-attr]
        counts = (getattr(config, n, None) for n in ("num_attention_heads", "num_key_value_heads"))
        return {count for count in counts if isinstance(count, int)}

    @property
    def widths(self) -> set[int]:
        cut = (name for name, style in self.styles.items() if style.startswith("rowwise"))
        return {self.module.get_submodule(name).in_features for name in cut}  # type: ignore[misc]


def follow_plan(network: PlannedNetwork, mesh: DeviceMesh, device: torch.device) -> None:
    """Read this process's part of each layer that is cut. Tied layers share theirs."""
    parts: dict[tuple[nn.Parameter, int], nn.Parameter] = {}
    for name, style in network.styles.items():
        layer: Any = network.module.get_submodule(name)
        axis = _STYLES[style][1]
        cut = _Cut(layer.weight.shape[axis], mesh)
        if (key := (layer.weight, axis)) not in parts:
            parts[key] = cut.read(layer.weight, f"{name}.weight", axis, device)
        layer.weight = parts[key]
        if getattr(layer, "bias", None) is not None and axis == 0:
            layer.bias = cut.read(layer.bias, f"{name}.bias", 0, device)
        elif mesh.get_local_rank() and axis == 1:
            layer.bias = None  # The outputs are summed, so only one process adds it.
        if style == "embedding_rowwise":
            layer.padding_idx = None  # It only concerns training, and may be another's row.
            layer.forward = cut.looking_up(layer.forward)
        elif style == "colwise_gather_output":
            layer.forward = cut.gathering(layer.forward)
        elif axis == 1:
            layer.forward = cut.summing(layer.forward, splits=style == "rowwise_split_input")


class _Cut:
    """This process's share of an axis. A vocabulary need not divide evenly."""

    def __init__(self, size: int, mesh: DeviceMesh) -> None:
        count, rank = mesh.size(), mesh.get_local_rank()
        self._bounds = [size * n // count for n in range(count + 1)]
        self._own, self._group = slice(*self._bounds[rank : rank + 2]), mesh.get_group()

    def read(self, own: nn.Parameter, name: str, axis: int, device: torch.device) -> nn.Parameter:
        box = list(whole(stored := meta_init.values_of(own, name)))
        box[axis] = self._own
        # Always a copy: a view would keep the whole tensor alive.
        return nn.Parameter(read(stored, tuple(box)).to(device, own.dtype, copy=True), False)

    def summing(self, forward: _Forward, *, splits: bool) -> _Forward:
        return lambda values: self._summed(forward(values[..., self._own] if splits else values))

    def looking_up(self, forward: _Forward) -> _Forward:
        def look_up(tokens: Tensor) -> Tensor:
            others = (tokens < self._own.start) | (tokens >= self._own.stop)
            found = forward((tokens - self._own.start).masked_fill(others, 0))
            return self._summed(found.masked_fill(others[..., None], 0))

        return look_up

    def gathering(self, forward: _Forward) -> _Forward:
        sizes = torch.tensor(self._bounds).diff().tolist()

        def gather(values: Tensor) -> Tensor:
            own = forward(values)
            own = nn.functional.pad(own, (0, max(sizes) - own.shape[-1])).contiguous()
            pieces = [torch.empty_like(own) for _ in sizes]
            distributed.all_gather(pieces, own, self._group)
            return torch.cat([x[..., :size] for x, size in zip(pieces, sizes, strict=True)], -1)

        return gather

    def _summed(self, values: Tensor) -> Tensor:
        distributed.all_reduce(values := values.contiguous(), group=self._group)
        return values
