"""What the loop needs of the data: batches to read, and the records of their predictions."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, Self, TypeVar

from trackeval.data.shards import Shard
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.doubts import Remark
from trackeval.predict.errors import UnreadableSampleError
from trackeval.stats.metric import Metric

if TYPE_CHECKING:
    from trackeval.data.fingerprints import Fingerprint
    from trackeval.predict.predictor import Pending, Predictions, Predictor

Item = TypeVar("Item")
BATCH_SIZE = 32  # For inputs whose size is not known in advance.


@dataclass(slots=True)
class Sample:
    """One sample on its way from the source to its record."""

    row: dict[str, Any]
    """The start of its record: its `id`, and perhaps `label_name`, `hash` and others."""
    input: Any
    """Its input as it was read, which callbacks see."""
    origin: Any = None
    """Where its source has it, such as a file's path or a position."""
    target: Any = None
    """What it is scored against, if that is not in its row."""
    prepared: Any = None
    """What the predictor's first step has made of it."""

    @property
    def id(self) -> str:
        return str(self.row["id"])


@dataclass
class Batch:
    """The samples of one step."""

    samples: list[Sample] = field(default_factory=list)
    unreadable: list[dict[str, str]] = field(default_factory=list)
    """The `id` and `reason` of each sample that is missing from the batch."""
    notes: Counter[str] = field(default_factory=Counter)
    """Counts for warnings, keyed by the warning's text with `{}` for the count."""

    @property
    def rows(self) -> list[dict[str, Any]]:
        return [sample.row for sample in self.samples]

    @property
    def inputs(self) -> list[Any]:
        return [sample.input for sample in self.samples]

    @property
    def targets(self) -> list[Any]:
        return [sample.target for sample in self.samples]

    @property
    def ids(self) -> list[str]:
        return [sample.id for sample in self.samples]

    def complete(self, step: Callable[[Sample], object]) -> None:
        """Take each sample through a step of its reading, and leave out those that fail it."""
        kept = []
        for sample in self.samples:
            try:
                step(sample)
                kept.append(sample)
            except UnreadableSampleError as error:
                self.unreadable.append({"id": sample.id, "reason": str(error)})
            except IgnoredSampleError as note:
                self.notes[str(note)] += 1
        self.samples = kept

    def halves(self) -> list[Batch]:
        middle = len(self.samples) // 2
        parts = (self.samples[:middle], self.samples[middle:])
        return [Batch(part, [], self.notes) for part in parts]


class IgnoredSampleError(Exception):
    """A sample is left out on purpose. The message is the warning, with `{}` for their count."""


@dataclass
class DataInfo:
    """What is known of a data set before the first step."""

    samples: int | None
    """How many will be evaluated; None for a stream of unknown length."""
    protocol: dict[str, Any]
    """How records are scored. Its `kind` names the task's scoring."""
    batch_size: int = BATCH_SIZE
    """A size that suits the inputs and the device."""
    partial: bool = False
    """Whether `data.limit` has left samples out."""
    columns: list[str] = field(default_factory=list)
    """The columns that can be sliced on."""
    manifest: dict[str, Any] = field(default_factory=dict)
    """Further fields of `run.json`, for the task's scoring."""
    data: dict[str, Any] = field(default_factory=dict)
    """Further fields of `data` in `run.json`."""
    image_root: Path | None = None
    """For image files: the folder that the paths in the records' `image` column start from."""
    audio_root: Path | None = None
    """The same for audio files, and the records' `audio` column."""
    settings: list[ResolvedSetting] = field(default_factory=list)
    warnings: list[Remark] = field(default_factory=list)
    custom_metrics: list[Metric] = field(default_factory=list)
    """Metrics that the scoring does not know, so that the run must keep their values."""
    model_inputs: int | None = None
    """How many inputs the model will get, if that is not one for each sample."""
    light: bool = True
    """Whether reading a batch is too little work for threads."""
    whole_steps: bool = False
    """Whether a step's samples depend on each other, so that its batch must not be split."""


class FirstPass(Protocol):
    """Model work that comes before the steps, such as encoding a corpus. The steps then need none.

    The processes share its parts, and rank 0 collects their results.
    """

    name: str
    total: int
    unit: str
    done: int
    """How many units rank 0 has collected."""
    notes: Counter[str]

    def restore(self) -> int | None:
        """In rank 0: take up an earlier attempt's work, and return its number of parts."""

    def start(self) -> None:
        """Begin from nothing. It is called in the first replica, if nothing was restored."""

    def parts(self) -> Iterable[Any]: ...

    def begin(self, part: Any) -> Callable[[], Any]:
        """Set the device to work on a part. The function that is returned waits for its result."""

    def collect(self, results: list[Any]) -> None:
        """In rank 0: keep one round's results. After the last round there are none."""


class Dataset(ABC):
    """Samples with their ids and targets, read for one predictor. It never changes that."""

    predictor: Predictor
    info: DataInfo
    can_shuffle = False
    """Whether `batches` heeds `shuffled`."""
    shuffled = False
    """Whether the samples are to come in `random_order`."""

    @abstractmethod
    def batches(self, batch_size: int, shard: Shard) -> Iterable[Any]:
        """Divide the data into one part for each step, and yield those of the shard."""

    @abstractmethod
    def read(self, part: Any) -> Batch:
        """Read one part. Called from several threads at once, unless reading is `light`."""

    @abstractmethod
    def fingerprint(self) -> Fingerprint:
        """A quick check of what the data is, and of its order."""

    @abstractmethod
    def requests(self, count: int) -> list[Any]:
        """Return up to so many inputs as a served model would get them, to time it on."""

    def read_for(self, predictor: Predictor) -> Self:
        """Take the predictor, for a data set that was listed before its recipe was settled."""
        self.predictor = predictor
        return self

    def start(self, batch: Batch) -> Pending:
        """Give the batch to the predictor."""
        return self.predictor.start([sample.prepared for sample in batch.samples], batch.notes)

    def score(self, batch: Batch, predictions: Predictions) -> Mapping[str, Any]:
        """Compare the predictions with the targets, and return columns of the records."""
        return predictions

    def expect_metrics(self, names: Sequence[str]) -> None:  # noqa: B027 (optional)
        """Prepare to keep what the pipeline's metrics need."""

    def first_pass(
        self, batch_size: int, scratch: Path | None, *, dry_run: bool = False
    ) -> FirstPass | None:
        """Return the work that comes before the steps, if any. `scratch` survives for a resume."""
        return None

    def files(self) -> Iterable[str]:
        """The files whose content the fingerprint leaves out."""
        return ()

    def streamed(self) -> str | None:
        """After the last step: a check of what could not be known in advance."""
        return None

    def first_batch(self) -> Batch:
        """A batch to try the model on, which takes nothing away from the data."""
        return self.read(next(iter(self.batches(1, Shard()))))

    def scan(self, batch_size: int, parts: int | None) -> Iterator[list[dict[str, Any]]]:
        """The rows of the first parts, or of all, with their ids, labels and hashes."""
        return (self.read(part).rows for part in islice(self.batches(batch_size, Shard()), parts))

    def write_files(self, folder: Path) -> None:  # noqa: B027 (optional)
        """Write the task's own files into the run folder."""


def in_batches(items: Sequence[Item], size: int) -> Iterator[Sequence[Item]]:
    return (items[start : start + size] for start in range(0, len(items), size))
