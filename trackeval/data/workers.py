"""Reading chosen rows of a data set, in the worker processes that its DataLoader asks for."""

import io
import pickle
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils.data import DataLoader

from trackeval.utils.forking import hiding_garbage

_LENT = ("num_workers", "worker_init_fn", "multiprocessing_context", "timeout")


def load_rows(
    dataset: Any, cuts: list[Sequence[int]], like: DataLoader[Any] | None
) -> Iterator[list[Any]]:
    lent = {name: getattr(like, name) for name in _LENT if like is not None}
    loader = DataLoader(dataset, batch_sampler=_Lists(cuts), collate_fn=_Parcel, **lent)
    with hiding_garbage() if loader.num_workers else nullcontext():
        parcels = iter(loader)
    for parcel in parcels:
        yield parcel.items


@dataclass
class _Lists:
    cuts: list[Sequence[int]]

    def __iter__(self) -> Iterator[list[int]]:
        return map(list, self.cuts)


@dataclass
class _Parcel:
    """A worker's samples. They travel through its pipe, since containers lack shared memory."""

    items: list[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        _Compact(content := io.BytesIO()).dump(self.items)
        return _unpacked, (content.getvalue(),)


class _Compact(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """Pickle a copy of each tensor, so that a view does not take all its storage along."""
        if type(value) is torch.Tensor and value.layout == torch.strided:
            copy: object = value.detach().clone()
            return copy.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
        return NotImplemented


def _unpacked(content: bytes) -> _Parcel:
    return _Parcel(pickle.loads(content))
