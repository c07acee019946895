"""Laying out a version's folder: the checkpoint, the user's code, MLflow's files and the card."""

import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.loading.formats.markers import needs_our_readers
from trackeval.predict.card import (
    CARD,
    CARD_FORMAT,
    CODE,
    CONVERTED,
    BaseWeights,
    ModelCard,
    Serving,
    VersionCard,
    inside,
)
from trackeval.predict.digests import file_sha256
from trackeval.predict.errors import NotServableError
from trackeval.promotion.requirements import requirements
from trackeval.runs.manifest import Manifest, ModelInfo
from trackeval.tasks import task_that_serves
from trackeval.tasks.servable import interface_of
from trackeval.utils.cache import folder_hashes
from trackeval.utils.files import write_json
from trackeval.utils.secret_scan import refuse_secrets

_MOST_SCANNED_BYTES = 1 << 20


@dataclass(frozen=True)
class ModelFiles:
    """Where the files of a run's model are to be had."""

    card: ModelInfo
    checkpoint: dict[str, Path]
    """The paths of the checkpoint's files, by their names in `card.files`."""
    entry: str | None
    code: dict[str, bytes]


def write_package(
    folder: Path,
    manifest: Manifest,
    files: ModelFiles,
    *,
    for_mlflow: bool,
    store_base: Callable[[], BaseWeights | None] = lambda: None,
) -> VersionCard:
    """Write a version's files into `folder`, which must not exist yet.

    `store_base` may keep the weights of an adapter's base elsewhere, and they are then left out.
    """
    card = files.card
    _refuse_secrets(files)
    serving = _add_mlflow_files(folder, manifest, card) if for_mlflow else None
    folder.mkdir(exist_ok=True)
    for name, content in files.code.items():
        (copy := inside(folder / CODE, name)).parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(content)
    added = folder_hashes(folder)
    taken = {name.partition("/")[0].lower() for name in (*added, CARD, CONVERTED)}
    clashes = any(name.partition("/")[0].lower() in taken for name in files.checkpoint)
    is_users_folder = card.recipe.is_users and not files.entry  # It must hold nothing of ours.
    root = "checkpoint" if clashes or is_users_folder else "."
    base = store_base() if serving and root == "." else None
    for name, path in files.checkpoint.items():
        if not base or name not in base.files:
            copy_checked(path, inside(folder / root, name), card.all_files[name])
    if serving and needs_our_readers(card):
        added |= _add_converted(folder, folder / root / (files.entry or "."), card)
    known = card.model_dump(include=set(ModelCard.model_fields), exclude_unset=True)
    version = VersionCard(
        **known, task=manifest.task, root=root, entry=files.entry, added=added, serving=serving
    )
    if base:
        version.base_weights = base
    write_json(folder / CARD, {"format": CARD_FORMAT} | version.to_dict())
    return version


def write_bare(folder: Path, files: ModelFiles) -> None:
    """Write the checkpoint's files and nothing else, since nothing is known of its model."""
    _refuse_secrets(files)
    for name, path in files.checkpoint.items():
        copy_checked(path, inside(folder, name), files.card.files[name])


def _refuse_secrets(files: ModelFiles) -> None:
    """Refuse to upload code or small checkpoint files that hold a secret."""
    refuse_secrets(
        files.code,
        "Nothing was uploaded. Take it out of your own file, read it from the environment there, "
        "and evaluate the checkpoint again.",
    )
    for name, path in files.checkpoint.items():
        if path.stat().st_size <= _MOST_SCANNED_BYTES:
            refuse_secrets(
                {name: path.read_bytes()},
                f"Nothing was uploaded. Take it out of {path}, and evaluate the checkpoint again.",
            )


def _add_mlflow_files(folder: Path, manifest: Manifest, card: ModelCard) -> Serving | None:
    from trackeval.promotion.mlflow_model import save_mlflow_files

    try:
        interface = interface_of(manifest.task, card, may_lack_code=True)
    except NotServableError:
        return None  # The version then only keeps the weights, and its page says why.
    task = task_that_serves(manifest.task, card)
    save_mlflow_files(
        folder, task.path_of_predictor(card.recipe), interface, requirements(manifest, card)
    )
    columns = {"inputs": dict(interface.inputs), "outputs": dict(interface.outputs)}
    return Serving(**columns, auto_class=task.auto_class)


def _add_converted(folder: Path, checkpoint: Path, card: ModelCard) -> dict[str, str]:
    """Write a plain copy of the weights, and return the hashes of its files."""
    try:
        from trackeval.loading.conversion import write_converted
    except ImportError:
        raise TrackevalError(
            "This checkpoint's shards are merged for serving when it is registered, which needs "
            "torch. Install it, or register the run where it was evaluated."
        ) from None
    write_converted(checkpoint, card, folder / CONVERTED)
    return {f"{CONVERTED}/{name}": sha for name, sha in folder_hashes(folder / CONVERTED).items()}


def copy_checked(path: Path, copy: Path, sha: str) -> None:
    copy.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, copy)
    if file_sha256(copy) != sha:  # The copy is what is checked: a trainer may be at work.
        raise TrackevalError(
            f"{path} has changed since it was evaluated. Evaluate it again, or name a copy of "
            "the evaluated file with --checkpoint."
        )
