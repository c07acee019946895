"""Loading a predictor from a card and its files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from trackeval.config.pipeline import Load
from trackeval.errors import TrackevalError, listing
from trackeval.loading.model import load_model
from trackeval.predict.building.architectures import is_storable
from trackeval.predict.card import ModelCard, UserCode, VersionCard
from trackeval.predict.errors import NotServableError, blamed_on
from trackeval.predict.model import Model
from trackeval.predict.runtime import Runtime
from trackeval.predict.served import Served
from trackeval.predict.snapshot import Snapshot
from trackeval.predict.weights.onnx import OnnxModel
from trackeval.runs.run import StoredRun
from trackeval.serving.servable import interface_of
from trackeval.tasks import find_task
from trackeval.tasks.reproduction import Reproduction
from trackeval.utils.secrets import expand_known


class CodeNotAllowedError(TrackevalError):
    """Loading the model would run code that was stored with it."""


class ServedModel:
    """A model with its preprocessing and its classes, as it was evaluated."""

    def __init__(self, card: VersionCard, *, allow_code: bool) -> None:
        task, checkpoint = card.task, card.checkpoint
        self.interface = interface_of(task, card, may_lack_code=True)
        if not allow_code:
            require_no_code(card)
        self._task = find_task(task)
        stored = _stored_code(card, card.code_folder)
        settings = Load(
            checkpoint=str(checkpoint),
            args={name: _expanded(card.recipe.args[name]) for name in _unusual_args(card)},
            allow_pickle=allow_code,
            upload_code=False,
        )
        if changed := card.changed_files(added=False):
            raise NotServableError(f"{listing(changed)} changed since it was evaluated")
        model = load_model(checkpoint, settings, self._task.auto_class, card, stored=stored)
        on_gpu = torch.cuda.is_available() and not isinstance(model.module, OnnxModel)
        device = torch.device("cuda" if on_gpu else "cpu")
        model.module.to(device)
        placed = Model(model.module, model.checkpoint.path, Runtime(device))
        predictor = self._task.predictor(placed, card.whole_recipe())
        self._served = Served(predictor, self.interface)

    def predict(self, inputs: Iterable[Any]) -> list[dict[str, Any]]:
        """Return one mapping for each input.

        An input is an image (a path, a file's bytes or a PIL image), a text, a pair of texts, or a
        mapping with the model's input columns.
        """
        return self._served.predict(inputs)

    def reproduce(self, run: StoredRun, tolerance: float) -> Reproduction:
        with blamed_on("Running the model"):
            return self._task.reproduce(self._served.predictor, run, tolerance)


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


def _stored_code(card: ModelCard, folder: Path) -> tuple[UserCode, Snapshot] | None:
    if card.user_code is None:
        return None
    if card.user_code.uploaded:
        return card.user_code, Snapshot(folder, card.user_code.files)
    try:
        return card.user_code, Snapshot(Path.cwd(), card.user_code.files)
    except TrackevalError:
        raise NotServableError(
            "its code was kept back (load.upload_code), and the working directory does not have "
            f"{listing(card.user_code.files)} as evaluated"
        ) from None
