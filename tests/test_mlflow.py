"""What is particular to MLflow."""

import json
import subprocess
from pathlib import Path

import pytest
from mlflow import MlflowClient

from tests.kit.backends import only
from tests.kit.project import cli, cli_json, journal_steps, start
from trackeval import TrackevalError


@pytest.mark.slow
def test_the_embedded_store_holds_every_step_and_the_results(project):
    result = cli(
        "run",
        project.pipeline,
        "track={tags: {team: vision}}",
        "evaluate.batch_size=3",
        "--out",
        "out",
    )
    assert "ui --backend-store-uri sqlite:///.trackeval/mlflow.db" in result.stdout

    client = MlflowClient(f"sqlite:///{Path('.trackeval/mlflow.db').absolute()}")
    (remote,) = client.search_runs([client.get_experiment_by_name("colours").experiment_id])
    summary, steps = json.loads(Path("out/summary.json").read_text()), journal_steps("out")
    assert len(steps) == 4
    for name in ("loss", "accuracy", "running_loss", "running_accuracy"):
        history = client.get_metric_history(remote.info.run_id, f"eval/{name}")
        assert sorted((p.step, p.timestamp, p.value) for p in history) == [
            (step["step"], step["time"], step["metrics"][name]) for step in steps
        ]
    finals = {k: v for k, v in remote.data.metrics.items() if not k.startswith("eval/")}
    assert finals == summary["metrics"] | {"samples": 10}
    assert (remote.info.status, remote.data.tags["team"]) == ("FINISHED", "vision")
    assert remote.data.params["evaluate.batch_size"] == "3"
    assert remote.data.params["versions.torch"]
    stored = next(Path(".trackeval/mlartifacts").rglob("summary.json"))
    assert json.loads(stored.read_text()) == summary
    assert stored.with_name("report.html").read_bytes() == Path("out/report.html").read_bytes()
    assert not Path("mlruns").exists() and not Path("mlflow.db").exists()


@pytest.mark.slow
def test_four_runs_at_once_on_a_new_embedded_store(project):
    runs = [project.run() for _ in range(4)]
    track = "track={mlflow: {}, timeout: 200}"
    processes = [start("sync", run.path, track, "--json") for run in runs]
    shown = [json.loads(process.communicate()[0]) for process in processes]

    assert [run["trackers"]["mlflow"]["synced"] for run in shown] == [True] * 4
    client = MlflowClient(shown[0]["trackers"]["mlflow"]["uri"])
    assert len(client.search_runs([client.get_experiment_by_name("colours").experiment_id])) == 4


def test_mlflows_variables_are_followed_and_an_open_run_is_left_alone(
    project, sqlite_uri, monkeypatch
):
    client = MlflowClient(sqlite_uri)
    experiment = client.create_experiment("theirs", str(project.root / "artifacts"))
    theirs = client.create_run(experiment).info.run_id
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", experiment)
    monkeypatch.setenv("MLFLOW_RUN_ID", theirs)

    ours = project.run("track=auto").to_dict()["trackers"]["mlflow"]["run_id"]

    assert client.get_run(ours).info.experiment_id == experiment
    assert (client.get_run(theirs).info.status, client.get_run(theirs).data.metrics) == (
        "RUNNING",
        {},
    )


@pytest.mark.slow
def test_what_can_never_work_is_reported_before_the_evaluation(project, mlflow_server, monkeypatch):
    monkeypatch.setattr("trackeval.tracking.session._CONTACT_SECONDS", 60)  # For a busy machine.
    client = MlflowClient(mlflow_server)
    client.delete_experiment(client.create_experiment("deleted"))
    for overrides, message in [
        ([f"track.mlflow.uri={mlflow_server}", "track.mlflow.experiment=deleted"], "was deleted"),
        (["track.mlflow.uri=sqlite:///net.py"], "not an SQLite database"),
        (["track.mlflow.uri=htp://localhost"], "cannot use"),
        (["track.tags={a@b: c}"], "refuses 'a@b'"),
    ]:
        with pytest.raises(TrackevalError, match=message):
            project.run(*overrides, out="out")
        assert not Path("out").exists()


@pytest.mark.slow
@only("mlflow-server")
def test_an_address_from_the_environment_is_not_stored_but_sync_finds_it(
    project, backend, monkeypatch
):
    monkeypatch.setenv("SERVER", backend.uri + "/")
    backend.proxy.fault = lambda _: 401
    project.run("track.mlflow.uri=${env:SERVER}", out="out")
    backend.proxy.heal()

    monkeypatch.setenv("SERVER", "http://127.0.0.1:9")
    assert "environment variables as they were" in cli("sync", "out", code=1).stderr
    monkeypatch.setenv("SERVER", backend.uri + "/")
    assert cli_json("sync", "out")["trackers"]["mlflow"]["synced"]
    stored = b"".join(path.read_bytes() for path in Path("out").rglob("*") if path.is_file())
    assert backend.uri.encode() not in stored


def test_an_uploader_that_dies_is_not_taken_for_a_slow_server(project, sqlite_uri, monkeypatch):
    monkeypatch.setattr("trackeval.tracking.delivery.subprocess", subprocess)
    monkeypatch.setattr("trackeval.tracking.delivery._START", "pass")
    project.run(out="out")
    assert "ended early" in cli("sync", "out", f"track.mlflow.uri={sqlite_uri}", code=1).stderr
