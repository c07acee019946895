"""What holds for every model registry."""

import os
import shutil
from pathlib import Path

import pytest
from safetensors.torch import save_file

import trackeval
from tests.kit.backends import cheapest, each_service, only, remote_only
from tests.kit.project import cli, cli_json, empty_machine, paint, weights
from tests.kit.team import PROMOTED
from trackeval import TrackevalError


def register(run, target, *options, code=0):
    return cli_json("register", run.path, "--model", target, *options, code=code)


@pytest.mark.slow
@each_service
def test_a_version_carries_its_results_and_all_that_is_needed_to_evaluate_it(
    project, backend, monkeypatch
):
    project.save({"model": weights(-1), "model_ema": weights()})
    run = project.run(
        "load.weights=ema",
        "data.preprocess.std=0.5",
        f"register.model={backend.model}",
        *backend.track,
    )
    backend.set_alias("champion", 0)
    description, shown, _ = backend.page(0)
    assert run.to_dict()["registered"]["reference"] == backend.version(0)
    assert (shown["accuracy"], shown["samples"]) == ("0.9", "10")
    assert run.to_dict()["trackers"][backend.tracker]["run_id"] in shown["run"]
    assert "accuracy: **0.9000**" in description

    empty_machine(monkeypatch)
    fetched = trackeval.open_run(backend.alias("champion"))
    assert (fetched.id, fetched.metrics) == (run.id, run.metrics)
    assert fetched.records().equals(run.records())
    assert "champion" in cli("show", backend.alias("champion")).stdout

    options = {"checkpoint": backend.alias("champion"), "data": project.root / "val"}
    with pytest.raises(TrackevalError, match=r"made with 'net\.py:Net', but code .* is never run"):
        trackeval.run(None, ["track=none"], **options)
    again = trackeval.run(
        None, ["track=none", f"load.architecture={project.root}/net.py:Net"], **options
    )
    assert again.metrics == run.metrics
    assert again.to_dict()["model"]["source"] == backend.version(0)
    assert again.to_dict()["model"]["recipe_digest"] == run.to_dict()["model"]["recipe_digest"]


@pytest.mark.slow
@each_service
def test_the_same_weights_and_recipe_never_make_a_second_version(project, backend):
    first = project.run()
    assert register(first, backend.model)["created"]
    assert not register(first, backend.model)["created"]

    save_file(weights(prefix="module."), "same.safetensors")
    paint(project.root / "val/blue/odd.png", "red")
    other_data = project.run("summarize.metrics=[accuracy]", checkpoint="same.safetensors")
    assert register(other_data, backend.model)["reference"] == backend.version(0)
    shown = backend.page(0)[1]
    assert (shown["accuracy"], shown["samples"], "loss" in shown) == (str(9 / 11), "11", False)
    assert trackeval.open_run(backend.version(0)).id == other_data.id

    other_recipe = project.run("data.preprocess.mean=0.1")
    assert "or preprocessing" in register(other_recipe, backend.version(0), code=1)["error"]
    assert register(other_recipe, backend.model)["reference"] == backend.version(1)
    assert backend.count_versions() == 2


@pytest.mark.slow
@each_service
def test_someone_elses_version_gets_results_and_keeps_its_own_words(project, backend):
    Path("theirs").mkdir()
    save_file(weights(), "theirs/weights.safetensors")
    backend.register_by_hand("theirs")
    assert "no results yet" in cli("show", backend.version(0), code=1).stderr

    project.save(weights(3), "other.pt")
    refused = register(project.run(checkpoint="other.pt"), backend.version(0), code=1)
    assert "differs in the weights" in refused["error"]
    assert backend.page(0)[1] == {}

    project.run(f"register.model={backend.model}", checkpoint=backend.version(0))
    register(project.run(), backend.version(0))  # The same weights, in another kind of file.
    description, shown, others = backend.page(0)
    assert (description, others, shown["accuracy"]) == ("Theirs.", {"owner": "them"}, "0.9")
    assert backend.count_versions() == 1


@pytest.mark.slow
@cheapest
def test_unfinished_runs_and_changed_files_are_refused(project, backend):
    run = project.run()
    shutil.move("model.pt", "moved.pt")
    assert "--checkpoint" in register(run, backend.model, code=1)["error"]
    project.save(weights(float("nan")))
    assert "has changed since it was evaluated" in register(run, backend.model, code=1)["error"]
    with pytest.raises(TrackevalError):
        project.run(out="failed")
    assert "is failed" in register(trackeval.open_run("failed"), backend.model, code=1)["error"]
    assert "does not exist" in register(run, backend.version(3), code=1)["error"]
    assert backend.count_versions() == 0

    assert register(run, backend.model, "--checkpoint", "moved.pt")["created"]


