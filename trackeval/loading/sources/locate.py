"""Fetching a checkpoint from wherever its reference points."""

import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from trackeval.config.pipeline import Load
from trackeval.errors import TrackevalError
from trackeval.loading.sources import hub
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


def fetch_checkpoint(settings: Load, uris: MlflowUris, progress: Progress) -> Located:
    located = _locate(settings.checkpoint, uris, progress)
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
            ignored = shutil.ignore_patterns(".*", "optimizer*", "checkpoint-*")
            shutil.copytree(
                tower.path, folder / name, ignore=ignored, copy_function=shutil.copyfile
            )

    return Located(cached(f"{query.source} {passage.source}", None, gather, progress), query.source)
