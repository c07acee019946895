"""A run in MLflow."""

import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mlflow.entities import Dataset, DatasetInput, InputTag, Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from trackeval.errors import TrackevalError
from trackeval.runs.journal import Event, step_axis
from trackeval.runs.run import MANIFEST, MEDIA, REPORT, SUMMARY, StoredRun
from trackeval.runs.sync_state import SyncState
from trackeval.tracking import mlflow_store, payloads
from trackeval.tracking.base import Labels
from trackeval.tracking.mlflow_runs import create_run, find_run, open_parent, update_parent

_STATUS = {"failed": "FAILED", "interrupted": "KILLED", "stopped": "KILLED"}


class MlflowTracker:
    """The `Tracker` for MLflow."""

    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._settings, self._uri = settings, settings["uri"]
        self._client: Any = None
        self._id = ""
        self._parent: str | None = None
        mlflow_store.check_writable(self._uri)

    def contact(self) -> None:
        self._client = self._client or mlflow_store.connect(self._uri)
        if number := self._settings.get("experiment_id"):
            experiment = mlflow_store.unless_absent(self._client.get_experiment, number)
            if experiment is None:
                raise TrackevalError(
                    f"MLflow has no experiment {number}. Correct MLFLOW_EXPERIMENT_ID, or set "
                    "track.mlflow.experiment."
                )
        else:
            experiment = self._client.get_experiment_by_name(
                mlflow_store.experiment_name(self._uri, self._settings["experiment"])
            )
        if experiment and experiment.lifecycle_stage == "deleted":
            raise TrackevalError(
                f"The MLflow experiment {experiment.name!r} was deleted. Restore it, or set "
                "track.mlflow.experiment to another."
            )

    def open(self, run: StoredRun, labels: Labels, state: SyncState) -> None:
        self.contact()
        experiment = self._settings.get("experiment_id") or mlflow_store.experiment_id(
            self._client, self._uri, self._settings["experiment"]
        )
        self._parent = open_parent(self._client, experiment, run, labels)
        self._id = find_run(self._client, experiment, run.id) or self._create(
            run, labels, experiment
        )
        self._state = state
        if state.run_id != self._id:
            state.run_id, state.cursor = self._id, 0
        if self._uri.startswith("http") and "${env:" not in state.settings["uri"]:
            state.url = mlflow_store.run_link(self._uri, experiment, self._id)
        if run.status == "running" and run.manifest.attempts:
            self._client.update_run(self._id, "RUNNING")
        # On their own, because a refused parameter would take a batch's metrics with it.
        params = [Param(_key(k), str(v)[:6000]) for k, v in payloads.parameters(run).items()]
        self._client.log_batch(self._id, params=params, synchronous=True)

    def send(self, steps: Sequence[Event]) -> None:
        # MLflow drops a point that it has with the same step, time and value, so this can repeat.
        points = [
            Metric(name, value, step["time"], step_axis(step))
            for step in steps
            for name, value in payloads.step_values(step).items()
        ]
        self._client.log_batch(self._id, metrics=points, synchronous=True)

    def finish(self, run: StoredRun, journal: Sequence[Event]) -> None:
        ended = journal[-1]["time"]
        tags = {f"trackeval.{name}": value for name, value in payloads.outcome(run).items()}
        tables = {each.name: payloads.table_of(each, _cell) for each in payloads.panels_to_log(run)}
        if run.finished:
            listed = [{"path": f"tables/{name}.json", "type": "table"} for name in tables]
            tags["mlflow.loggedArtifacts"] = json.dumps(listed)
            present = self._client.get_run(self._id).data.tags
            for name in present.keys() & {"trackeval.error", "trackeval.stopped"}:
                self._client.delete_tag(self._id, name)  # From before the run was resumed.
            if "mlflow.note.content" not in present:
                tags["mlflow.note.content"] = payloads.description(run)
        self._client.log_batch(
            self._id,
            metrics=[Metric(name, v, ended, 0) for name, v in payloads.finals(run).items()],
            tags=[RunTag(name, value[:5000]) for name, value in tags.items()],
            synchronous=True,
        )
        if run.finished:
            self._client.log_inputs(self._id, [dataset_of(run)])
        self._upload(run, tables)
        self._client.set_terminated(self._id, _STATUS.get(run.status, "FINISHED"), ended)
        if self._parent:
            update_parent(self._client, self._parent, run, ended)

    def holds(self, run: StoredRun, steps: Sequence[Event], state: SyncState) -> bool:
        self._client = self._client or mlflow_store.connect(self._uri)
        remote = mlflow_store.unless_absent(self._client.get_run, state.run_id)
        if remote is None or remote.info.lifecycle_stage == "deleted":
            return False
        if remote.info.status != _STATUS.get(run.status, "FINISHED"):
            return False
        if any(remote.data.metrics.get(k) != v for k, v in payloads.finals(run).items()):
            return False
        sent = [(payloads.step_values(step), step_axis(step), step["time"]) for step in steps]
        for name in {name for values, _, _ in sent for name in values}:
            history = self._client.get_metric_history(state.run_id, name)
            points = {(point.value, point.step, point.timestamp) for point in history}
            if any((v[name], x, time) not in points for v, x, time in sent if name in v):
                return False
        return True

    def is_refusal(self, error: Exception) -> bool:
        return isinstance(error, MlflowException) and (
            error.get_http_status_code() in (401, 403)
            or bool(re.search(r"code 40[13]", str(error)))
        )

    def _create(self, run: StoredRun, labels: Labels, experiment: str) -> str:
        trained = run.manifest.model.training_run
        tags = {
            **labels.tags,
            "trackeval.training_run": trained.id if trained else None,
            "trackeval.set": run.manifest.set_name,
            "mlflow.parentRunId": self._parent,
            "trackeval.model_digest": run.manifest.model.digest,
            "mlflow.source.type": "LOCAL",
            "mlflow.source.git.commit": run.manifest.provenance.commit,
        }
        known = {name: value for name, value in tags.items() if value is not None}
        own = Labels(labels.name_of(run.manifest.set_name), known)
        return create_run(self._client, experiment, run, own, run.id)

    def _upload(self, run: StoredRun, tables: Mapping[str, Any]) -> None:
        files: dict[Path, str | None] = {run.path / n: None for n in (MANIFEST, SUMMARY, REPORT)}
        files |= dict.fromkeys(sorted(run.path.glob(f"{MEDIA}/*")), MEDIA)
        with tempfile.TemporaryDirectory() as folder, mlflow_store.patient_transfers():
            for name, (columns, rows) in tables.items():
                files[path := Path(folder, f"{name}.json")] = "tables"
                path.write_text(json.dumps({"columns": columns, "data": rows}))
            for count, path in enumerate(filter(Path.is_file, files), 1):
                self._client.log_artifact(self._id, str(path), files[path])
                if count > self._state.files:
                    self._state.files = count
                    self._state.save(run.path)


def dataset_of(run: StoredRun) -> Any:
    """Describe a run's data for MLflow, whose digests have at most 36 characters."""
    data = run.manifest.data
    name, source = Path(data.source).name[:200] or "data", json.dumps({"uri": data.source[:1000]})
    dataset = Dataset(name, str(data.digest)[3:35], "local", source)
    return DatasetInput(dataset, [InputTag("mlflow.data.context", "eval")])


def _cell(column: str, value: Any) -> Any:
    if column == "thumbnail" and value:
        return {"type": "image", "filepath": value, "compressed_filepath": value}
    return value


def _key(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name)[:250]
