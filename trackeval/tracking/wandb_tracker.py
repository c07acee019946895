"""A run in Weights & Biases.

A step's row is logged under the step's number, and the tables in one more row after the last.
On resuming, the client drops the rows that the server has, so every attempt replays them all.
"""

import contextlib
import re
import secrets
import time
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import wandb
from wandb.apis.public.runs import RunNotFoundError

from trackeval.runs.journal import Event, step_axis, step_series
from trackeval.runs.panels import Curve, Matrix
from trackeval.runs.run import REPORT, StoredRun
from trackeval.runs.sync_state import SyncState
from trackeval.tracking import payloads, wandb_session
from trackeval.tracking.base import Labels
from trackeval.utils.secrets import without_credentials

_READ_BACK_PAUSES = (0, 0.5, 1, 2)  # The service shows rows a little after it accepts them.


class WandbTracker:
    """The `Tracker` for Weights & Biases."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings = settings
        self._offline = wandb_session.is_offline(settings.get("mode"))
        self._remote: Any = None
        self._entity = settings.get("entity")
        if not self._offline:
            wandb_session.require_login()

    def contact(self) -> None:
        if not self._offline:
            wandb.Api(timeout=wandb_session.REQUEST_SECONDS)

    def open(self, run: StoredRun, labels: Labels, state: SyncState) -> None:
        self._abandon()
        if state.status and state.url and not self._find(str(state.run_id)):
            # It was delivered once and has been deleted, and W&B never takes its id again.
            state.run_id, state.status = f"{run.id}-{secrets.token_hex(2)}", None
        self._remote = wandb_session.start_run(
            state.run_id or run.id,
            project=self._settings["project"],
            entity=self._settings.get("entity"),
            mode="offline" if self._offline else "online",
            name=labels.name_of(run.manifest.set_name),
            group=f"{labels.run_name[:90]} {place.id}" if (place := run.manifest.suite) else None,
            job_type="evaluation",
            config=payloads.parameters(run) | {f"tags.{k}": v for k, v in labels.tags.items()},
            allow_val_change=True,
        )
        self._remote.tags += tuple(f"{k}={v}"[:64] for k, v in labels.tags.items())
        series = run.manifest.series
        self._remote.define_metric(f"{series}/*", step_metric=f"{series}/step")
        self._entity = self._remote.entity
        state.run_id, state.cursor = self._remote.id, 0
        if not self._offline and "${env:" not in str(state.settings):
            state.url = without_credentials(self._remote.url)

    def send(self, steps: Sequence[Event]) -> None:
        for step in steps:
            row = {f"{step_series(step)}/step": step_axis(step), "_timestamp": step["time"] / 1000}
            self._remote.log(row | payloads.step_values(step), step=step["step"], commit=True)

    def finish(self, run: StoredRun, journal: Sequence[Event]) -> None:
        if run.finished:
            steps = sum(event["event"] == "step" for event in journal)
            row = {"_timestamp": journal[-1]["time"] / 1000, **_media(run)}
            self._remote.log(row | payloads.finals(run), step=steps, commit=True)
        outcome = {f"trackeval/{name}": value for name, value in payloads.outcome(run).items()}
        self._remote.summary.update(payloads.finals(run) | outcome)
        remote, self._remote = self._remote, None
        remote.finish(exit_code=0 if run.finished else 1)

    def holds(self, run: StoredRun, steps: Sequence[Event], state: SyncState) -> bool:
        if self._offline:
            state.offline = True
            return True
        for pause in _READ_BACK_PAUSES:
            time.sleep(pause)
            if self._has(run, state.run_id or run.id, len(steps) + run.finished):
                return True
        return False

    def is_refusal(self, error: Exception) -> bool:
        # The class tells nothing: a closed port also raises AuthenticationError.
        return bool(re.search(r"(error|status|HTTP) 40[13]\b|not logged in", str(error)))

    def _find(self, run_id: str) -> Any:
        api = wandb.Api(timeout=wandb_session.REQUEST_SECONDS)
        try:
            entity = self._entity or api.default_entity
            return api.run(f"{entity}/{self._settings['project']}/{run_id}")
        except (wandb.errors.CommError, RunNotFoundError) as error:
            if "Could not find run" not in str(error):
                raise
            return None

    def _has(self, run: StoredRun, run_id: str, rows: int) -> bool:
        if (remote := self._find(run_id)) is None:
            return False
        summary = remote.summary_metrics
        return (
            remote.state != "running"
            and (remote.lastHistoryStep, remote.history_line_count) == (rows - 1, rows)
            and all(summary.get(name) == value for name, value in payloads.finals(run).items())
        )

    def _abandon(self) -> None:
        if self._remote is not None:
            with contextlib.suppress(Exception):  # The attempt that left it open has failed.
                self._remote.finish(exit_code=1)
            self._remote = None


def _media(run: StoredRun) -> dict[str, Any]:
    media: dict[str, Any] = {}
    for panel in payloads.panels_to_log(run):
        columns, rows = payloads.table_of(panel, partial(_cell, run))
        media[panel.name] = table = wandb.Table(columns=columns, data=rows, allow_mixed_types=True)
        if isinstance(panel, Matrix):
            fields = dict(zip(("Actual", "Predicted", "nPredictions"), columns, strict=True))
            chart = "wandb/confusion_matrix/v1"
            media[panel.name] = wandb.plot_table(chart, table, fields, {"title": panel.title})
        elif isinstance(panel, Curve):
            media[panel.name] = (wandb.plot.line if panel.joined else wandb.plot.scatter)(
                table, *panel.axes, title=panel.title
            )
    if (run.path / REPORT).is_file():
        media["report"] = wandb.Html(str(run.path / REPORT), inject=False)
    return media


def _cell(run: StoredRun, column: str, value: Any) -> Any:
    if column != "thumbnail":
        return value
    named = (
        value and re.fullmatch(r"media/[\w-]+\.(jpg|png)", value) and (run.path / value).is_file()
    )
    return wandb.Image(str(run.path / value)) if named else None
