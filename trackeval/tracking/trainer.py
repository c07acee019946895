"""Logging results to the run that a training script has open, without the journal."""

import sys
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from trackeval.errors import brief
from trackeval.runs.manifest import TrainingRun
from trackeval.tracking.mlflow_store import bounded_requests, run_link
from trackeval.utils.progress import log
from trackeval.utils.secrets import redact, without_credentials

Logger = Callable[[str, Mapping[str, float], int | None], None]


def open_runs() -> dict[str, Logger]:
    """Find the process's open tracker runs, without importing any tracker."""
    found: dict[str, Logger] = {}
    if (mlflow := sys.modules.get("mlflow")) and mlflow.active_run():
        found["mlflow"] = partial(_to_mlflow, mlflow)
    if run := getattr(sys.modules.get("wandb"), "run", None):
        found["wandb"] = partial(_to_wandb, run)
    return found


def open_training_run() -> TrainingRun | None:
    if (mlflow := sys.modules.get("mlflow")) and (active := mlflow.active_run()):
        info = active.info
        link = run_link(mlflow.get_tracking_uri().rstrip("/"), info.experiment_id, info.run_id)
        return TrainingRun(tracker="mlflow", id=info.run_id, link=link)
    if run := getattr(sys.modules.get("wandb"), "run", None):
        address = None if run.offline or run.disabled else run.url
        return TrainingRun(
            tracker="wandb", id=run.id, link=address and without_credentials(address)
        )
    return None


def log_finals(
    runs: Mapping[str, Logger], name: str, finals: Mapping[str, float], step: int | None
) -> None:
    values = {f"{name}/{metric}": value for metric, value in finals.items()}
    for tracker, send in runs.items():
        try:
            send(name, values, step)
        except Exception as error:  # Training must continue.
            log.warning(
                redact(f"The results did not reach the open {tracker} run: {brief(error)}.")
            )


def _to_mlflow(mlflow: Any, _name: str, values: Mapping[str, float], step: int | None) -> None:
    with bounded_requests():
        mlflow.log_metrics(dict(values), step=step, synchronous=True)


def _to_wandb(run: Any, name: str, values: Mapping[str, float], step: int | None) -> None:
    """Join the row that the trainer is filling, so that W&B's own step stays where it is."""
    if step is not None:
        for key in values:
            run.define_metric(key, step_metric=f"{name}/step")
        values = {**values, f"{name}/step": step}
    run.log(dict(values), commit=False)
