"""Loading a predictor from a card and its files."""

import os
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from trackeval.config.pipeline import Load
from trackeval.data.images import UnreadableSampleError
from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.evaluation.dataset import in_batches
from trackeval.evaluation.device import Runtime
from trackeval.evaluation.interface import Reproduction
from trackeval.loading.model import load_model
from trackeval.loading.stored_code import StoredCode
from trackeval.predict.building.architectures import is_storable
from trackeval.predict.card import ModelCard, VersionCard
from trackeval.predict.errors import NotServableError, blamed_on
from trackeval.predict.weights.onnx import OnnxModel
from trackeval.runs.run import StoredRun
from trackeval.serving.servable import interface_of
from trackeval.tasks import find_task
from trackeval.utils.secrets import expand_known

_BATCH_SIZE = 32
_TYPES: dict[str, Any] = {"binary": str | os.PathLike | bytes | Image.Image, "string": str}


class CodeNotAllowedError(TrackevalError):
    """Loading the model would run code that was stored with it."""


class ServedModel:
    """A model with its preprocessing and its classes, as it was evaluated."""

    def __init__(self, card: VersionCard, *, allow_code: bool) -> None:
        task, checkpoint = card.task, card.checkpoint
        self.interface = interface_of(task, card, may_lack_code=True)
        if not allow_code:
            require_no_code(card)
        self._task, self._card = find_task(task), card
        self._code = _stored_code(card, card.code_folder)
        settings = Load(
            checkpoint=str(checkpoint),
            architecture=self._code.architecture if self._code else None,
            args={name: _expanded(card.recipe.args[name]) for name in _unusual_args(card)},
            allow_pickle=allow_code,
            upload_code=False,
        )
        if changed := card.changed_files(added=False):
            raise NotServableError(f"{listing(changed)} changed since it was evaluated")
        with self._importing():
            model = load_model(checkpoint, settings, self._task.auto_class, card)
            on_gpu = torch.cuda.is_available() and not isinstance(model.module, OnnxModel)
            device = torch.device("cuda" if on_gpu else "cpu")
            model.module.to(device)
            options = self._task.Options(source="served")
            self._predictor = self._task.predictor(model, options, Runtime(device))

    def predict(self, inputs: Iterable[Any]) -> list[dict[str, Any]]:
        """Return one mapping for each input.

        An input is an image (a path, a file's bytes or a PIL image), a text, a pair of texts, or a
        mapping with the model's input columns.
        """
        if isinstance(inputs, str | bytes | os.PathLike | Mapping | Image.Image):
            raise UsageError("predict takes a list of inputs. Put a single one in brackets.")
        rows = [self._row(each, str(number)) for number, each in enumerate(inputs)]
        with self._importing():
            return [each for part in in_batches(rows, _BATCH_SIZE) for each in self._answer(part)]

    def reproduce(self, run: StoredRun, tolerance: float) -> Reproduction:
        with self._importing(), blamed_on("Running the model"):
            return self._task.serving().reproduce(self._predictor, self._card, run, tolerance)

    def _answer(self, rows: Any) -> list[dict[str, Any]]:
        with blamed_on("Running the model"):
            try:
                return self._task.serving().answer(self._predictor, self._card, rows)
            except UnreadableSampleError as error:
                if len(rows) == 1:
                    raise UsageError(f"Input {rows[0]['id']}: {error}.") from None
        return [self._answer([row])[0] for row in rows]  # To find the input that is at fault.

    def _row(self, given: Any, number: str) -> dict[str, Any]:
        columns = list(self.interface.tensors or self.interface.inputs)
        if isinstance(given, Mapping):
            row = {name: given[name] for name in columns if given.get(name) is not None}
        elif isinstance(given, tuple | list) and len(given) == 2 and "text_pair" in columns:
            row = dict(zip(columns, given, strict=True))
        else:
            row = {columns[0]: given}
        for name in self.interface.tensors or columns[:1]:
            if name not in row:
                raise UsageError(f"Input {number} has no {name}. Give {listing(columns)}.")
        for name, kind in self.interface.inputs.items():
            if name in row and not isinstance(row[name], _TYPES[kind]):
                wanted = "a text" if kind == "string" else "a path, bytes or a PIL image"
                raise UsageError(
                    f"Input {number}: its {name} is a {type(row[name]).__name__}. Give {wanted}."
                )
        return row | {"id": number}

    def _importing(self) -> AbstractContextManager[None]:
        return self._code.importable() if self._code else nullcontext()


def require_no_code(card: ModelCard) -> None:
    if code := _code_in(card):
        raise CodeNotAllowedError(f"loading it runs {code}")


def _code_in(card: ModelCard) -> str | None:
    """Name what is more than data in a stored model."""
    if code := card.user_code:
        return f"the code stored with it ({listing(code.files or [code.architecture])})"
    architecture = str(card.recipe.architecture)
    if architecture.startswith("saved:") and architecture[6:] not in ("Exported", "OnnxModel"):
        return "the code in its checkpoint, which is a pickled module or TorchScript"
    if unusual := _unusual_args(card):
        return f"its architecture with arguments that can name files ({listing(unusual)})"
    return None


def _unusual_args(card: ModelCard) -> list[str]:
    return [name for name, value in card.recipe.args.items() if not is_storable(name, value)]


def _expanded(value: Any) -> Any:
    return expand_known(value) if isinstance(value, str) else value


def _stored_code(card: ModelCard, folder: Path) -> StoredCode | None:
    if card.user_code is None:
        return None
    if card.user_code.uploaded:
        return StoredCode(card.user_code, folder)
    try:
        return StoredCode(card.user_code, Path.cwd())
    except TrackevalError:
        raise NotServableError(
            "its code was kept back (load.upload_code), and the working directory does not have "
            f"{listing(card.user_code.files)} as evaluated"
        ) from None
