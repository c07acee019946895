"""Importing torchvision and timm without what only training needs, which takes over a second."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from trackeval.utils.startup import deferring


@contextmanager
def light_imports() -> Iterator[None]:
    """torch's compiler and W&B are imported only if the library comes to use them."""
    eager, torch.compiler.disable = torch.compiler.disable, _disable_lazily
    try:
        with deferring("torch._dynamo.utils", "is_compile_supported"), deferring("wandb"):
            yield
    finally:
        torch.compiler.disable = eager


def _disable_lazily(fn: Any = None, recursive: bool = True, *, reason: Any = None) -> Any:
    """The form of the decorator that torch uses on its own functions."""
    return torch._disable_dynamo(fn, recursive)  # type: ignore[attr-defined]
