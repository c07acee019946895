"""Each tracker and registry as its own client sees it, for the contract tests."""

import json
import os
import re
import tempfile
import uuid
from pathlib import Path

import pytest

from tests.kit import servers
from tests.kit.wandb_standin import REGISTRY, TEAM


class Mlflow:
    tracker = "mlflow"

    def __init__(self, uri, proxy=None):
        from mlflow import MlflowClient

        self.client, self.proxy = MlflowClient(uri, uri), proxy
        self.uri, self.name = proxy.url if proxy else uri, f"m{uuid.uuid4().hex[:8]}"
        self.track = [f"track.mlflow.uri={self.uri}", f"track.mlflow.experiment={self.name}"]
        self.model = f"models:/{self.name}"

    def version(self, index):
        return f"{self.model}/{index + 1}"

    def alias(self, name):
        return f"{self.model}@{name}"

    def runs(self):
        experiment = self.client.get_experiment_by_name(self.name)
        found = self.client.search_runs([experiment.experiment_id]) if experiment else []
        return [run.info.run_id for run in found]

    def history(self, run_id, name):
        points = self.client.get_metric_history(run_id, name)
        return sorted((point.step, point.timestamp, point.value) for point in points)

    def finals(self, run_id):
        return self.client.get_run(run_id).data.metrics

    def config(self, run_id):
        return self.client.get_run(run_id).data.params

    def succeeded(self, run_id):
        return {"FINISHED": True, "RUNNING": None}.get(
            self.client.get_run(run_id).info.status, False
        )

    def count_versions(self):
        return len(self.client.search_model_versions(f"name = '{self.name}'"))

    def page(self, index):
        """The description, our plain values and everyone else's, as on the version's page."""
        version = self.client.get_model_version(self.name, str(index + 1))
        ours = {k.split("_", 1)[1]: v for k, v in version.tags.items() if k.startswith("trackeval")}
        others = {k: v for k, v in version.tags.items() if not k.startswith("trackeval")}
        return version.description, ours, others

    def download(self, index):
        from mlflow.artifacts import download_artifacts

        return download_artifacts(self.version(index), tracking_uri=self.uri, registry_uri=self.uri)

    def report(self, index):
        """The page that the version's link leads to."""
        link = self.page(index)[1]["report"]
        form = (
            r"runs:/(\w+)/(.*)"
            if self.uri.startswith("sqlite")
            else r".*/runs/(\w+)/artifacts/(.*)"
        )
        run, path = re.fullmatch(form, link).groups()
        return Path(self.client.download_artifacts(run, path)).read_text()

    def lose_evidence(self, index):
        from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

        run = self.client.get_run(self.client.get_model_version(self.name, str(index + 1)).run_id)
        files = get_artifact_repository(run.info.artifact_uri, tracking_uri=self.uri)
        files.delete_artifacts("evidence/run.zip")

    def register_by_hand(self, folder):
        is_file = self.uri.startswith("sqlite")
        artifacts = tempfile.mkdtemp(dir=Path(self.uri[10:]).parent) if is_file else None
        run = self.client.create_run(self.client.create_experiment(uuid.uuid4().hex, artifacts))
        self.client.log_artifacts(run.info.run_id, str(folder), "files")
        if not self.count_versions():
            self.client.create_registered_model(self.name)
        source = f"runs:/{run.info.run_id}/files"
        self.client.create_model_version(
            self.name, source, run.info.run_id, {"owner": "them"}, description="Theirs."
        )

    def set_alias(self, name, index):
        self.client.set_registered_model_alias(self.name, name, str(index + 1))

    def describe(self, index, text):
        self.client.update_model_version(self.name, str(index + 1), text)

    def holder(self, name):
        number = self.client.get_registered_model(self.name).aliases.get(name)
        return number and int(number) - 1


