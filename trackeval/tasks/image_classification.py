"""Image classification on class folders or a table of paths."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from trackeval.checkpoints.base import LoadedModel
from trackeval.checkpoints.huggingface import quiet_transformers
from trackeval.config.schema import Data
from trackeval.data.images import UnreadableSampleError, decode
from trackeval.data.imagesets import list_images
from trackeval.data.labels import match_classes
from trackeval.data.preprocess import Processor, choose_input
from trackeval.engine.runtime import Runtime
from trackeval.errors import TrackevalError
from trackeval.support.files import content_hash, read_json
from trackeval.support.usercode import blamed_on
from trackeval.tasks.base import Batch, Plan
from trackeval.tasks.logits import classification_columns, logits_of


class ImageClassification:
    head = "AutoModelForImageClassification"

    def __init__(self, loaded: LoadedModel, settings: Data, runtime: Runtime) -> None:
        self.model = loaded.module
        checkpoint, everything = loaded.checkpoint, list_images(settings)
        self._samples = everything.limited(settings.limit)
        layers = [
            (f"{loaded.architecture}'s defaults", loaded.preprocess),
            ("the checkpoint", checkpoint.preprocess),
        ]
        self._input, choice = choose_input(
            settings.preprocess, layers, _processor(loaded), checkpoint.path
        )
        first = self._first_readable()
        with blamed_on(
            f"Running the model on an input of shape {[1, *first.shape]}",
            "Check data.preprocess (size, channels) and load.architecture.",
        ):
            outputs = self._logits([first], runtime).shape[1]
        classes = match_classes(everything, outputs, settings.classes, checkpoint.classes)
        self._index = classes.index
        self.plan = Plan(
            samples=len(self._samples),
            batch_size=runtime.batch_size_for(first.numel()),
            protocol={"kind": "classification"},
            manifest={"classes": classes.names, "class_titles": classes.titles},
            recipe={"classes": classes.names, "preprocess": self._input.recipe()},
            data={"root": str(everything.root)},
            columns=["label_name", *everything.columns],
            partial=len(self._samples) < len(everything),
            choices=[choice, *classes.choices],
            warnings=everything.warnings + classes.warnings,
        )

    def cut(self, batch_size: int) -> Iterable[range]:
        rows = range(len(self._samples))
        return (rows[start : start + batch_size] for start in rows[::batch_size])

    def read(self, part: range) -> Batch:
        batch, samples = Batch(), self._samples
        for row in part:
            try:
                pixels, digest = self._read(row, batch.notes)
            except UnreadableSampleError as error:
                batch.unreadable.append({"id": samples.ids[row], "reason": str(error)})
                continue
            batch.inputs.append(pixels)
            batch.rows.append(
                {
                    "id": samples.ids[row],
                    "label_name": samples.labels[row],
                    "label": self._index[samples.labels[row]],
                    "image": samples.inputs[row].encode(errors="replace").decode(),
                    "hash": digest,
                    **{name: cells[row] for name, cells in samples.columns.items()},
                }
            )
        return batch

    def score(self, batch: Batch, runtime: Runtime) -> Mapping[str, Any]:
        return classification_columns(self._logits(batch.inputs, runtime), batch, runtime)

    def _logits(self, images: list[Tensor], runtime: Runtime) -> Tensor:
        if len({image.shape for image in images}) > 1:
            return torch.cat([self._logits([image], runtime) for image in images])
        pixels = self._input.finish(torch.stack(images).to(runtime.device))
        return logits_of(runtime.call(self.model, pixels), len(images))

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


def _processor(loaded: LoadedModel) -> Processor | None:
    folder = loaded.checkpoint.path
    paths = (folder / "preprocessor_config.json", folder / "processor_config.json")
    path = next((path for path in paths if path in loaded.checkpoint.files), None)
    if path is None or loaded.checkpoint.format != "transformers":
        return None
    with quiet_transformers() as transformers, blamed_on(f"Reading {path}"):
        found = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
    return Processor(found, read_json(path))
