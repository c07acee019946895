"""Tensors whose values stay on disk until they are asked for, whole or in part."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..torch_internals import MarkedTensor
from .spans import Span, damaged

Box = tuple[slice, ...]
"""A start and a stop for every axis."""


class LazyTensor(MarkedTensor):
    """Has a stored tensor's shape and type, on the meta device. `read` gets its values."""

    fetch: Callable[[Box], Tensor]


def lazy_tensor(shape: Sequence[int], dtype: torch.dtype, fetch: Callable[[Box], Tensor]) -> Tensor:
    tensor = torch.empty(tuple(shape), dtype=dtype, device="meta").as_subclass(LazyTensor)
    tensor.fetch = fetch
    return tensor


def read(tensor: Tensor, box: Box | None = None) -> Tensor:
    """Return the values of any tensor, lazy or not, or only those in `box`."""
    if isinstance(tensor, LazyTensor):
        return tensor.fetch(box or whole(tensor))
    return tensor if box is None else tensor[box]


def read_all(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: read(tensor) for name, tensor in weights.items()}


def whole(tensor: Tensor) -> Box:
    return tuple(slice(0, size) for size in tensor.shape)


def stored_at(
    span: Span, dtype: torch.dtype, shape: Sequence[int], strides: Sequence[int], offset: int = 0
) -> Tensor:
    """A tensor that is a view of raw little-endian values. `offset` and `strides` count values."""

    def fetch(box: Box) -> Tensor:
        sizes = _sizes(box)
        if not math.prod(sizes):
            return torch.empty(sizes, dtype=dtype)
        first = offset + sum(axis.start * step for axis, step in zip(box, strides, strict=True))
        count = 1 + sum((size - 1) * step for size, step in zip(sizes, strides, strict=True))
        wanted = span.part(first * dtype.itemsize, count * dtype.itemsize)
        raw = torch.empty(wanted.length, dtype=torch.uint8)
        with wanted.open() as file:
            if file.readinto(raw.numpy().data) != wanted.length:
                raise damaged(span.name, "it ends too early")
        return raw.view(dtype).as_strided(sizes, tuple(strides)).contiguous()

    return lazy_tensor(shape, dtype, fetch)


def tiled(shape: Sequence[int], tiles: Sequence[tuple[Sequence[int], Tensor]], name: str) -> Tensor:
    """A tensor made of tiles, each with its corner. Only the tiles that are needed are read."""
    dtype = tiles[0][1].dtype
    if sum(tile.numel() for _, tile in tiles) != math.prod(shape):
        raise damaged(name, "its shards do not add up to the whole tensor")

    def fetch(box: Box) -> Tensor:
        values = torch.empty(_sizes(box), dtype=dtype)
        filled = torch.zeros(values.shape, dtype=torch.bool)
        for corner, tile in tiles:
            shared = tuple(
                slice(max(axis.start, start), min(axis.stop, start + size))
                for axis, start, size in zip(box, corner, tile.shape, strict=True)
            )
            if all(size > 0 for size in _sizes(shared)):
                place = _moved(shared, [axis.start for axis in box])
                values[place], filled[place] = read(tile, _moved(shared, corner)), True
        if not filled.all():
            raise damaged(name, "its shards leave a gap")
        return values

    return lazy_tensor(shape, dtype, fetch)


def _sizes(box: Box) -> list[Any]:
    return [axis.stop - axis.start for axis in box]


def _moved(box: Box, origin: Sequence[int]) -> Box:
    return tuple(slice(a.start - o, a.stop - o) for a, o in zip(box, origin, strict=True))