@pytest.mark.slow
@remote_only
def test_a_lost_reply_makes_no_second_version(project, backend):
    lost = []

    def lose_once(request):
        if not lost and ("model-versions/create" in request or "LinkArtifact" in request):
            lost.append(request)
            return "drop"
        return None

    backend.proxy.fault = lose_once
    register(project.run(), backend.model)
    assert lost and backend.count_versions() == 1


@pytest.mark.slow
@remote_only
def test_a_refusal_is_an_error_and_the_evaluation_is_kept(project, backend):
    backend.proxy.fault = lambda _: 403
    result = cli("run", project.pipeline, f"register.model={backend.model}", "--out", "out", code=1)
    assert "trackeval register" in result.stderr and "does not exist" not in result.stderr
    assert trackeval.open_run("out").status == "complete"


@pytest.mark.slow
@only("mlflow-server")
def test_changed_evidence_is_refused_and_the_logged_model_has_the_metrics(project, backend):
    run = project.run(f"register.model={backend.model}", *backend.track)
    version = backend.client.get_model_version(backend.name, "1")
    logged = backend.client.get_logged_model(version.source.removeprefix("models:/"))
    assert {m.key: m.value for m in logged.metrics} == run.metrics | {"samples": 10}
    assert version.run_id == run.to_dict()["trackers"]["mlflow"]["run_id"]

    Path("run.zip").write_bytes(b"something else")
    backend.client.log_artifact(version.run_id, "run.zip", "evidence")
    assert "changed in the registry" in cli("show", backend.version(0), code=1).stderr


@pytest.mark.slow
@only("mlflow-server")
def test_a_server_without_logged_models(project, backend):
    backend.proxy.fault = lambda request: 404 if "logged-models" in request.split()[1] else None
    register(project.run(), backend.model)
    backend.proxy.heal()
    assert backend.client.get_model_version(backend.name, "1").source.startswith("runs:/")
    assert project.run(checkpoint=backend.version(0)).metrics["accuracy"] == 0.9


@only("wandb")
def test_results_that_wandb_silently_skips_are_an_error(project, backend):
    backend.server.read_only = True
    assert "did not keep" in register(project.run(), backend.model, code=1)["error"]
    assert "not found" in cli("show", "wandb://wandb-registry-hidden/m:v0", code=1).stderr


def test_the_embedded_store_is_the_default_but_not_in_github_actions(
    project, sqlite_uri, monkeypatch
):
    run = project.run()
    shutil.copy(sqlite_uri.removeprefix("sqlite:///"), ".trackeval/mlflow.db")
    assert register(run, "models:/m")["store"].endswith(".trackeval/mlflow.db")
    assert cli_json("show", "models:/m/latest")["id"] == run.id
    assert not {"mlflow.db", "mlruns"} & {path.name for path in Path().iterdir()}
    assert "MLFLOW_TRACKING_URI" not in os.environ

    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "")
    assert "GitHub Actions" in cli("show", "models:/m/1", code=1).stderr
    assert "GitHub Actions" in register(run, "models:/m", code=1)["error"]
    assert (
        "GitHub Actions"
        in cli("run", project.pipeline, "register.model=models:/m", "--out", "out", code=1).stderr
    )
    assert not Path("out").exists()


@pytest.mark.slow
@each_service
def test_an_alias_is_moved_kept_and_given_back_and_the_registry_tells_why(
    team, backend, monkeypatch
):
    good, bad, better = (team.evaluate(scale) for scale in (1, 0, 2))
    first = team.promote(good)
    assert (team.holder, first["load_check"]["result"]) == (0, "reproduced")
    empty_machine(monkeypatch)

    refused = team.promote(bad, code=3)
    assert (refused["checks"][1]["baseline"], team.holder) == (0.9, 0)
    description, shown, _ = backend.page(1)
    assert (backend.page(0)[1]["verdict"], shown["verdict"]) == ("pass", "fail")
    assert "accuracy" in shown["reason"] and "/val (" in shown["data"]
    assert f"**FAIL**: not promoted to champion, against version {first['version']}" in description
    report = backend.report(1)
    assert "0.9000" in report and "0.3000" in report and "FAIL" in report.upper()

    assert team.promote(better, "--allow-code")["promoted"] and team.holder == 2
    before = backend.page(2)
    assert team.promote(better)["already_holder"] and backend.page(2) == before
    cli("rollback", team.alias)

    assert (team.holder, team.history()) == (0, [(PROMOTED, 0), (PROMOTED, 2), ("rollback", 0)])
    (refusal,) = cli_json("history", team.alias)["refusals"]
    assert (refusal["version"], refusal["run"]) == (refused["version"], bad.id)
    assert "refused" in cli("history", team.alias).stdout
