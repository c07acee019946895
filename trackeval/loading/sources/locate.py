"""Fetching a checkpoint from wherever its reference points."""

import re
import shutil
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from trackeval.config.pipeline import Load
from trackeval.errors import TrackevalError, UsageError
from trackeval.loading.formats.folders import TEMPLATES
from trackeval.loading.formats.markers import WEIGHT_FILES, has_weights_file, tokenizer_files
from trackeval.loading.formats.mlflow_flavors import as_hugging_face_folder
from trackeval.loading.sources import hub
from trackeval.predict.bases import ASIDE, copy_with_base, fetch_base, link_file
from trackeval.predict.building.names import ADAPTER_CONFIG
from trackeval.predict.card import CARD, VersionCard
from trackeval.registry import references
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import download_version, resolve
from trackeval.runs.manifest import TrainingRun
from trackeval.utils.cache import cached
from trackeval.utils.progress import Progress


@dataclass(frozen=True)
class Located:
    """A checkpoint's files on this machine."""

    path: Path
    source: str
    """The reference, pinned where it can be: an alias to a number, a branch to a commit."""
    training_run: TrainingRun | None = None
    base: str | None = None
    """The pinned reference of the base that an adapter was joined with."""


def fetch_checkpoint(settings: Load, uris: MlflowUris, progress: Progress) -> Located:
    located = _locate(settings.checkpoint, uris, progress)
    if settings.base and not (located.path / CARD).is_file():  # A version has its own base.
        located = _with_base(located, _locate(settings.base, uris, progress), progress)
    elif (located.path / ASIDE).is_dir():
        located = _with_named_base(located, uris, progress)
    if settings.passage_checkpoint:
        return _join_towers(located, _locate(settings.passage_checkpoint, uris, progress), progress)
    return located


def _locate(reference: str, uris: MlflowUris, progress: Progress) -> Located:
    if reference.startswith("hf://"):
        return Located(*hub.download(reference))
    if reference.startswith("runs:/") or references.is_logged_model(reference):
        from trackeval.registry.mlflow_artifacts import download_reference

        folder, trained = download_reference(reference, uris.tracking_uri(), progress)
        return Located(folder, reference, trained)
    if references.is_reference(reference):
        wanted = references.parse(reference)
        with open_registry(wanted, uris) as registry:
            version = resolve(registry, wanted)
            return Located(download_version(registry, version, progress), str(version.reference))
    if re.match(r"[A-Za-z][\w+.-]+://", reference):
        from trackeval.loading.sources import objects

        return Located(objects.download(reference, progress), reference)
    if not Path(reference).exists():
        raise TrackevalError(
            f"{reference}: no such checkpoint. Check load.checkpoint or --checkpoint."
        )
    return Located(Path(reference), reference)


def _join_towers(query: Located, passage: Located, progress: Progress) -> Located:
    """Put two towers into one folder, which is then a checkpoint like any other."""

    def gather(folder: Path) -> None:
        for name, tower in (("query_encoder", query), ("passage_encoder", passage)):
            _copy_model(tower.path, folder / name)

    return Located(cached(f"{query.source} {passage.source}", None, gather, progress), query.source)


def _with_base(adapter: Located, base: Located, progress: Progress) -> Located:
    """Join an adapter and its base in one folder, which is then an ordinary checkpoint."""
    own, under = (as_hugging_face_folder(each.path) for each in (adapter, base))
    own = own.parent if own.is_file() else own
    if not (own / ADAPTER_CONFIG).is_file():
        raise UsageError(
            f"load.base is for adapters, and {adapter.source} has no {ADAPTER_CONFIG}. To score a "
            "whole model, set load.base=null."
        )
    if not has_weights_file(under) or (under / ADAPTER_CONFIG).is_file():
        raise TrackevalError(f"{under}: load.base must be a transformers folder with no adapter.")

    def gather(folder: Path) -> None:
        _copy_model(under, folder, linked=(".safetensors", ".bin"))
        if (own / "tokenizer_config.json").is_file():  # The adapter's own replaces the base's.
            templates = [path for pattern in TEMPLATES for path in folder.glob(pattern)]
            for path in (*tokenizer_files(folder), *templates):
                if path.name != "config.json":
                    path.unlink()
        _copy_model(own, folder, *(f"{name}*" for name in WEIGHT_FILES))

    folder = cached(f"{adapter.source} {base.source}", None, gather, progress)
    return replace(adapter, path=folder, base=base.source)


def _with_named_base(version: Located, uris: MlflowUris, progress: Progress) -> Located:
    """Join an adapter's version with its base, if it was downloaded without trackeval."""
    card = VersionCard.find(version.path)
    if card is None or (base := card.base_weights) is None:
        return version
    weights = fetch_base(base, lambda source: _locate(source, uris, progress).path)
    gather = partial(copy_with_base, version.path, base=base, weights=weights)
    return replace(version, path=cached(version.source, None, gather, progress))


def _copy_model(source: Path, folder: Path, *others: str, linked: tuple[str, ...] = ()) -> None:
    """Copy a model without the files that match `others`, and link those that end as `linked`."""

    def place(file: str, copy: str) -> None:
        Path(copy).unlink(missing_ok=True)  # Writing through a link would change the user's file.
        (link_file if file.endswith(linked) else shutil.copyfile)(file, copy)

    ignored = shutil.ignore_patterns(".*", "optimizer*", "checkpoint-*", CARD, *others)
    shutil.copytree(source, folder, ignore=ignored, copy_function=place, dirs_exist_ok=True)
