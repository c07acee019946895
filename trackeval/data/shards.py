"""Which of the numbered batches are one process's."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

Part = TypeVar("Part")


@dataclass(frozen=True)
class Shard:
    """Every `stride`-th batch, from the `first`."""

    first: int = 0
    stride: int = 1

    def of(self, parts: Iterable[Part]) -> Iterator[Part]:
        return islice(parts, self.first, None, self.stride)

    def includes(self, number: int) -> bool:
        return number >= self.first and (number - self.first) % self.stride == 0
