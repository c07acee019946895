"""A causal model's logits, a few tokens at a time.

All logits of one window of 1,024 tokens take 200 MB with GPT-2's vocabulary, and five times that
with Gemma's. So the model's last layer is kept from the whole window, and given pieces of it.
"""

import inspect
import threading
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from .errors import TrackevalError
from .runtime import TOLERANCE, Runtime

_LOGITS_AT_ONCE = {"cpu": 1 << 23}
_LOGITS_ON_ACCELERATORS = 1 << 27


class PiecewiseLogits:
    """Gives the logits at chosen places, in the cheapest way that equals the model's own."""

    def __init__(self, module: nn.Module, runtime: Runtime) -> None:
        self._module, self._runtime = module, runtime
        parameters = inspect.signature(module.forward).parameters
        is_transformers = hasattr(module, "get_output_embeddings")
        self._named = {"use_cache": False} if is_transformers or "use_cache" in parameters else {}
        has_head = is_transformers and runtime.can_call_head
        self._head: Any = module.get_output_embeddings() if has_head else None  # type: ignore[operator]
        tokens = runtime.move(torch.tensor([[1, 2, 3, 2, 1, 3]]))  # DNA has only four tokens.
        own = self.whole(tokens).float()
        if own.shape[1] != tokens.shape[1]:
            raise TrackevalError("The model must return logits for every token, not only the last.")
        self.vocabulary = own.shape[-1]
        self._finish = self._cheapest_way(tokens, own)

    @property
    def is_piecewise(self) -> bool:
        return self._finish is not None

    def at(self, tokens: Tensor, places: Tensor, **named: Tensor) -> Iterator[Tensor]:
        """Yield the logits where `places` is true, in order. The model also gets `named`.

        `places` should be on the host, since finding its true values would wait for a device.
        """
        chosen = self._runtime.move(places.flatten().nonzero()[:, 0].contiguous())
        budget = _LOGITS_AT_ONCE.get(self._runtime.device.type, _LOGITS_ON_ACCELERATORS)
        rows = max(64, budget // self.vocabulary)
        if self._finish is None:
            logits = self.whole(tokens, **named).flatten(0, 1)
            return (logits[each] for each in chosen.split(rows))
        hidden: Any = self._hidden(tokens, **named)
        return map(self._finish, hidden.flatten(0, 1)[chosen].split(rows))

    def whole(self, tokens: Tensor, **named: Tensor) -> Tensor:
        output = self._runtime.call(self._module, tokens, **self._named, **named)
        found = output.get("logits") if isinstance(output, dict) else output
        found = found[0] if isinstance(found, tuple | list) else found
        if not isinstance(found, Tensor) or found.ndim != 3:
            raise TrackevalError(
                "A language model must return logits of the shape [texts, tokens, vocabulary], "
                "alone or as `logits`. Check the model and `task`."
            )
        return found

    def _cheapest_way(self, tokens: Tensor, own: Tensor) -> Callable[[Tensor], Tensor] | None:
        hidden = self._hidden(tokens) if self._head is not None else None
        if hidden is None or hidden.shape[:2] != tokens.shape:
            return None
        tolerance = TOLERANCE[self._runtime.precision] * own.abs().max() / 10
        for finish in (self._by_head, self._by_model):
            found = finish(hidden[0])
            if found.shape == own[0].shape and (found - own[0]).abs().max() <= tolerance:
                return finish
        return None

    def _hidden(self, tokens: Tensor, **named: Tensor) -> Tensor | None:
        """Run the model, and capture the last layer's input while giving it only one token."""
        seen: list[Tensor] = []

        def keep(hidden: Tensor) -> Tensor:
            seen.append(hidden)
            return hidden[:, :1]

        with self._head_given(keep):
            self.whole(tokens, **named)
        return seen[0] if len(seen) == 1 else None

    def _by_head(self, hidden: Tensor) -> Tensor:
        found: Tensor = self._runtime.call(self._head, hidden)
        return found

    def _by_model(self, hidden: Tensor) -> Tensor:
        """Get logits through the whole model, which may scale or cap them, as Gemma 2 does."""
        with self._head_given(lambda _: hidden[None]):
            return self.whole(torch.zeros(1, 1, dtype=torch.long, device=hidden.device))[0]

    def _head_given(self, change: Callable[[Tensor], Tensor]) -> Any:
        """Change what the last layer gets, in this thread's passes and in no other's."""
        thread = threading.get_ident()

        def hook(_: nn.Module, inputs: tuple[Tensor, ...]) -> tuple[Tensor] | None:
            return (change(inputs[0]),) if threading.get_ident() == thread else None

        return self._head.register_forward_pre_hook(hook)
