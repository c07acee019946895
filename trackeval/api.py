"""The Python interface. Each function imports only what it needs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trackeval.pipeline.opening import open_any
from trackeval.runs.run import Run
from trackeval.support.progress import Progress

PathLike = str | os.PathLike[str]


def run(
    pipeline: PathLike | Mapping[str, Any] | None = None,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    *,
    checkpoint: PathLike | None = None,
    data: PathLike | None = None,
    out: PathLike | None = None,
    registry_uri: str | None = None,
) -> Run:
    """Run a pipeline, given as a file or as a mapping with the same keys.

    `overrides` are `KEY=VALUE` texts as on the command line, or a mapping from dotted keys to
    values. Raises `TrackevalError`; a tracker's outage is only a warning on the `trackeval` logger.
    """
    from trackeval.config.reader import read_pipeline
    from trackeval.pipeline.stages import run_pipeline

    config = read_pipeline(pipeline, overrides, checkpoint=checkpoint, data=data)
    return run_pipeline(config, Path(out) if out else None, Progress(), registry_uri)


def open_run(reference: PathLike, *, registry_uri: str | None = None) -> Run:
    """Open a run by its folder, its id, or a model version such as `models:/name@champion`."""
    return open_any(reference, registry_uri, Progress())
