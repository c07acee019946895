"""Loading a version's folder as the predictor that was evaluated."""

import inspect
import os
import re
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path, PurePosixPath
from typing import Any

import torch

from .building.lightning import as_data, trainer_state
from .building.model import SavedModel, build_model, runs_only_on_cpu
from .building.names import ADAPTER_FILES, ADAPTER_GROUP
from .card import TASK_CODE, VersionCard
from .errors import NotServableError, TrackevalError, listing
from .interface import Interface
from .model import Model
from .predictor import Predictor
from .recipe import Recipe
from .runtime import CPU, Runtime
from .served import Served
from .snapshot import Snapshot
from .user import UserFunction
from .weights.packed import state_entries
from .weights.single_file import Reading, file_kind, read_file
from .weights.state_dicts import choose_weights

_VARIABLE = re.compile(r"\$\{env:(\w+)\}")


def read_saved(card: VersionCard, reading: Reading) -> SavedModel:
    """Read the weights that were evaluated, from the checkpoint's files or their converted copy."""
    if parts := [read_file(path, reading) for path in card.converted_paths]:
        weights = {n: t for part in parts for n, t in state_entries(part["weights"]).items()}
        return SavedModel(card.checkpoint, weights, parts[0]["trainer_state"])
    root = card.checkpoint_folder
    names = [card.entry] if card.entry else [name for name in card.files if file_kind(root / name)]
    trees = {name: read_file(root / name, reading) for name in names}
    tree = trees[names[0]] if len(names) == 1 else _joined(trees)
    _, chosen, _ = choose_weights(tree, card.weights or "auto", card.checkpoint)
    return SavedModel(card.checkpoint, chosen, trainer_state(tree))


def load_version(
    card: VersionCard,
    make_predictor: Callable[[Model, Recipe], Predictor],
    interface: Interface,
    auto_class: str | None,
    *,
    allow_pickle: bool,
    read: Callable[[VersionCard, Reading], SavedModel] = read_saved,
) -> Served:
    """Check the version's files, build its model on a GPU if there is one, and make it answer.

    This runs the user's code that the version holds, so the caller must have consent for that.
    """
    if changed := card.changed_files(only_model=True):
        raise NotServableError(f"{listing(changed)} changed since it was evaluated")
    recipe, code = card.whole_recipe(), _snapshot(card)
    named = card.user_code.architecture if card.user_code else None
    if recipe.is_users and code and named:
        with code.building():
            function = UserFunction(
                code.load(named), card.checkpoint, _arguments(recipe.args, None)
            )
        model = Model(function, card.checkpoint, Runtime(CPU))
        return Served(make_predictor(model, recipe), interface)
    device = _best_device()
    with code.building() if code else nullcontext():
        own_module = code.module(named.rpartition(":")[0]) if code and named else None
        saved = read(card, Reading(allow_pickle, own_module, lazy=device != CPU, device=device))
        if code and named and not card.is_whole_module:
            saved.own_architecture = code.load(named)
        args = _arguments(recipe.args, saved.trainer_state.get("hyper_parameters"))
        built = build_model(
            saved, recipe.changed(args=args), auto_class, precision=card.precision, device=device
        )
    device = CPU if runs_only_on_cpu(built.module) else device
    runtime = Runtime(device, card.precision, is_narrow=built.is_narrow, autocasts=built.autocasts)
    model = Model(built.module.to(device), card.checkpoint, runtime, user_task=_task(card))
    return Served(make_predictor(model, recipe), interface)


def _best_device() -> torch.device:
    return torch.device("cuda", torch.cuda.current_device()) if torch.cuda.is_available() else CPU


def _joined(trees: dict[str, Any]) -> dict[str, Any]:
    """Join the weights of several files. A tower's or a layer's get its folder's name in front."""
    joined: dict[str, Any] = {}
    for name, tree in trees.items():
        *prefix, file = PurePosixPath(name).parts
        prefix += [ADAPTER_GROUP] if file in ADAPTER_FILES else []
        joined |= {".".join([*prefix, key]): tensor for key, tensor in tree.items()}
    return joined


def _snapshot(card: VersionCard) -> Snapshot | None:
    if card.user_code is None:
        return None
    if card.user_code.uploaded:
        return Snapshot(card.code_folder, card.user_code.files)
    try:
        return Snapshot(Path.cwd(), card.user_code.files)
    except TrackevalError:
        raise NotServableError(
            "its code was kept back (load.upload_code), and the working directory does not have "
            f"{listing(card.user_code.files)} as evaluated"
        ) from None


def _task(card: VersionCard) -> Any:
    """Make the object of a custom task, from the files that were stored with the model."""
    if card.task_code is None:
        return None
    code = Snapshot(card.code_folder / TASK_CODE, card.task_code.files)
    with code.building():
        found = code.load(str(card.task_code.architecture))
        return found() if inspect.isclass(found) or inspect.isroutine(found) else found


def _arguments(stored: Any, hyperparameters: Any) -> Any:
    """Undo what storing did to the arguments: `${env:NAME}` for a value, and a list for a tuple."""
    trained = as_data(hyperparameters)
    if isinstance(stored, str):
        return _VARIABLE.sub(lambda match: os.environ.get(match[1], match[0]), stored)
    if isinstance(stored, list):
        items = [_arguments(item, None) for item in stored]
        return tuple(items) if isinstance(trained, tuple) else items
    if isinstance(stored, dict):
        known = trained if isinstance(trained, dict) else {}
        return {name: _arguments(value, known.get(name)) for name, value in stored.items()}
    return stored
