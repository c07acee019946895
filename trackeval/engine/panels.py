"""Making the panels of a run that was stored without them, as one of format 1 may be."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from trackeval.runs.run import StoredRun

if TYPE_CHECKING:
    from trackeval.runs.panels import Panel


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