class Wandb:
    tracker = "wandb"

    def __init__(self, server=None, registry=REGISTRY):
        self.server, self.proxy = server, server and server.proxy
        self.name = f"m{uuid.uuid4().hex[:8]}"
        self.project = "trackeval-tests"
        self.track = [f"track.wandb.project={self.project}"]
        self.path = f"{registry}/{self.name}"
        self.model = f"wandb://{self.path}"

    @property
    def api(self):
        import wandb

        return wandb.Api()

    def version(self, index):
        return f"{self.model}:v{index}"

    def alias(self, name):
        return f"{self.model}:{name}"

    def runs(self):
        return list(self.server.runs)

    def _run(self, run_id):
        return self.api.run(f"{self.api.default_entity}/{self.project}/{run_id}")

    def history(self, run_id, name):
        rows = self.server.history(run_id) if self.server else self._run(run_id).scan_history()
        rows = [row for row in rows if row.get(name) is not None]
        return [
            (row[name.partition("/")[0] + "/step"], round(row["_timestamp"] * 1000), row[name])
            for row in rows
        ]

    def finals(self, run_id):
        return self._run(run_id).summary_metrics

    def config(self, run_id):
        return self._run(run_id).config

    def succeeded(self, run_id):
        return {"finished": True, "running": None}.get(self._run(run_id).state, False)

    def count_versions(self):
        exists = self.api.artifact_exists(f"{self.path}:v0")
        return len(self.api.artifacts("model", self.path)) if exists else 0

    def page(self, index):
        artifact = self.api.artifact(f"{self.path}:v{index}")
        metadata = json.loads(json.dumps(artifact.metadata))
        ours = {name: str(value) for name, value in metadata.pop("trackeval", {}).items()}
        return artifact.description, ours, metadata

    def report(self, index):
        run = self.page(index)[1]["report"].rpartition("/")[2]
        path = self.finals(run)["report"]["path"]
        return self.server.files[f"/store/{run}/{path}"].decode()

    def lose_evidence(self, index):
        run = self.api.artifact(f"{self.path}:v{index}").metadata["trackeval"]["entries"]
        (result,) = (entry["run"] for entry in run.values() if "evidence" in entry)
        self.server.collections[TEAM, "trackeval", f"trackeval-{result}"]["members"].clear()

    def register_by_hand(self, folder):
        import wandb

        artifact = wandb.Artifact(f"{self.name}-theirs", "model", "Theirs.", {"owner": "them"})
        artifact.add_dir(str(folder))
        with wandb.init(project=self.project) as run:
            run.link_artifact(run.log_artifact(artifact).wait(), self.path)

    def set_alias(self, name, index):
        artifact = self.api.artifact(f"{self.path}:v{index}")
        artifact.aliases.append(name)
        artifact.save()

    def describe(self, index, text):
        artifact = self.api.artifact(f"{self.path}:v{index}")
        artifact.description = text
        artifact.save()

    def holder(self, name):
        exists = self.api.artifact_exists(f"{self.path}:{name}")
        return int(self.api.artifact(f"{self.path}:{name}").version[1:]) if exists else None


def make(kind, fixture):
    monkeypatch = fixture("monkeypatch")
    if kind == "wandb":
        yield Wandb(fixture("wandb_server"))
    elif kind == "wandb-hosted":
        if not (key := os.environ.get("TRACKEVAL_TEST_WANDB_KEY")):
            pytest.skip("needs a hosted W&B account: set TRACKEVAL_TEST_WANDB_KEY")
        import wandb

        monkeypatch.setenv("WANDB_API_KEY", key)
        monkeypatch.setenv("WANDB_ENTITY", os.environ["TRACKEVAL_TEST_WANDB_TEAM"])
        monkeypatch.delenv("WANDB_BASE_URL")
        yield Wandb(registry=os.environ.get("TRACKEVAL_TEST_WANDB_REGISTRY", REGISTRY))
        wandb.teardown()
    else:
        uri = fixture("mlflow_server" if kind == "mlflow-server" else "sqlite_uri")
        backend = Mlflow(uri, servers.FaultyProxy(uri) if kind == "mlflow-server" else None)
        monkeypatch.setenv("MLFLOW_REGISTRY_URI", backend.uri)
        yield backend
        if backend.proxy:
            backend.proxy.close()


remote_only = pytest.mark.parametrize("backend", ["mlflow-server", "wandb"], indirect=True)


def only(*kinds):
    """A promotion takes 1 s on W&B's stand-in, 2 s in SQLite and 6 s through MLflow's server."""
    return pytest.mark.parametrize("backend", kinds, indirect=True)


cheapest = only("wandb")
"""For the rules of promotion, which are the same on every registry. MLflow takes twice as long."""
can_delete = only("mlflow-sqlite")
"""For those rules that need a deleted version, which W&B's stand-in does not have."""
HOSTED = pytest.param("wandb-hosted", marks=pytest.mark.hosted)
# The test server keeps its data in SQLite, so a direct store would show nothing more.
each_service = only("mlflow-server", "wandb", HOSTED)
each_adapter = only("mlflow-sqlite", "wandb", HOSTED)
"""For what differs between the registries, but asks no more of a server than the contract does."""
