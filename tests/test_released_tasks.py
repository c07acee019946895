"""What release 0.1.0 stored for each task still opens, resumes, gates, serves and rolls back.

A failure here means that the code is wrong. The fixtures are never changed or made again.
"""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from scipy.stats import spearmanr

import trackeval
from tests.kit.backends import only
from tests.kit.project import cli, cli_json, journal_steps, write_policy
from tests.kit.release import ARCHIVE, FREE, assert_keeps, replay_mlflow, replay_wandb

SERVED = [
    *("image-classification", "text-classification", "classification", "retrieval", "candidates"),
    *("object-detection", "segmentation", "regression", "multi-label", "token-classification"),
    *("language-modeling", "similarity"),
]
EVALUATED = [*SERVED, "custom"]
POLICY = ("--policy", "policy.yaml")
# A verdict's bounds are worked out when it is asked for, by the method of the day.
BOUNDS = {"interval", "samples_needed", "margin_that_would_pass", "tied_with_best"}


def for_each(names):
    return pytest.mark.parametrize("then", names, indirect=True)


@pytest.fixture(scope="session")
def _unpacked(tmp_path_factory):
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("release"), filter="data")
    return folder


@pytest.fixture
def then(request, _unpacked, tmp_path):
    """Work in a copy of one task's folder, and return what the release answered there."""
    shutil.copytree(_unpacked / request.param, tmp_path, dirs_exist_ok=True)
    return json.loads(Path("answers.json").read_text())


@pytest.fixture
def registered(then, backend, monkeypatch):
    """The model that the release registered, in a new store."""
    if backend.tracker == "wandb":
        return replay_wandb()
    import mlflow

    monkeypatch.setenv("MLFLOW_TRACKING_URI", backend.uri)
    mlflow.set_tracking_uri(None)
    mlflow.set_registry_uri(None)
    return replay_mlflow(backend.client)


def allow_what_the_release_warned_of(then):
    """Such a warning may since have become a doubt. The other runs must pass as they are."""
    if then["show runs/new"].get("warnings"):
        verdict = cli_json("gate", "runs/new", "--baseline", "runs/old", *POLICY, code=None)
        checks = json.loads(Path("policy.yaml").read_text())["checks"]
        write_policy(*checks, allow={"doubts": [doubt["name"] for doubt in verdict["doubts"]]})


def assert_same_answers(then, *commands, free=FREE):
    for command in commands:
        assert_keeps(cli_json(*command.split()), then[command], command, free)


def assert_same_alias(then, alias):
    """A link holds the id of a tracker's run, which a new store gives anew."""
    assert_same_answers(then, f"show {alias}", f"history {alias}", free=FREE | {"link", "page"})


def assert_same_records(run, folder):
    stored = pq.read_table(f"{folder}/records").to_pylist()
    assert_keeps(run.records().to_pylist(), stored, "records", free=())


def assert_serves(model, then, number):
    request = then["request"]
    (answer,) = model.predict([np.float32(request) if isinstance(request, list) else request])
    assert_same_prediction(answer, then["served"][number])


def assert_same_prediction(answer, expected):
    plain = {
        name: value.hex() if isinstance(value, bytes) else np.array(value).tolist()
        for name, value in answer.items()
    }
    assert_keeps(plain, expected, free=())


@for_each([*EVALUATED, "scores", "suites"])
def test_runs_are_shown_compared_gated_and_reported(then):
    assert_same_answers(then, *(command for command in then if command.startswith("show runs/")))
    gate = "gate runs/new --baseline runs/old --policy policy.yaml"
    allow_what_the_release_warned_of(then)
    assert_same_answers(then, "compare runs/old runs/new", gate, free=FREE | BOUNDS)

    cli("report", "runs/new", "--baseline", "runs/old", *POLICY, "--out", "report.html")
    headline = next(iter(then["show runs/new"]["metrics"].values()))
    assert f"{headline:.4f}" in Path("report.html").read_text()


@for_each(EVALUATED)
def test_the_same_inputs_give_the_releases_records_and_digests(then):
    run, shown = trackeval.run("task.yaml"), then["show runs/old"]

    assert_same_records(run, "runs/old")
    now = run.to_dict()
    assert_keeps(now["metrics"], shown["metrics"])
    assert now["data"]["digest"] == shown["data"]["digest"]
    for digest in ("digest", "recipe_digest"):
        assert now["model"][digest] == shown["model"][digest]
    assert trackeval.compare("runs/old", run).samples == shown["samples"]


