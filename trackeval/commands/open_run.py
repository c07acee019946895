"""Opening whatever a `RUN` argument names: a folder, an id or a model version."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trackeval.registry.references import is_reference
from trackeval.runs.listing import open_named
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite
from trackeval.utils.cache import scratch
from trackeval.utils.files import home
from trackeval.utils.progress import Progress

if TYPE_CHECKING:
    from trackeval.runs.panels import Panel


def open_any(
    reference: str | os.PathLike[str] | StoredSuite, registry_uri: str | None, progress: Progress
) -> StoredSuite:
    if isinstance(reference, StoredSuite):
        return reference
    if not is_reference(text := os.fspath(reference)):
        return open_named(text)
    from trackeval.registry.lookup import open_version
    from trackeval.registry.stores import MlflowUris

    return open_version(text, MlflowUris(registry_uri), progress)


def open_writable(reference: str, registry_uri: str | None, progress: Progress) -> StoredSuite:
    """Open a run that will be written to. A version's run is copied out of the cache first."""
    stored = open_any(reference, registry_uri, progress)
    if stored.version:
        stored.runs = [_local_copy(run) for run in stored.runs]
        stored.path = stored.first.path
    for run in stored.runs:
        store_panels(run)
    return stored


def panels_of(run: StoredRun) -> list[Panel]:
    """Return a run's stored panels; if it has none, make them from its records."""
    from trackeval.runs.panels import read_panels

    if (stored := read_panels(run.path)) is not None or not run.manifest.records:
        return stored or []
    from trackeval.gating.loaded_run import LoadedRun

    loaded = LoadedRun.of(run, "show")
    return loaded.scoring.panels(loaded.records)


def store_panels(run: StoredRun) -> None:
    """Write a run's panels to its folder if they are missing. The trackers read them there."""
    from trackeval.runs.panels import PANELS, write_panels

    if not (run.path / PANELS).exists() and run.finished:
        with suppress(OSError):  # The command will say so if it needs to write there.
            write_panels(run.path, panels_of(run))


def _local_copy(run: StoredRun) -> StoredRun:
    if not (folder := home() / "runs" / run.id).exists():
        with scratch("copy", folder.parent) as parent:
            Path(shutil.copytree(run.path, parent / "run")).rename(folder)
    copy = StoredRun(folder)
    copy.version, copy.origin = run.version, run.origin
    return copy
