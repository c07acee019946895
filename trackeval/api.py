"""The Python interface. Each function imports only what it needs."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.commands.open_run import open_any
from trackeval.results import Comparison, Run, Suite, Verdict
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite
from trackeval.utils.progress import Progress

if TYPE_CHECKING:
    from torch import nn

    from trackeval.engine.callbacks import Step
    from trackeval.predict.served import Served
    from trackeval.stats.metric import Metric
    from trackeval.tasks.custom.interface import Task

PathLike = str | os.PathLike[str]


def run(
    pipeline: PathLike | Mapping[str, Any] | None = None,
    overrides: Sequence[str] | Mapping[str, Any] = (),
    *,
    checkpoint: PathLike | None = None,
    data: PathLike | None = None,
    out: PathLike | None = None,
    registry_uri: str | None = None,
) -> Run | Suite:
    """Run a pipeline, given as a file or as a mapping with the same keys. With `sets`, a suite.

    `overrides` are `KEY=VALUE` texts as on the command line, or a mapping from dotted keys to
    values. Raises `TrackevalError`; a tracker's outage is only a warning on the `trackeval` logger.
    """
    from trackeval.commands.run import run_pipeline
    from trackeval.engine.job import Job
    from trackeval.engine.pipeline_file import read_pipeline

    config = read_pipeline(
        pipeline, overrides, checkpoint=checkpoint, data=data, registry_uri=registry_uri
    )
    return _public(run_pipeline(Job(config, Path(out) if out else None, registry_uri), Progress()))


def evaluate(
    model: nn.Module,
    data: Any,
    *,
    task: str | Task | None = None,
    name: str = "val",
    step: int | None = None,
    classes: Sequence[str] | None = None,
    metrics: Sequence[str | Metric] | None = None,
    track: str | Mapping[str, Any] | None = "auto",
    out: PathLike | None = None,
    callbacks: Sequence[Callable[[Step], object]] = (),
    overrides: Sequence[str] | Mapping[str, Any] = (),
) -> Run:
    """Evaluate a model in memory, where it is, and leave it and the random state as they were.

    `data` is a DataLoader, a dataset, an iterable of samples or a path. With `track="auto"`, an
    MLflow or W&B run that this process has open gets the finals, as `<name>/<metric>` at `step`;
    without one, the evaluation is tracked as a run of its own. `overrides` are pipeline keys,
    such as `data.limit`.
    """
    from trackeval.commands.evaluate import evaluate_live

    done = evaluate_live(
        model,
        data,
        task=task,
        name=name,
        step=step,
        classes=classes,
        metrics=metrics,
        track=track,
        out=Path(out) if out else None,
        callbacks=callbacks,
        overrides=overrides,
    )
    return _public_run(done)


def open_run(reference: PathLike, *, registry_uri: str | None = None) -> Run | Suite:
    """Open a run or a suite: a folder, an id, or a version such as `models:/name@champion`."""
    return _public(open_any(_named(reference), registry_uri, Progress()))


def load(
    reference: PathLike | Run | Suite, *, allow_code: bool = False, registry_uri: str | None = None
) -> Served:
    """Load the predictor that was evaluated, from a model version or a run folder.

    `predict(inputs)` takes paths, bytes, PIL images or texts, and returns one mapping for each.
    The code that is stored with a model is run only with `allow_code`.
    """
    from trackeval.commands import load as loading
    from trackeval.registry.stores import MlflowUris

    text = reference.reference if isinstance(reference, Run | Suite) else os.fspath(reference)
    return loading.load(text, MlflowUris(registry_uri), Progress(), allow_code=allow_code)


def compare(
    baseline: PathLike | Run | Suite,
    candidate: PathLike | Run | Suite,
    *,
    shared: bool = False,
    registry_uri: str | None = None,
) -> Comparison:
    """Compare two runs sample by sample. Raises `TrackevalError` if they are not comparable."""
    from trackeval.commands import gate as gating
    from trackeval.promotion.baseline import Baselines

    baselines = Baselines(Progress(), registry_uri)
    found = gating.compare(_named(baseline), _named(candidate), baselines, shared=shared)
    return Comparison(**found.to_dict())


def gate(
    candidate: PathLike | Run | Suite,
    policy: PathLike | Mapping[str, Any],
    *,
    baseline: PathLike | Run | Suite | None = None,
    allow_no_baseline: bool = False,
    reevaluate: PathLike | None = None,
    same_recipe: bool = False,
    registry_uri: str | None = None,
) -> Verdict:
    """Check a run against a policy, given as a file or as a mapping with the same keys."""
    from trackeval.commands import gate as gating
    from trackeval.config.policy import read_policy
    from trackeval.gating.loaded_run import LoadedSuite
    from trackeval.promotion.baseline import Baselines
    from trackeval.promotion.reevaluate import Reevaluation

    rules = read_policy(policy).settings
    stored = open_any(_named(candidate), registry_uri, Progress())
    again = Reevaluation.of(Path(reevaluate) if reevaluate else None, stored, (), same_recipe)
    baselines = Baselines(Progress(), registry_uri, again)
    loaded = LoadedSuite.of(stored, "compare or gate")
    named = None if baseline is None else _named(baseline)
    result, _ = gating.gate(loaded, rules, named, baselines, allow_no_baseline=allow_no_baseline)
    return Verdict(**result.to_dict())


def _named(run: PathLike | Run | Suite) -> str | StoredSuite:
    if isinstance(run, Run):
        return StoredSuite.of([run])
    return run if isinstance(run, Suite) else os.fspath(run)


def _public(stored: StoredSuite) -> Run | Suite:
    runs = [_public_run(run) for run in stored.runs]
    shown = Suite(stored.path, stored.manifest, runs) if stored.is_suite else runs[0]
    shown.origin, shown.version = stored.origin, stored.version
    return shown


def _public_run(stored: StoredRun) -> Run:
    run = Run(stored.path)
    run.origin, run.version = stored.origin, stored.version
    return run
