"""Batches of token sequences, with little padding and a bounded size."""

from collections.abc import Iterator, Sequence

import torch

_TOKENS = {"cpu": 1024}  # More no longer fit the caches, and are no faster.
_TOKENS_ON_ACCELERATORS = 8192


def by_length(lengths: Sequence[int], device: torch.device, *, alone: bool) -> Iterator[list[int]]:
    """Yield the rows of each batch, the longest first."""
    order = sorted(range(len(lengths)), key=lambda row: -lengths[row])
    tokens, start = _TOKENS.get(device.type, _TOKENS_ON_ACCELERATORS), 0
    while start < len(order):
        size = 1 if alone else max(1, tokens // lengths[order[start]])
        yield order[start : start + size]
        start += size
