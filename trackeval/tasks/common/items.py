"""A data set that the user's code has made."""

from abc import abstractmethod
from collections.abc import Iterable, Mapping
from typing import Any

from trackeval.data.fingerprints import Fingerprint
from trackeval.data.items import Items, Numbered, SampleParts, take_apart
from trackeval.data.samples import IGNORED
from trackeval.data.shards import Shard
from trackeval.evaluation.dataset import BATCH_SIZE, Batch, DataInfo, Dataset


class ItemDataset(Dataset):
    """Gives each sample as the user's data set returns it, with its id and single values."""

    def __init__(self, items: Items, kind: str) -> None:
        self.items, self.columns = items, list(take_apart(items.first).columns)
        self.can_shuffle = items.count is not None
        size = items.batch_size or BATCH_SIZE
        self.info = DataInfo(items.count, {"kind": kind}, size, items.partial, list(self.columns))

    @abstractmethod
    def describe(self, item: Any, parts: SampleParts, sample_id: str) -> dict[str, Any] | None:
        """Return further columns of the sample's record, such as its label; None to ignore it."""

    def batches(self, batch_size: int, shard: Shard) -> Iterable[list[Numbered]]:
        return self.items.batches(batch_size, shard, shuffled=self.shuffled)

    def read(self, part: list[Numbered]) -> Batch:
        batch = Batch()
        for number, item in part:
            parts = take_apart(item)
            sample_id = str(number) if parts.identifier is None else parts.identifier
            if (described := self.describe(item, parts, sample_id)) is None:
                batch.notes[IGNORED] += 1
                continue
            row = {"id": sample_id, **{name: parts.columns.get(name, "") for name in self.columns}}
            if "hash" not in described:
                own = item.get("hash") if isinstance(item, Mapping) else None
                row["hash"] = (
                    own
                    if isinstance(own, str)
                    else self.items.content_hash(number, self.content(item))
                )
            batch.inputs.append(item)
            batch.rows.append(row | described)
        return batch

    def content(self, item: Any) -> Any:
        """All of a sample that can change its result."""
        return item

    def fingerprint(self) -> Fingerprint:
        return self.items.fingerprint()

    def streamed(self) -> str:
        return str(self.items.streamed)

    def first_batch(self) -> Batch:
        return self.read([(0, self.items.first)])
