"""A predictor's image preprocessing, and a data set of image files that it reads ahead."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor

from trackeval.config.pipeline import DataOptions, ImagePreprocess
from trackeval.data.fingerprints import Fingerprint, file_size
from trackeval.data.image_files import file_of, image_hash, read_image, read_upright
from trackeval.data.image_reader import ImageReader
from trackeval.data.images import UnreadableSampleError, decode, to_channels
from trackeval.data.pixels import SMALL_FILE
from trackeval.data.preprocess import ImageInput, Processor, choose_input
from trackeval.data.samples import Samples
from trackeval.data.shards import Shard, random_order
from trackeval.errors import TrackevalError
from trackeval.evaluation.dataset import Batch
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.predictor import Predictor
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.errors import blamed_on
from trackeval.predict.quiet import quiet_transformers
from trackeval.predict.text_files import read_json
from trackeval.tasks.common.samples import SampleDataset


class ImageInputs:
    """From a path, a file's bytes or a PIL image to pixels."""

    def __init__(self, steps: ImageInput, runtime: Runtime) -> None:
        self.steps, self._runtime = steps, runtime
        device = runtime.device if runtime.gpu_decode else None
        self.reader = ImageReader(steps, runtime.cache, device, runtime.disk)

    def pixels(self, image: Any) -> Tensor:
        """A tensor is taken to have come from `reader`, and is returned as it is."""
        if isinstance(image, Tensor):
            return image
        if isinstance(image, Image.Image):
            opened = image.convert("RGB" if self.steps.channels == 3 else "L")
        else:
            content = image if isinstance(image, bytes) else Path(image).read_bytes()
            opened = decode(content, self.steps.channels, self.steps.exif, Counter())
        return torch.from_numpy(self.steps.prepare(opened))

    def as_from_file(self, image: Any) -> Tensor:
        """A served image is treated as its file was in the run, even if PIL has opened it."""
        if isinstance(image, Image.Image):
            image = to_channels(image, self.steps.channels, self.steps.exif, Counter())
        try:
            return self.pixels(image)
        except OSError as error:
            raise UnreadableSampleError(f"{image}: {error.strerror}") from None


class ImagePreprocessor(ImageInputs):
    """Resizes, crops and normalises images as a classifier was trained."""

    def __init__(self, predictor: Predictor, given: ImagePreprocess) -> None:
        """Lays `given` over the checkpoint's settings, and notes the result in the recipe."""
        model = predictor.model
        layers = [
            (f"{model.architecture}'s defaults", model.preprocess),
            ("the checkpoint", model.checkpoint.preprocess),
        ]
        steps, setting = choose_input(given, layers, processor_of(model), model.checkpoint.path)
        predictor.recipe.preprocess = steps.recipe()
        predictor.settings.append(setting)
        super().__init__(steps, predictor.runtime)

    def collate(self, inputs: Sequence[Any], notes: Counter[str]) -> list[Any]:
        """Return one batch on the device or, if the images differ in size, one for each."""
        pixels = [self.pixels(image) for image in inputs]
        alike = len({each.shape for each in pixels}) == 1
        groups = [pixels] if alike else [[each] for each in pixels]
        return [self.steps.finish(self._runtime.stack(group)) for group in groups]


class ImageFiles(SampleDataset):
    """Gives each image's pixels, and records its path and its hash."""

    def __init__(
        self,
        everything: Samples,
        options: DataOptions,
        kind: str,
        images: ImageInputs,
        runtime: Runtime,
    ) -> None:
        super().__init__(everything, options.limit, kind)
        self._reader, self._skips = images.reader, options.on_error == "skip"
        self._load = read_upright if everything.upright else read_image
        self.example = self._first_readable()
        largest = max(map(_size, islice(self._paths(), 16)))
        values = self.example.numel()
        self.info.light = max(values, largest) < SMALL_FILE and runtime.device.type == "cpu"
        self.info.batch_size, self.info.image_root = runtime.batch_size_for(values), everything.root

    def read(self, part: Sequence[int]) -> Batch:
        listed, batch = super().read(part), Batch()
        images = self._reader.read(map(self._path, listed.inputs), batch.notes, self._load)
        for name, row, found in zip(listed.inputs, listed.rows, images, strict=True):
            if isinstance(found, UnreadableSampleError):
                batch.unreadable.append({"id": row["id"], "reason": str(found)})
            else:
                batch.inputs.append(found.pixels)
                shown = os.fsdecode(name).encode(errors="replace").decode()
                batch.rows.append(row | {"image": shown, "hash": found.hash})
        return batch

    def fingerprint(self) -> Fingerprint:
        return super().fingerprint().add_all(map(file_size, map(file_of, self._paths())))

    def files(self) -> Iterable[str]:
        return (file for file, _ in groupby(map(file_of, self._paths())))

    def single_samples(self, count: int) -> list[Batch]:
        """A served model gets a file's bytes, so decoding and resizing are its work."""
        rows = random_order(len(self.samples))[:count]
        readable = [(row, batch) for row in rows if (batch := self.read([row])).rows]
        for row, batch in readable:
            batch.inputs = [self._load(self._path(self.samples.rows([row])[0]["input"]))]
        return [batch for _, batch in readable]

    def probe(self, run_model: Callable[[list[Tensor]], int | None]) -> int | None:
        """Try a model on the example and on a few images of its shape."""
        alike = [each for each in self.neighbours() if each.shape == self.example.shape]
        with blamed_on(
            f"Running the model on an image of shape {list(self.example.shape)}",
            "Check data.preprocess (size, channels) and load.architecture.",
        ):
            return run_model([self.example, *alike])

    def neighbours(self) -> list[Tensor]:
        """A few images from across the data, to try the model on beside the example."""
        rows = [len(self.samples) // 2, len(self.samples) - 1]
        return list(ImageFiles.read(self, rows).inputs) or [self.example]

    def _paths(self) -> Iterable[str]:
        return map(self._path, self.samples.column("input"))

    def scan(self, batch_size: int, parts: int | None) -> Iterator[list[dict[str, Any]]]:
        """Nothing need be decoded, unless that is how samples come to be left out."""
        if self._skips:
            yield from super().scan(batch_size, parts)
            return
        for part in islice(self.batches(batch_size, Shard()), parts):
            rows = self.samples.rows(part)
            yield [row | {"hash": image_hash(self._path(row["input"]), self._load)} for row in rows]

    def _path(self, name: str | bytes) -> str:
        return os.path.join(self.samples.root, os.fsdecode(name))  # noqa: PTH118

    def _first_readable(self) -> Tensor:
        problems = []
        for path in self._paths():
            if not isinstance(
                found := self._reader.read([path], Counter(), self._load)[0], Exception
            ):
                return found.pixels
            problems.append(found)
        raise TrackevalError(
            f"None of the {len(problems)} images can be used. The first is {problems[0]}. "
            "Check data.source; paths in a table start from its folder, or from data.images."
        )


def _size(path: str) -> int:
    return file_size(path) if file_of(path) == path else len(read_image(path))


def processor_of(model: LoadedModel) -> Processor | None:
    folder = model.checkpoint.path
    paths = (folder / "preprocessor_config.json", folder / "processor_config.json")
    path = next((path for path in paths if path in model.checkpoint.files), None)
    if path is None or model.checkpoint.format != "transformers":
        return None
    with quiet_transformers() as transformers, blamed_on(f"Reading {path}"):
        found = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    return Processor(found, read_json(path))
