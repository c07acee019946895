"""Image classification on class folders or a table of paths."""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from torch import Tensor

from trackeval.checkpoints.base import LoadedModel
from trackeval.checkpoints.huggingface import quiet_transformers
from trackeval.config.schema import Data, Pipeline
from trackeval.data.images import UnreadableSampleError, decode
from trackeval.data.imagesets import list_images
from trackeval.data.labels import match_classes
from trackeval.data.preprocess import ImageInput, Processor, choose_input
from trackeval.engine.runtime import Runtime
from trackeval.errors import TrackevalError
from trackeval.support.choices import Choice
from trackeval.support.files import content_hash, read_json
from trackeval.support.usercode import blamed_on
from trackeval.tasks.base import Batch, Evaluation, classification_plan, in_batches
from trackeval.tasks.classifier import Classifier, stacked


class ImageClassification(Evaluation):
    def __init__(self, loaded: LoadedModel, pipeline: Pipeline, runtime: Runtime) -> None:
        settings, everything = pipeline.data, list_images(pipeline.data)
        self._samples = everything.limited(settings.limit)
        self._input, choice = input_for(loaded, settings)
        feed = partial(stacked, finish=lambda pixels: self._input.finish(runtime.move(pixels)))
        self._classifier, first = Classifier(loaded.module, runtime, feed), self._first_readable()
        with blamed_on(
            f"Running the model on an image of shape {list(first.shape)}",
            "Check data.preprocess (size, channels) and load.architecture.",
        ):
            outputs = self._classifier.probe(first)
        classes = match_classes(everything, outputs, settings.classes, loaded.checkpoint.classes)
        self._index, size = classes.index, runtime.batch_size_for(first.numel())
        self.plan = plan = classification_plan(everything, len(self._samples), classes, size)
        plan.recipe["preprocess"], plan.data["root"] = self._input.recipe(), str(everything.root)
        plan.choices.insert(0, choice)
        self._classifier.adapt(plan)

    def cut(self, batch_size: int) -> Iterable[Any]:
        return in_batches(range(len(self._samples)), batch_size)

    def read(self, part: range) -> Batch:
        batch, samples = Batch(), self._samples
        for row in part:
            try:
                pixels, digest = self._read(row, batch.notes)
            except UnreadableSampleError as error:
                batch.unreadable.append({"id": samples.ids[row], "reason": str(error)})
                continue
            batch.inputs.append(pixels)
            image = samples.inputs[row].encode(errors="replace").decode()
            batch.rows.append(samples.record(row, self._index) | {"image": image, "hash": digest})
        return batch

    def score(self, batch: Batch) -> Mapping[str, Any]:
        return self._classifier.score(batch)

    def _read(self, row: int, notes: Counter[str]) -> tuple[Tensor, str]:
        path = self._samples.root / self._samples.inputs[row]
        try:
            content = path.read_bytes()
            image = decode(content, self._input.channels, self._input.exif, notes)
            return self._input.prepare(image), content_hash(content)
        except (OSError, ValueError, UnreadableSampleError) as error:
            reason = getattr(error, "strerror", None) or error
            raise UnreadableSampleError(f"{path}: {reason}") from None

    def _first_readable(self) -> Tensor:
        problems = []
        for row in range(len(self._samples)):
            try:
                return self._read(row, Counter())[0]
            except UnreadableSampleError as error:
                problems.append(error)
        raise TrackevalError(
            f"None of the {len(problems)} images can be used. The first is {problems[0]}. "
            "Check data.source; paths in a table start from the table's folder."
        )


def input_for(loaded: LoadedModel, settings: Data) -> tuple[ImageInput, Choice]:
    layers = [
        (f"{loaded.architecture}'s defaults", loaded.preprocess),
        ("the checkpoint", loaded.checkpoint.preprocess),
    ]
    return choose_input(settings.preprocess, layers, _processor(loaded), loaded.checkpoint.path)


def _processor(loaded: LoadedModel) -> Processor | None:
    folder = loaded.checkpoint.path
    paths = (folder / "preprocessor_config.json", folder / "processor_config.json")
    path = next((path for path in paths if path in loaded.checkpoint.files), None)
    if path is None or loaded.checkpoint.format != "transformers":
        return None
    with quiet_transformers() as transformers, blamed_on(f"Reading {path}"):
        found = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    return Processor(found, read_json(path))
