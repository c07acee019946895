"""The Python interface. Each function imports only what it needs."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from trackeval.gating.results import Comparison, Verdict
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


def compare(
    baseline: PathLike | Run, candidate: PathLike | Run, *, registry_uri: str | None = None
) -> Comparison:
    """Compare two runs sample by sample. Raises `TrackevalError` if they are not comparable."""
    from trackeval.pipeline.judge import compare_runs

    return compare_runs(_named(baseline), [_named(candidate)], registry_uri, Progress())[0]


def gate(
    candidate: PathLike | Run,
    policy: PathLike | Mapping[str, Any],
    *,
    baseline: PathLike | Run | None = None,
    allow_no_baseline: bool = False,
    reevaluate: PathLike | None = None,
    registry_uri: str | None = None,
) -> Verdict:
    """Check a run against a policy, given as a file or as a mapping with the same keys."""
    from trackeval.gating.policy import read_policy
    from trackeval.pipeline.judge import make_judge

    rules, progress = read_policy(policy).settings, Progress()
    pipeline = Path(reevaluate) if reevaluate else None
    judge = make_judge(
        open_any(candidate, registry_uri, progress), progress, registry_uri, pipeline
    )
    return judge.gate(rules, None if baseline is None else _named(baseline), allow_no_baseline)[0]


def _named(run: PathLike | Run) -> str | Run:
    return run if isinstance(run, Run) else os.fspath(run)
