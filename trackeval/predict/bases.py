"""Making the folder of an adapter's version whole, with the base's weights that it only names."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from .building.names import ADAPTER_CONFIG
from .card import BaseWeights, inside
from .errors import TrackevalError, blamed_on

ASIDE = "as_evaluated"
SET_ASIDE = ("config.json", ADAPTER_CONFIG)
"""The files that a version keeps in `ASIDE`, so that transformers takes it for an adapter."""
_VARIABLE = "TRACKEVAL_BASE"


def lacks_base(folder: Path, base: BaseWeights) -> bool:
    return not all(inside(folder, name).is_file() for name in base.files)


def fetch_base(base: BaseWeights, from_registry: Callable[[str], Path]) -> Path:
    """Return a folder with the base's weights. Whoever loads them checks their hashes."""
    if named := os.environ.get(_VARIABLE):
        return Path(named)
    remedy = f"Restore it, or name a folder with its weights in {_VARIABLE}."
    with blamed_on(f"Fetching the adapter's base, {base.source},", remedy):
        if base.source.startswith("models:/"):
            return from_registry(base.source)
        from huggingface_hub import snapshot_download

        repository, _, commit = base.source.removeprefix("hf://").partition("@")
        return Path(snapshot_download(repository, revision=commit, allow_patterns=base.files))


def add_base(folder: Path, base: BaseWeights, weights: Path) -> None:
    """Turn a download of the version into the folder that was evaluated."""
    for name in base.files:
        if not (source := inside(weights, name)).is_file():
            raise TrackevalError(f"{weights}: lacks {name} of the adapter's base, {base.source}.")
        link_file(source, inside(folder, name))
    for name in SET_ASIDE:
        (folder / ASIDE / name).replace(folder / name)
    shutil.rmtree(folder / ASIDE)


def copy_with_base(version: Path, folder: Path, base: BaseWeights, weights: Path) -> None:
    """Copy the version and add its base there, since the original may be the registry's own."""
    shutil.copytree(version, folder, copy_function=link_file, dirs_exist_ok=True)
    add_base(folder, base, weights)


def link_file(source: str | Path, place: str | Path) -> None:
    """Link a file, by a hard link if possible, so that large weights are never copied."""
    try:
        Path(place).hardlink_to(Path(source).resolve())
    except OSError:
        Path(place).symlink_to(Path(source).resolve())
