"""A data set, composed of a source, a kind of input and a task's targets."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import islice
from typing import Any

from trackeval.data.dataset import Batch, DataInfo, Dataset, Sample
from trackeval.data.fingerprints import Fingerprint
from trackeval.data.schema import DataSchema
from trackeval.data.shards import Shard
from trackeval.data.sources import Source
from trackeval.predict.errors import UnreadableSampleError, blamed_on
from trackeval.predict.predictor import Pending, Predictions, Predictor

WHOLE_IMAGES = {"cpu": 8, "cuda": 32, "mps": 8}
"""The most images of a detector's or a segmenter's batch, on each type of device."""


class SampleInputs:
    """A kind of input: it finds what the model is given of a sample, and identifies that."""

    takes: str

    def schema(self) -> DataSchema:
        return DataSchema(self.takes, self.trial)

    def trial(self, predictor: Predictor) -> AbstractContextManager[list[Any]]:
        """Give a few inputs to try a model on, as `DataSchema.trial` describes. By default none."""
        return nullcontext([])

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        """Get ready to read for this predictor, and add to what is known of the data."""

    def load(self, batch: Batch) -> None:
        """Fetch the inputs that the source only names."""

    def columns(self, sample: Sample) -> Mapping[str, Any]:
        """Return the input's part of the record, such as its `hash`."""
        return {}

    def given(self, sample: Sample) -> Any:
        """Return what the predictor is given."""
        return sample.input

    def unload(self, sample: Sample) -> None:
        """Put an input back as a served model would get it."""

    def hash_unloaded(self, batch: Batch) -> bool:
        """Hash the inputs without loading them, and return whether that could be done."""
        return False

    def facts(self) -> Iterable[Any]:
        """What the data's fingerprint must cover, besides the source's listing."""
        return ()

    def files(self) -> Iterable[str]:
        return ()


class Targets(ABC):
    """A task's side of the data: what each sample should get, and the record of what it got."""

    kind: str
    """The kind of records, which names the task's scoring."""
    are_listed = True
    """False if `read` must be called even to know a listed sample's `label_name`."""
    batch_size: Mapping[str, int] = {}
    """The most samples of a batch on each type of device, if fewer than the inputs would allow."""

    def describe(self, info: DataInfo) -> None:  # noqa: B027 (optional)
        """Add to what is known of the data, such as its classes."""

    def read(self, sample: Sample) -> None:  # noqa: B027 (optional)
        """Complete a sample's row and target, or raise an error that `Batch.complete` knows."""

    def ask(self, given: Any, sample: Sample) -> Any:
        """Add to an input what the model must be told to answer it, such as a mask's size."""
        return given

    def start(self, batch: Batch, predictor: Predictor) -> Pending:
        """Give the batch to the predictor. Targets as large as masks are compared on its device."""
        return predictor.start([sample.prepared for sample in batch.samples], batch.notes)

    @abstractmethod
    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        """Compare the predictions with the targets, and return columns of the records."""

    def facts(self) -> Iterable[Any]:
        """What the data's fingerprint must cover, besides the source and the inputs."""
        return ()

    def files(self) -> Iterable[str]:
        return ()


class ComposedDataset(Dataset):
    """Reads a sample from its source, loads its input, finds its target and prepares it."""

    def __init__(
        self, source: Source, inputs: SampleInputs, targets: Targets, predictor: Predictor
    ) -> None:
        self._source, self._inputs, self._targets = source, inputs, targets
        self.predictor, self.can_shuffle = predictor, source.can_shuffle
        self.info = source.info(targets.kind)
        inputs.begin(predictor, self.info)
        targets.describe(self.info)
        if most := targets.batch_size.get(predictor.runtime.device.type):
            self.info.batch_size = min(self.info.batch_size, most)

    def batches(self, batch_size: int, shard: Shard) -> Iterable[Any]:
        return self._source.parts(batch_size, shard, shuffled=self.shuffled)

    def read(self, part: Any) -> Batch:
        self._inputs.load(batch := Batch(self._source.samples(part)))
        batch.complete(self._targets.read)
        with blamed_on("Preparing a sample for the model"):
            batch.complete(self._prepare)
        return batch

    def start(self, batch: Batch) -> Pending:
        return self._targets.start(batch, self.predictor)

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        return self._targets.score(batch, predictions)

    def requests(self, count: int) -> list[Any]:
        """Return inputs as a served model would get them, from across the data if possible."""
        parts = self._source.parts(1, Shard(), shuffled=True) if self.can_shuffle else ()
        samples = [each for part in islice(parts, count) for each in self.read(part).samples]
        samples = samples or self.first_batch().samples
        for sample in samples:
            self._inputs.unload(sample)
        return list(map(self._given, samples))

    def first_batch(self) -> Batch:
        return self.read(self._source.first_part())

    def scan(self, batch_size: int, parts: int | None) -> Iterator[list[dict[str, Any]]]:
        for part in islice(self.batches(batch_size, Shard()), parts):
            batch = Batch(self._source.samples(part))
            is_enough = self._targets.are_listed and self._inputs.hash_unloaded(batch)
            yield batch.rows if is_enough else self.read(part).rows

    def fingerprint(self) -> Fingerprint:
        found = self._source.fingerprint()
        return found.add_all(self._inputs.facts()).add_all(self._targets.facts())

    def files(self) -> Iterable[str]:
        yield from self._inputs.files()
        yield from self._targets.files()

    def streamed(self) -> str | None:
        return self._source.streamed()

    def _prepare(self, sample: Sample) -> None:
        sample.row |= self._inputs.columns(sample)
        try:
            sample.prepared = self.predictor.preprocess(self._given(sample))
        except UnreadableSampleError as error:
            raise UnreadableSampleError(f"Sample {sample.id}: {error}") from None

    def _given(self, sample: Sample) -> Any:
        return self._targets.ask(self._inputs.given(sample), sample)
