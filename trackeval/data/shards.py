"""The order of the samples, and which of the numbered batches are one process's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

import numpy as np

Part = TypeVar("Part")
_SEED = 20_100_986  # Not 0 or 42, with which the data itself may have been shuffled.


@dataclass(frozen=True)
class Shard:
    """Every `stride`-th batch, from the `first`."""

    first: int = 0
    stride: int = 1

    def of(self, parts: Iterable[Part]) -> Iterator[Part]:
        return islice(parts, self.first, None, self.stride)

    def includes(self, number: int) -> bool:
        return number >= self.first and (number - self.first) % self.stride == 0


def random_order(samples: int) -> list[int]:
    """Return a fixed shuffle, the same in every process and release of NumPy."""
    return list(np.random.RandomState(_SEED).permutation(samples).tolist())
