"""Image files as a data set's inputs, read ahead with the predictor's own preprocessing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from torch import Tensor

from trackeval.config.pipeline import DataOptions
from trackeval.data.dataset import Batch, DataInfo, Sample
from trackeval.data.file_inputs import FileInputs, recorded_name, stored_size
from trackeval.data.fingerprints import file_size
from trackeval.data.image_files import file_of, image_hash, read_image, read_upright
from trackeval.data.image_reader import Decoding, ImageReader
from trackeval.data.pixels import SMALL_FILE
from trackeval.data.sources import ListedSource
from trackeval.errors import TrackevalError
from trackeval.predict.errors import UnreadableSampleError, blamed_on
from trackeval.predict.predictor import Predictor

_BATCH_VALUES = {"cpu": 32 * 3 * 224 * 224, "cuda": 128 * 3 * 224 * 224, "mps": 64 * 3 * 224 * 224}


class ImageFiles(FileInputs):
    """Gives each image's pixels, and records its path, its hash and its properties."""

    takes = "images"

    def __init__(self, source: ListedSource, options: DataOptions, decoding: Decoding) -> None:
        super().__init__(source, options)
        self._decoding = decoding
        self._load = read_upright if source.listing.upright else read_image
        self._example: Tensor | None = None

    @contextmanager
    def trial(self, predictor: Predictor) -> Iterator[list[Any]]:
        example = self._start_reading(predictor)
        count = len(self._source.listing)
        self.load(others := Batch(self._source.samples([count // 2, count - 1])))
        with blamed_on(
            f"Running the model on an image of shape {list(example.shape)}",
            "Check data.preprocess (size, channels) and load.architecture.",
        ):
            alike = [each for each in others.inputs or [example] if each.shape == example.shape]
            yield list(map(predictor.preprocess, [example, *alike]))

    def begin(self, predictor: Predictor, info: DataInfo) -> None:
        values, device = self._start_reading(predictor).numel(), predictor.runtime.device.type
        largest = max(map(stored_size, islice(self._paths(), 16)))
        info.light = max(values, largest) < SMALL_FILE and device == "cpu"
        fitting = _BATCH_VALUES.get(device, _BATCH_VALUES["cpu"]) // values
        info.batch_size, info.image_root = max(1, min(256, fitting)), self._source.listing.root

    def load(self, batch: Batch) -> None:
        paths = [self._path(sample.input) for sample in batch.samples]
        images = zip(paths, self._reader.read(paths, batch.notes, self._load), strict=True)

        def take(sample: Sample) -> None:
            sample.origin, found = next(images)
            if isinstance(found, UnreadableSampleError):
                raise found
            shown = recorded_name(sample.input)
            sample.row |= {"image": shown, "hash": found.hash, **found.properties._asdict()}
            sample.input = found.pixels

        batch.complete(take)

    def unload(self, sample: Sample) -> None:
        """Put the file's bytes back, since a served model decodes and resizes them itself."""
        sample.input = self._load(sample.origin)

    def hash_unloaded(self, batch: Batch) -> bool:
        """Hash the files without decoding them, unless unreadable ones are to be skipped."""
        for sample in () if self._skips else batch.samples:
            sample.row["hash"] = image_hash(self._path(sample.input), self._load)
        return not self._skips

    def facts(self) -> Iterable[int]:
        return map(file_size, map(file_of, self._paths()))

    def _start_reading(self, predictor: Predictor) -> Tensor:
        """Set up the reader on the first call, and return the first readable image."""
        if self._example is None:
            assert predictor.image_steps is not None
            self._reader = ImageReader(predictor.image_steps, *self._decoding)
            self._example = self._first_readable()
        return self._example

    def _first_readable(self) -> Tensor:
        problems = []
        for path in self._paths():
            (found,) = self._reader.read([path], Counter(), self._load)
            if not isinstance(found, UnreadableSampleError):
                return found.pixels
            problems.append(found)
        raise TrackevalError(
            f"None of the {len(problems)} images can be used. The first is {problems[0]}. "
            "Check data.source; paths in a table start from its folder, or from data.images."
        )
