"""A data set of the samples of a folder or a table."""

from collections.abc import Iterable, Sequence

from trackeval.data.fingerprints import Fingerprint
from trackeval.data.samples import Samples
from trackeval.data.shards import Shard, random_order
from trackeval.evaluation.dataset import Batch, DataInfo, Dataset, in_batches


class SampleDataset(Dataset):
    """Gives each sample's input as the listing has it, in the listing's order."""

    can_shuffle = True

    def __init__(self, everything: Samples, limit: int | None, kind: str) -> None:
        self.samples = everything.limited(limit)
        self.info = DataInfo(
            len(self.samples),
            {"kind": kind},
            partial=len(self.samples) < len(everything),
            columns=everything.sliceable,
            settings=list(everything.settings),
            warnings=list(everything.warnings),
        )
        if everything.ignored:
            self.info.data["ignored"] = everything.ignored
        if everything.label_names:
            self.info.data["label_names"] = everything.label_names

    def batches(self, batch_size: int, shard: Shard) -> Iterable[Sequence[int]]:
        order = random_order(len(self.samples)) if self.shuffled else self.order()
        return shard.of(in_batches(order, batch_size))

    def order(self) -> Sequence[int]:
        return range(len(self.samples))

    def read(self, part: Sequence[int]) -> Batch:
        rows = self.samples.rows(part)
        return Batch([row.pop("input") for row in rows], rows)

    def fingerprint(self) -> Fingerprint:
        return Fingerprint().add_all(self.samples.content())
