"""The user's own data: a dataset, a DataLoader, a list, or a stream with no length."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.utils import data as torch_data

from trackeval.data.collating import Collator
from trackeval.data.content import sample_hash
from trackeval.data.fingerprints import Fingerprint, same_randomness
from trackeval.data.image_files import image_hash
from trackeval.data.samples import LABEL_HEADERS, seeded_sample
from trackeval.data.shards import Shard, random_order
from trackeval.data.workers import load_rows
from trackeval.errors import TrackevalError
from trackeval.predict.errors import blamed_on

_WHOLE_DATASET = (
    torch_data.SequentialSampler,
    torch_data.RandomSampler,
    torch_data.WeightedRandomSampler,
    torch_data.DistributedSampler,
)
_PROBES, _NEIGHBOURS = 16, 3
_WORKERS = "If a loader worker was killed, memory may have run out: try fewer, or num_workers=0."
ID_KEYS = ("id", "idx", "sample_id")

Numbered = tuple[int, Any]


class Items:
    """Goes through a data set once and in order, however its DataLoader shuffles or drops."""

    def __init__(self, source: Any, limit: int | None, *, shared: bool = False) -> None:
        """`shared` data is also read by other processes, which must see the same."""
        self._loader = source if isinstance(source, torch_data.DataLoader) else None
        dataset = source.dataset if self._loader is not None else source
        self.dataset: Any = dataset
        if isinstance(dataset, Mapping) or not isinstance(
            dataset, Iterable | torch_data.Dataset | Sized
        ):
            raise TrackevalError(
                f"The data is a {type(dataset).__name__}. Give a dataset, a DataLoader or an "
                "iterable of samples; of a DatasetDict, one split."
            )
        self.batch_size = getattr(self._loader, "batch_size", None)
        collate = getattr(self._loader, "collate_fn", None)
        usual = (None, torch_data.default_collate, torch_data.default_convert)
        self.collate = Collator(collate) if collate and collate not in usual else None
        self.partial = False
        self.streamed = Fingerprint() if shared else None
        self._rows: Sequence[int] | None = None
        indexed = isinstance(dataset, Sized) and hasattr(dataset, "__getitem__")
        with blamed_on("Reading the data"):
            if indexed and not isinstance(dataset, torch_data.IterableDataset):
                self._rows = self._limited(self._indices(), limit)
                head = [self.dataset[row] for row in self._rows[:1]]
                with same_randomness():
                    step = max(1, len(self._rows) // _NEIGHBOURS)
                    others = [self.dataset[row] for row in self._rows[step::step][:_NEIGHBOURS]]
            else:
                stream = itertools.islice(self.dataset, limit)
                head = list(itertools.islice(stream, 1 + _NEIGHBOURS))
                others = head[1:]
                self._stream, self._cut = enumerate(itertools.chain(head, stream)), 0
        if not head:
            raise TrackevalError("The data has no samples. Was a stream already used up?")
        self.first, self.neighbours = head[0], others
        """The first sample, and a few more to try the model on beside it."""
        self.count = None if self._rows is None else len(self._rows)

    def batches(
        self, size: int, shard: Shard, *, shuffled: bool = False
    ) -> Iterator[list[Numbered]]:
        """Yield the shard's batches. No threads are used, since few data sets are thread-safe."""
        remedy = _WORKERS if getattr(self._loader, "num_workers", 0) else ""
        with blamed_on("Reading the data", remedy):
            if self._rows is None:
                yield from self._from_stream(size, shard)
            else:
                rows = self._rows
                rows = [rows[at] for at in random_order(len(rows))] if shuffled else rows
                yield from self._from_rows(rows, size, shard)

    def fingerprint(self) -> Fingerprint:
        """Checksum the data. Of data that is not in memory, only a few samples are read."""
        if (rows := self._rows) is None:
            return Fingerprint().add(self.first)
        found = Fingerprint().add(len(rows) if isinstance(rows, range) else list(rows))
        if type(self.dataset) is torch_data.TensorDataset:
            return found.add(self.dataset.tensors)
        stride = 1 if isinstance(self.dataset, list | tuple) else -(-len(rows) // _PROBES)
        with blamed_on("Reading the data"), same_randomness():
            return found.add_all(self.dataset[row] for row in rows[::stride])

    def _from_stream(self, size: int, shard: Shard) -> Iterator[list[Numbered]]:
        """Yield the shard's batches of a stream, all of which every process reads."""
        while part := list(itertools.islice(self._stream, size)):
            self._cut += 1
            if self.streamed:
                self.streamed.add(part)
            if shard.includes(self._cut - 1):
                yield part

    def _from_rows(self, rows: Sequence[int], size: int, shard: Shard) -> Iterator[list[Numbered]]:
        cuts = [rows[start : start + size] for start in shard.of(range(0, len(rows), size))]
        for cut, items in zip(cuts, load_rows(self.dataset, cuts, self._loader), strict=True):
            yield list(zip(cut, items, strict=True))

    def content_hash(self, number: int, inputs: Any) -> str:
        """Hash a sample. Of a torchvision data set, the image before its `transform` counts."""
        dataset = self.dataset
        while isinstance(dataset, torch_data.Subset):
            number = int(dataset.indices[number])
            dataset = dataset.dataset
        if self._rows is not None and type(dataset).__module__.startswith("torchvision.datasets"):
            if files := getattr(dataset, "samples", None):
                return image_hash(os.fspath(files[number][0]))
            if (arrays := getattr(dataset, "data", None)) is not None:
                return sample_hash(arrays[number])
        return sample_hash(inputs)

    def class_names(self) -> list[str] | None:
        """What the data's label numbers stand for, if a torchvision or Hugging Face set says so."""
        dataset = self.dataset
        while isinstance(dataset, torch_data.Subset):
            dataset = dataset.dataset
        if getattr(dataset, "target_transform", None):
            return None
        features = getattr(dataset, "features", None)
        labels = (
            [features.get(name) for name in LABEL_HEADERS] if isinstance(features, Mapping) else []
        )
        found = [getattr(dataset, "classes", None), *(getattr(f, "names", None) for f in labels)]
        return next(
            (
                list(n)
                for n in found
                if isinstance(n, list | tuple) and all(isinstance(x, str) for x in n)
            ),
            None,
        )

    def _indices(self) -> Sequence[int]:
        """List the rows that the loader's sampler picks, without its order and its repeats."""
        batches = getattr(self._loader, "batch_sampler", None)
        sampler = getattr(batches, "sampler", None)
        if batches is None or isinstance(sampler, _WHOLE_DATASET):
            return range(len(self.dataset))
        if isinstance(sampler, torch_data.SubsetRandomSampler):
            sampler = sampler.indices
        picked = sampler if sampler is not None else itertools.chain.from_iterable(batches)
        return sorted({int(row) for row in picked})

    def _limited(self, rows: Sequence[int], limit: int | None) -> Sequence[int]:
        self.partial = limit is not None and limit < len(rows)
        if limit is None or not self.partial:
            return rows
        return [rows[at] for at in seeded_sample(list(map(str, rows)), [""] * len(rows), limit)]


@dataclass
class SampleParts:
    """A sample, or a collated batch, taken apart."""

    inputs: Any
    """One value, a tuple of positional ones, or a mapping of named ones."""
    label: Any = None
    identifier: str | None = None
    columns: dict[str, str] = field(default_factory=dict)


def take_apart(item: Any) -> SampleParts:
    """Split a sample into inputs, label, id and columns. A tuple's label is its last value."""
    if isinstance(item, Mapping):
        label = next((name for name in LABEL_HEADERS if name in item), None)
        key = next((name for name in ID_KEYS if name in item), None)
        rest = {name: value for name, value in item.items() if name not in (label, key)}
        columns = {
            f"data.{n}": text for n, v in rest.items() if (text := scalar_text(v)) is not None
        }
        return SampleParts(rest, item.get(label), scalar_text(item[key]) if key else None, columns)
    if isinstance(item, tuple | list) and len(item) >= 2:
        return SampleParts(item[0] if len(item) == 2 else tuple(item[:-1]), item[-1])
    return SampleParts(item)


def scalar_text(value: Any) -> str | None:
    """Return a single value as text, and None for an array or an image."""
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        return str(value.item()) if value.ndim == 0 else None
    if value is None:
        return ""
    return str(value) if isinstance(value, str | int | float) else None


def shortest_first(samples: list[Any]) -> list[Any]:
    """Sort samples by size, so that the first has the most padding in a batch."""
    return sorted(samples, key=_size)


def _size(value: Any) -> int:
    if isinstance(value, Mapping | list | tuple):
        return sum(map(_size, value.values() if isinstance(value, Mapping) else value))
    if isinstance(value, torch.Tensor | np.ndarray):
        return math.prod(value.shape)
    return len(value) if isinstance(value, str) else 1
