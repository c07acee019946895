"""Using a DataLoader's own collate function without losing track of which sample is which."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from trackeval.predict.errors import blamed_on


class Collator:
    """Calls the user's collate function."""

    def __init__(self, function: Callable[[list[Any]], Any]) -> None:
        self._function = function

    def __call__(self, items: Sequence[Any]) -> Any:
        """Collate copies of the samples, since many functions sort or change what they get."""
        with blamed_on(f"The collate function, given {len(items)} sample(s),"):
            return self._function([copy.copy(x) if isinstance(x, Mapping) else x for x in items])

    def pieces(self, items: Sequence[Any]) -> list[Any]:
        """Collate the samples together or, if that might reorder them, one at a time."""
        whole = self._in_order(items)
        return [self([item]) for item in items] if whole is None else [whole]

    def _in_order(self, items: Sequence[Any]) -> Any | None:
        """Return the batch, or None unless its rows are shown to be in the samples' order.

        A function that sorts by length, say, gives the same batch for the samples reversed,
        where one that keeps their order gives its mirror image.
        """
        batch = self(items)
        if len(items) == 1:
            return batch
        forward, backward = list(_arrays(batch)), list(_arrays(self(items[::-1])))
        if len(forward) != len(backward):
            return None
        pairs = list(zip(forward, backward, strict=True))
        mirrored = all(_mirrors(a, b, len(items)) for a, b in pairs)
        return batch if mirrored and not all(torch.equal(a, b) for a, b in pairs) else None


def _arrays(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, np.ndarray) and value.dtype.kind in "biuf":
        yield torch.tensor(value.copy())
    elif isinstance(value, Mapping | tuple | list):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _arrays(item)


def _mirrors(forward: torch.Tensor, backward: torch.Tensor, samples: int) -> bool:
    axes = [axis for axis, size in enumerate(backward.shape) if size == samples]
    return any(
        torch.equal(forward, each) for each in [backward.flip(a) for a in axes] or [backward]
    )
