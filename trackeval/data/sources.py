"""Where samples come from: the listing of a folder or a table, or the user's own data set."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from trackeval.data.dataset import BATCH_SIZE, DataInfo, Sample, in_batches
from trackeval.data.fingerprints import Fingerprint
from trackeval.data.items import Items, Numbered, take_apart
from trackeval.data.samples import Samples
from trackeval.data.shards import Shard, random_order


class Source(ABC):
    """Cuts the data into parts, and gives each part's samples with their ids and other columns."""

    can_shuffle = True

    @abstractmethod
    def info(self, kind: str) -> DataInfo:
        """Describe the data, for records of that kind."""

    @abstractmethod
    def parts(self, size: int, shard: Shard, *, shuffled: bool) -> Iterable[Any]: ...

    @abstractmethod
    def samples(self, part: Any) -> list[Sample]: ...

    @abstractmethod
    def fingerprint(self) -> Fingerprint: ...

    def first_part(self) -> Any:
        """Return a part of one sample, without taking it away from the data."""
        return next(iter(self.parts(1, Shard(), shuffled=False)))

    def streamed(self) -> str | None:
        """After the last part: a check of what could not be known in advance."""
        return None


class ListedSource(Source):
    """The samples of a folder or a table, each with its input as the listing has it."""

    def __init__(self, everything: Samples, limit: int | None, items: Items | None = None) -> None:
        """`items` are the user's own data set, if the table was made of one."""
        self.everything, self.listing = everything, everything.limited(limit)
        self._is_partial = len(self.listing) < len(everything) or bool(items and items.partial)
        self._order: Sequence[int] = range(len(self.listing))

    def put_longest_first(self, lengths: Sequence[int]) -> None:
        """Let samples of like length go together, which saves padding."""
        self._order = np.argsort(-np.array(lengths), kind="stable").tolist()

    def info(self, kind: str) -> DataInfo:
        everything = self.everything
        info = DataInfo(
            len(self.listing),
            {"kind": kind},
            partial=self._is_partial,
            columns=everything.sliceable,
            settings=list(everything.settings),
            warnings=list(everything.warnings),
        )
        if everything.ignored:
            info.data["ignored"] = everything.ignored
        if everything.label_names:
            info.data["label_names"] = everything.label_names
        return info

    def parts(self, size: int, shard: Shard, *, shuffled: bool) -> Iterable[Sequence[int]]:
        order = random_order(len(self.listing)) if shuffled else self._order
        return shard.of(in_batches(order, size))

    def samples(self, part: Sequence[int]) -> list[Sample]:
        return [Sample(row, row.pop("input")) for row in self.listing.rows(part)]

    def fingerprint(self) -> Fingerprint:
        return Fingerprint().add_all(self.listing.content())


class ItemSource(Source):
    """The user's own data set as a source. A sample's target is at first its `label`."""

    def __init__(self, items: Items, inputs: Sequence[str] = ()) -> None:
        """`inputs` are keys of a sample that are no columns to slice on."""
        self.items, self.can_shuffle = items, items.count is not None
        columns = take_apart(items.first).columns
        self.columns = [name for name in columns if name.removeprefix("data.") not in inputs]

    def info(self, kind: str) -> DataInfo:
        items, size = self.items, self.items.batch_size or BATCH_SIZE
        return DataInfo(items.count, {"kind": kind}, size, items.partial, list(self.columns))

    def parts(self, size: int, shard: Shard, *, shuffled: bool) -> Iterable[list[Numbered]]:
        return self.items.batches(size, shard, shuffled=shuffled)

    def samples(self, part: list[Numbered]) -> list[Sample]:
        samples = []
        for number, item in part:
            parts = take_apart(item)
            row = {"id": str(number) if parts.identifier is None else parts.identifier}
            row |= {name: parts.columns.get(name, "") for name in self.columns}
            samples.append(Sample(row, item, number, self._label(item, parts.label)))
        return samples

    def fingerprint(self) -> Fingerprint:
        return self.items.fingerprint()

    def first_part(self) -> list[Numbered]:
        return [(0, self.items.first)]

    def streamed(self) -> str:
        return str(self.items.streamed)

    def _label(self, item: Any, own: Any) -> Any:
        return own


class LabelledItemSource(ItemSource):
    """The user's samples with one label each, which the collate function may supply."""

    def info(self, kind: str) -> DataInfo:
        info = super().info(kind)
        info.columns.insert(0, "label_name")
        return info

    def _label(self, item: Any, own: Any) -> Any:
        if not self.items.collate:
            return own
        labels = take_apart(self.items.collate([item])).label
        return None if labels is None else labels[0]