@for_each(EVALUATED)
def test_an_interrupted_run_resumes_to_the_releases_result(then):
    kept = Path("runs/interrupted/records/part-000000.parquet")
    written = kept.stat().st_mtime_ns

    shown = cli_json("run", "task.yaml", "--out", "runs/interrupted", "--resume")

    assert (shown["id"], shown["status"]) == (then["show runs/interrupted"]["id"], "complete")
    assert kept.stat().st_mtime_ns == written
    # It may now hold doubts, so the release must no longer read it.
    assert json.loads(Path("runs/interrupted/run.json").read_text())["format"] > 1
    assert_same_records(trackeval.open_run("runs/interrupted"), "runs/old")
    expected = then["show runs/old"]["metrics"]
    if "spearman" in expected:  # Another machine's rounding parts the fixture's tied predictions.
        records = trackeval.open_run("runs/interrupted").records().to_pydict()
        expected = expected | {"spearman": spearmanr(records["label"], records["prediction"])[0]}
    assert_keeps(shown["metrics"], expected)
    assert shown["data"]["digest"] == then["show runs/old"]["data"]["digest"]
    assert len(journal_steps("runs/interrupted")) == len(journal_steps("runs/old"))


@for_each(EVALUATED)
def test_a_suite_gets_its_missing_set_and_a_sweep_reuses_its_scores(then):
    shutil.rmtree("runs/suite/b")
    suite = cli_json("run", "suite.yaml", "--out", "runs/suite", "--resume")
    assert suite["sets"]["a"]["id"] == then["show runs/suite"]["sets"]["a"]["id"]
    assert_keeps(suite["metrics"], then["show runs/suite"]["metrics"])

    sweep = "sweep task.yaml old new --out sweep"
    again = cli_json(*sweep.split())
    assert [run["reused"] for run in again["runs"]] == [True, True]
    free = FREE | BOUNDS | {"checkpoint"}
    assert_keeps(again["leaderboard"], then[sweep]["leaderboard"], free=free)


@for_each(SERVED)
def test_a_runs_model_is_served(then, tmp_path):
    manifest, home = Path("runs/old/run.json"), Path(then["show runs/old"]["path"]).parents[1]
    manifest.write_text(manifest.read_text().replace(str(home), str(tmp_path)))  # Its checkpoint.
    assert_serves(trackeval.load("runs/old", allow_code=True), then, 0)


@for_each(SERVED)
@only("mlflow-sqlite")
def test_a_champion_is_served_and_rolled_back(then, registered):
    import mlflow.pyfunc

    champion, request = f"{registered}@champion", then["request"]
    assert_same_alias(then, champion)
    assert_serves(trackeval.load(champion, allow_code=True), then, 1)
    if "image" in request:
        request = {"image": Path(request["image"]).read_bytes()}
    given = np.float32([request]) if isinstance(request, list) else pd.DataFrame([request])
    (answer,) = mlflow.pyfunc.load_model(champion).predict(given).to_dict("records")
    assert_same_prediction(answer, then["served"][1])

    assert cli_json("rollback", champion, "--reason", "a drill")["version"] == "1"

    assert_serves(trackeval.load(champion, allow_code=True), then, 0)


@for_each(EVALUATED)
@only("mlflow-sqlite")
def test_a_model_that_the_release_registered_is_recognised(then, registered, backend):
    run = trackeval.run("task.yaml", checkpoint="new")

    assert cli_json("register", run.path, "--model", registered)["version"] == "2"

    allow_what_the_release_warned_of(then)
    verdict = cli_json("gate", run.path, "--baseline", f"{registered}/1", *POLICY)
    assert verdict["baseline"]["id"] == then["show runs/old"]["id"]
    assert len(backend.client.search_model_versions()) == 2


@pytest.mark.slow
@for_each(["suites"])
@only("mlflow-sqlite", "wandb")
def test_a_suites_history_goes_on_in_either_registry(then, registered):
    champion = f"{registered}@champion"
    assert_same_alias(then, champion)
    assert_serves(trackeval.load(champion, allow_code=True), then, 0)

    suite = trackeval.run("suite.yaml", checkpoint="new")
    again = ("--force", "--reason", "the drill is over")
    outcome = cli_json("promote", suite.path, "--to", champion, *POLICY, *again)

    assert outcome["version"] in ("2", "v1") and outcome["load_check"]["result"] == "reproduced"
    assert_serves(trackeval.load(champion, allow_code=True), then, 1)
    history = cli_json("history", champion)["history"]
    assert [event["action"] for event in history] == ["promote", "promote", "rollback", "promote"]
    assert cli_json("rollback", champion, "--reason", "another")["version"] in ("1", "v0")
