"""`list`, `latest`, `show --worst`, a model's `history`, and `clean`."""

import json
import os
import shutil
import threading
from pathlib import Path

import pytest
from filelock import FileLock

import trackeval
from tests.kit.backends import each_adapter
from tests.kit.project import cli, cli_json, modules_imported_by, start, weights, write_policy
from tests.kit.servers import FaultyProxy
from tests.kit.storage import Progress, cache


def test_runs_are_listed_newest_first_and_found_by_id(project):
    assert cli_json("list")["runs"] == []
    first, gone = project.run(), project.run(out="gone")
    suite = project.run(
        "data.source=null", "sets={a: {source: val}, b: {source: val}}", out="suite"
    )
    last = project.run("data.limit=6", out="../elsewhere-" + Path.cwd().name)
    shutil.rmtree(gone.path)

    rows = cli_json("list")["runs"]
    assert [(r["id"], r["status"], r["samples"], r["metrics"]) for r in rows] == [
        (run.id, run.status, run.samples, run.metrics) for run in (last, suite, first)
    ]
    assert "a/accuracy 0.9000" in cli("list").stdout
    assert cli_json("show", "latest")["id"] == last.id
    assert trackeval.open_run(suite.id).path == suite.path
    policy = write_policy({"metric": "accuracy", "max_regression": 0.9}, allow={"partial": True})
    gated = ("run", project.pipeline, "data.limit=6", "--policy", policy, "--baseline", "latest")
    assert cli_json(*gated)["gate"]["baseline"]["id"] == last.id
    assert "torch" not in modules_imported_by("list")


def test_the_worst_samples_of_a_classifier_go_by_loss(project):
    project.save(weights() | {"head.bias": weights()["head.bias"].new_tensor([0, -1, 0])})
    worst = cli_json("show", project.run().path, "--worst", 4)["worst"]
    assert [each["id"] for each in worst] == ["red/odd.png", *(f"green/{n}.png" for n in range(3))]
    assert "red/odd.png" in cli("show", "latest", "--worst", 1).stdout


def test_an_override_without_its_section_suggests_the_whole_key(project):
    error = cli_json("run", project.pipeline, "batch_size=3", code=2)["error"]
    assert "evaluate.batch_size" in error


@pytest.mark.slow
@each_adapter
def test_a_models_history_has_every_version_and_its_trend(project, backend):
    policy = write_policy({"metric": "accuracy", "min": 0.8})
    for scale, code in ((2.0, 0), (-2.0, 3)):
        project.save(weights(scale))
        run = project.run(*backend.track)
        cli("promote", run.path, "--to", backend.alias("champion"), "--policy", policy, code=code)

    versions = cli_json("history", backend.model, "--out", "trend.html")["versions"]
    assert [each["verdict"] for each in versions] == ["pass", "fail"]
    assert [each["metrics"]["accuracy"] for each in versions] == [0.9, run.metrics["accuracy"]]
    page = Path("trend.html").read_text()
    assert "promoted: 0.9000 (0.5958 to 0.9821)" in page and ", refused: " in page
    assert "<h1>champion is version " in page and "1 refused" in page
    assert "champion" in cli("history", backend.model).stdout


def download(name, size=10):
    return cache.cached(name, name, lambda to: (to / "file").write_text(name * size), Progress())


@pytest.mark.slow
def test_clean_keeps_whatever_is_nowhere_else(project, sqlite_uri):
    track = (f"track.mlflow.uri={sqlite_uri}", "register.model=models:/m")
    tracked, named, untracked = project.run(*track), project.run(*track, out="named"), project.run()

    def copy(number, **state):
        folder = shutil.copytree(tracked.path, tracked.path.with_name(f"20260101-000000-{number}"))
        (path,) = folder.glob("delivery/*.json")
        path.write_text(json.dumps(json.loads(path.read_text()) | state))
        return folder

    kept = [
        named.path,
        untracked.path,
        busy := copy(1),
        copy(2, synced=False),
        copy(3, offline=True),
    ]
    kept.append(copy(4, settings={"uri": "sqlite:///deleted.db"}))
    fetched = download("a")
    with FileLock(busy / ".lock"):
        assert cli_json("clean")["runs"] == [tracked.id]
        assert cli_json("clean", "--older-than", "1d", "--yes")["bytes"] == 0
        assert tracked.path.exists() and fetched.exists()
        cli("clean", "--yes")

    assert not tracked.path.exists() and not fetched.exists() and all(map(Path.exists, kept))
    assert trackeval.open_run("models:/m/1", registry_uri=sqlite_uri).metrics["accuracy"] == 0.9
    assert "is no age" in cli("clean", "--older-than", "30", code=2).output


def test_the_download_cache_drops_what_was_used_longest_ago(monkeypatch):
    monkeypatch.setenv("TRACKEVAL_CACHE_GB", "0.0000025")
    first, second = download("a", 1000), download("b", 1000)
    for age, folder in enumerate((first, second)):
        os.utime(folder, (age, age))
    download("a", 1000)
    third = download("c", 1000)
    assert [each.exists() for each in (first, second, third)] == [True, False, True]
    assert (download("b", 1000) / "file").read_text() == "b" * 1000


@pytest.mark.slow
def test_what_a_killed_register_leaves_goes_with_clean_or_the_next_attempt(project, mlflow_server):
    cache, proxy = Path(os.environ["TRACKEVAL_CACHE"]), FaultyProxy(mlflow_server)
    command = ("register", project.run(out="run").path, "--model", "models:/killed")
    command += ("--registry-uri", proxy.url)
    uploading, killed = threading.Event(), threading.Event()

    def hold(request):
        if request.startswith("PUT") and request.split()[1].endswith("model.pt"):
            uploading.set()
            killed.wait()

    proxy.fault = hold
    process = start(*command)
    try:
        assert uploading.wait(300)
        assert cli_json("clean", "--yes")["leftovers"] == []  # It is still in use.
    finally:
        process.kill()
        process.communicate()
        killed.set()
    (leftover,) = filter(Path.is_dir, cache.glob(".register-*"))
    assert list(leftover.rglob("model.pt")) and cli_json("clean")["leftovers"] == [str(leftover)]

    saved = shutil.copytree(leftover, "saved")
    cli("clean", "--older-than", "4w", "--yes")
    assert not list(cache.glob(".register-*"))
    for name in (".register-a1b2c3d4", ".check-a1b2c3d4"):
        shutil.copytree(saved, cache / name)
    cli(*command)
    proxy.close()
    assert not list(cache.glob(".*"))
