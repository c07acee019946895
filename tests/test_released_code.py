"""The released commit's own code, run beside today's."""

import io
import json
import os
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

import trackeval
from tests.kit import warm
from tests.kit.backends import Mlflow
from tests.kit.project import cli_json, journal_steps, manifest_of, write_policy

pytestmark = [pytest.mark.history, pytest.mark.slow]
ROOT = Path(__file__).parents[1]
RELEASE = "8fe6d75"
PIPELINES = {
    "folders": ["colours.yaml"],
    "table": ["colours.yaml", "data.source=val.csv", "data.limit=8"],
    "text": ["text.yaml"],
    "corpus": ["corpus.yaml"],
    "candidates": ["candidates.yaml"],
    "custom": ["own.yaml"],
}
SMALL_STEPS = "evaluate.batch_size=2"
STOP = """
def stop(step):
    if step.index == 1:
        raise KeyboardInterrupt
"""
WITH_THE_RELEASE = """
import contextlib, json, sys
import trackeval

assert trackeval.__file__.startswith(sys.argv[1])
for name, (file, *overrides) in json.loads(sys.argv[2]).items():
    trackeval.run(file, overrides, out=f"{name}-whole")
    with contextlib.suppress(KeyboardInterrupt):
        trackeval.run(file, [*overrides, "evaluate.callbacks=stop.py:stop"], out=name)
"""


@pytest.fixture(scope="module")
def released_runs(tmp_path_factory):
    """A project with a whole and an interrupted run of each pipeline, as the release left them."""
    archive = subprocess.run(
        ["git", "archive", RELEASE, "trackeval"], cwd=ROOT, capture_output=True
    )
    if archive.returncode:
        pytest.skip(f"needs commit {RELEASE}")
    code = tmp_path_factory.mktemp("release")
    tarfile.open(fileobj=io.BytesIO(archive.stdout)).extractall(code, filter="data")  # noqa: SIM115
    project = shutil.copytree(ROOT / "tests/fixtures/format-1/project", code / "project")
    (project / "stop.py").write_text(STOP)
    given = json.dumps({name: [*words, SMALL_STEPS] for name, words in PIPELINES.items()})
    command, environment = (
        [sys.executable, "-c", WITH_THE_RELEASE, code, given],
        {"PYTHONPATH": str(code)},
    )
    warm.run(command, cwd=project, env=os.environ | environment, check=True)
    return project


@pytest.mark.parametrize("name", PIPELINES)
def test_a_run_that_the_release_left_unfinished_resumes_to_its_result(
    released_runs, name, monkeypatch
):
    monkeypatch.chdir(released_runs)
    stopped, whole = trackeval.open_run(name), trackeval.open_run(f"{name}-whole")
    assert stopped.status == "interrupted" and 0 < len(stopped.records()) < whole.samples
    kept = Path(name, "records/part-000000.parquet").stat().st_mtime_ns

    shown = cli_json("run", *PIPELINES[name], SMALL_STEPS, "--out", name, "--resume")

    resumed = trackeval.open_run(name)
    assert Path(name, "records/part-000000.parquet").stat().st_mtime_ns == kept
    assert resumed.records().to_pylist() == whole.records().to_pylist()
    assert resumed.id == stopped.id and resumed.metrics.items() >= whole.metrics.items()
    assert shown["data"]["digest"] == whole.to_dict()["data"]["digest"]
    steps = [[step["metrics"] for step in journal_steps(run.path)] for run in (resumed, whole)]
    assert steps[0] == steps[1]


@pytest.mark.parametrize("name", PIPELINES)
def test_todays_run_has_the_releases_digests_and_fields(released_runs, name, monkeypatch):
    monkeypatch.chdir(released_runs)
    monkeypatch.setattr("trackeval.summary.groups._CONTENT", ())  # It took no note of duplicates.
    file, *overrides = PIPELINES[name]
    runs = [trackeval.run(file, [*overrides, SMALL_STEPS]), trackeval.open_run(f"{name}-whole")]

    now, then = map(manifest_of, runs)
    assert now.keys() == then.keys()
    for added in ("user_code", "image_size", "other_files", "example_answer"):
        now["model"].pop(added, None)
    now["model"]["recipe"].pop("configuration", None)
    if name == "custom":  # Its inputs and its code are now hashed too.
        assert now["protocol"].pop("code") and now["data"].pop("digest") != then["data"].pop(
            "digest"
        )
    for field in ("model", "data", "identity", "protocol", "evaluate", "layout"):
        assert now[field] == then[field]
    now, then = (json.loads((run.path / "summary.json").read_text()) for run in runs)
    for field in then.keys() - {"seconds", "throughput", "format"}:
        assert without_additions(now[field], then[field]) == then[field], field


def without_additions(now, then):
    """A classifier of two classes has more metrics than it had."""
    if not isinstance(then, dict):
        return now
    return {name: without_additions(now[name], value) for name, value in then.items()}


@pytest.mark.parametrize("name", ["folders", "text"])
def test_a_champion_that_the_release_promoted_becomes_one_that_loads(
    released_runs, name, sqlite_uri, monkeypatch
):
    monkeypatch.chdir(released_runs)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", sqlite_uri)
    backend = Mlflow(sqlite_uri)
    alias, run = backend.alias("champion"), trackeval.open_run(f"{name}-whole")
    policy = write_policy({"metric": "loss", "max": 99}, {"metric": "loss", "max_regression": 0})
    promote = ("promote", f"{name}-whole", "--to", alias, "--policy", policy)
    environment = os.environ | {"PYTHONPATH": str(released_runs.parent)}
    warm.run([sys.executable, "-m", "trackeval", *promote], env=environment, check=True)
    assert not Path(backend.download(0), "MLmodel").exists()
    assert cli_json("show", alias)["metrics"] == run.metrics

    file, *overrides = PIPELINES[name]
    promote = ("promote", trackeval.run(file, overrides).path, *promote[2:])
    outcome = cli_json(*promote)

    assert (outcome["version"], outcome["load_check"]["result"]) == ("2", "reproduced")
    assert Path(backend.download(1), "MLmodel").is_file()
    assert cli_json(*promote)["already_holder"]
    assert cli_json("rollback", alias, "--force")["version"] == "1"


def test_fields_of_a_later_release_are_kept(project):
    run = project.run(out="run")
    manifest = manifest_of(run)
    manifest["later"] = manifest["model"]["later"] = manifest["model"]["recipe"]["later"] = [1]
    Path("run/run.json").write_text(json.dumps(manifest))

    again = manifest_of(trackeval.open_run(cli_json("summarize", "run")["path"]))

    assert again["later"] == [1] and again["model"] == manifest["model"]
