"""Several sets, one model, one verdict."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

import trackeval
from tests.kit.backends import only
from tests.kit.processes import assert_same_run, command, ended, forked
from tests.kit.project import cli, cli_json, paint, weights, write_policy, wrong_usage

SETS = """
sets:
  clean: {source: val}
  dim: {source: dim}
"""
FLOOR = {"metric": "accuracy", "set": "clean", "min": 0.5}
NO_WORSE = {"metric": "accuracy", "max_regression": 0.05, "method": "point"}
KILL = """
import os, signal

def inside(step):
    if step.index == 2 and step.records["id"][0].endswith("-dim.png"):
        os.kill(os.getpid(), signal.SIGKILL)
"""


@pytest.fixture
def suite(project):
    """`biased.pt` is as good on the clean set, and takes all of the dim one for blue."""
    for number in range(12):
        paint(Path(f"dim/red/{number}-dim.png"), (40, 0, number))
        paint(Path(f"dim/green/{number}-dim.png"), (0, 40, number))
    Path("suite.yaml").write_text(
        project.pipeline.read_text().replace("  source: val\n", "") + SETS
    )
    project.save(weights() | {"head.bias": torch.tensor([0, 0, 0.5])}, "biased.pt")
    return project


def run(*arguments, code=0):
    return cli_json("run", "suite.yaml", *arguments, code=code)


def assert_sets_equal_single_runs(project, folder, *overrides):
    for name, data in (("clean", "val"), ("dim", "dim")):
        alone = project.run(*overrides, data=data)
        assert_same_run(trackeval.open_run(Path(folder, name)), alone)


def test_each_set_is_an_ordinary_run_and_the_model_loads_once(suite):
    Path("net.py").write_text(
        Path("net.py")
        .read_text()
        .replace("super().__init__()", "super().__init__(); print('built')")
    )
    done = cli("run", "suite.yaml", "--out", "out", "--json")
    shown = json.loads(done.stdout)

    assert done.stderr.count("built") == 1
    assert (shown["status"], list(shown["sets"])) == ("complete", ["clean", "dim"])
    assert shown["sets"]["dim"] == cli_json("show", "out/dim") and shown == cli_json("show", "out")
    assert (shown["metrics"]["clean/accuracy"], shown["metrics"]["dim/accuracy"]) == (0.9, 1)
    assert_sets_equal_single_runs(suite, "out")
    assert "2 of 2 sets" in cli("show", "out").stdout and Path("out/report.html").is_file()
    again = cli_json(*json.loads(Path("out/dim/run.json").read_text())["command"][1:])
    assert again["data"]["digest"] == shown["sets"]["dim"]["data"]["digest"]


@pytest.mark.slow
@pytest.mark.usefixtures("no_gpu")
def test_two_processes_give_the_same_sets(suite):
    small = "evaluate.batch_size=3"
    words = ("run", "suite.yaml", small, "evaluate.parallel.processes=2", "--out", "out")
    with forked(command, *words) as process:
        assert ended(process) == 0
    assert_sets_equal_single_runs(suite, "out", small)


@pytest.mark.slow
@pytest.mark.parametrize("where", ["inside", "between"])
@pytest.mark.usefixtures("no_gpu")
def test_a_killed_suite_resumes(suite, where, monkeypatch):
    Path("kill.py").write_text(KILL)
    words = ["run", "suite.yaml", "evaluate.batch_size=3"]
    with monkeypatch.context() as patch:
        patch.setattr("trackeval.runs.records.PART_SECONDS", 0)
        if where == "between":
            patch.setattr(
                "trackeval.cli.progress.ConsoleProgress.heading",
                lambda _, name, kind: name == "dim" and os.kill(os.getpid(), signal.SIGKILL),
            )
        with forked(command, *words, "evaluate.callbacks=kill.py:inside") as process:
            assert ended(process) == -signal.SIGKILL
    (folder,) = Path(".trackeval/runs").glob("*/")
    killed = cli_json("show", folder)
    assert killed["status"] == "interrupted"
    assert (
        "is interrupted"
        in cli_json("gate", folder, "--policy", write_policy(FLOOR), code=1)["error"]
    )
    assert (
        "the weights" in cli_json(*words, "--resume", "--checkpoint", "biased.pt", code=1)["error"]
    )

    resumed = cli_json(*words, "--resume")

    assert (resumed["id"], resumed["status"]) == (killed["id"], "complete")
    assert all(resumed["sets"][name]["id"] == each["id"] for name, each in killed["sets"].items())
    assert_sets_equal_single_runs(suite, folder, words[-1])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sets=[a, b]", "must name each set"),
        ("sets={../up: {source: val}}", "cannot name a set"),
        ("sets.Clean.source=val", "more than their case"),
        ("sets.third.limit=3", "third has no source"),
        ("sets.dim.limt=3", "Did you mean 'limit'.*set dim"),
        ("evaluate.threshold={fpr: 0.1, fit_on: claen}", "Did you mean 'clean'"),
    ],
)
def test_a_wrong_suite_is_wrong_usage(suite, override, message):
    with wrong_usage(message):
        trackeval.run("suite.yaml", [override])


def test_paths_overrides_and_other_ways_to_start(suite, monkeypatch):
    assert "sets.dim.source" in run("sets.dim.source=absent", "--out", "never", code=1)["error"]
    run("--checkpoint", "absent.pt", "--out", "never", code=1)
    assert not Path("never").exists()
    assert list(run("sets.dim=null")["sets"]) == ["clean"]
    assert "sets" not in run("--data", "dim")
    assert {n: each["samples"] for n, each in run("--dry-run")["sets"].items()} == {
        "clean": 10,
        "dim": 24,
    }
    monkeypatch.chdir("val")
    done = trackeval.run("../suite.yaml", {"data.limit": 6, "sets.dim.limit": 8})
    assert (done.status, [each.samples for each in done.sets.values()]) == ("partial", [6, 8])
    assert isinstance(trackeval.open_run(done.id), trackeval.Suite) and "dim" in done._repr_html_()


def test_one_verdict_covers_the_sets(suite):
    run("--out", "old")
    new = trackeval.run("suite.yaml", checkpoint="biased.pt", out="new")
    policy = {"checks": [FLOOR, NO_WORSE]}

    found = trackeval.gate(new, policy, baseline="old")

    results = [(check["set"], check["verdict"]) for check in found.checks]
    assert results == [("clean", "pass"), ("clean", "pass"), ("dim", "fail")]
    assert (found.verdict, found.baseline["reference"], found.candidate["id"]) == (
        "fail",
        "old",
        new.id,
    )
    assert trackeval.gate(
        new, {"checks": [NO_WORSE | {"set": "clean"}]}, baseline="old/clean"
    ).passed
    with pytest.raises(trackeval.TrackevalError, match=r"In the set dim.*not comparable"):
        trackeval.gate(new, policy, baseline="old/clean")
    with pytest.raises(
        trackeval.TrackevalError, match=r"set clean: Unknown.*add `set:` to it: dim"
    ):
        trackeval.gate(new, {"checks": [{"metric": "chrf", "min": 30}]})
    comparison = trackeval.compare("old", new)
    assert (comparison.broken, comparison.sets["clean"]["broken"]) == (24, 0)
    assert "24 broken" in cli("compare", "old", "new").stdout
    assert cli_json("summarize", "new", "summarize.metrics=loss")["metrics"].keys() == {
        "clean/loss",
        "dim/loss",
    }


@pytest.mark.parametrize("level", ["block", "warn"])
def test_a_set_that_the_policy_names_and_the_run_lacks_fails(suite, level):
    run("sets.dim=null", "--out", "new")
    policy = {"checks": [FLOOR, FLOOR | {"set": "dim", "level": level}]}
    for candidate in ("new", "new/clean", suite.run()):
        found = trackeval.gate(candidate, policy)
        assert found.verdict == "fail" and "set is missing" in found.checks[1]["reason"]


def test_a_run_from_elsewhere_is_no_set_of_the_suite(suite):
    run("--out", "old")
    run("--checkpoint", "biased.pt", "--out", "new")
    shutil.rmtree("new/dim")
    shutil.copytree("old/dim", "new/dim")
    assert (
        "is not the run"
        in cli_json("gate", "new", "--policy", write_policy(FLOOR), code=1)["error"]
    )


def test_only_the_sets_that_the_baseline_lacks_are_evaluated_again(suite):
    old = suite.run(out="old")
    run("--checkpoint", "biased.pt", "--out", "new")
    arguments = ("gate", "new", "--baseline", "old", "--policy", write_policy(NO_WORSE))

    assert "--reevaluate suite.yaml" in cli_json(*arguments, code=1)["error"]
    found = cli_json(*arguments, "--reevaluate", "suite.yaml", code=3)

    assert [check["baseline"] for check in found["checks"]] == [0.9, 1]
    (fresh,) = Path(".trackeval/runs").glob("*/")
    assert list(cli_json("show", fresh)["sets"]) == ["dim"] and found["baseline"]["id"] == old.id


@pytest.mark.slow
@only("mlflow-sqlite", "wandb")
def test_one_version_and_one_move_of_the_alias(suite, backend):
    alias, policy = backend.alias("champion"), write_policy(FLOOR, NO_WORSE)
    promote = ("--to", alias, "--policy", policy)
    run("sets.dim=null", "--out", "first")
    cli("promote", "first", *promote)
    run("--checkpoint", "biased.pt", "--out", "worse")
    run("--checkpoint", suite.save(weights(3), "3.pt"), "--out", "better")

    cli("promote", "worse", *promote, "--reevaluate", "suite.yaml", code=3)
    assert cli_json("promote", "better", *promote)["promoted"]

    assert (backend.count_versions(), backend.holder("champion")) == (3, 2)
    assert len(cli_json("history", alias)["history"]) == 2
    description, fields, _ = backend.page(1)
    assert (fields["clean_accuracy"], fields["dim_accuracy"]) == ("0.9", "0.0")
    assert "The set dim" in description and "The set dim" in backend.report(1)
    assert cli_json("show", alias)["metrics"] == cli_json("show", "better")["metrics"]
    assert cli_json("gate", backend.version(1), "--baseline", alias, "--policy", policy, code=3)
    (answer,) = trackeval.load("better", allow_code=True).predict(["dim/red/0-dim.png"])
    assert answer["label"] == "red"


def test_sets_with_different_preprocessing_are_not_one_version(suite):
    run("sets.dim.preprocess.std=0.5", "--out", "out")
    assert (
        "no one served model"
        in cli_json("register", "out", "--model", "models:/m", code=1)["error"]
    )


@pytest.mark.slow
@only("mlflow-server")
def test_in_mlflow_the_sets_are_children_of_one_run(suite, backend):
    run("--out", "out")
    for _ in range(2):
        cli("sync", "out", *backend.track)

    runs = [backend.client.get_run(each) for each in backend.runs()]
    (parent,) = (each for each in runs if "mlflow.parentRunId" not in each.data.tags)
    children = {
        r.data.tags["trackeval.set"]: r.data.tags["mlflow.parentRunId"]
        for r in runs
        if r is not parent
    }
    assert children == dict.fromkeys(("clean", "dim"), parent.info.run_id) and len(runs) == 3
    assert (parent.info.status, parent.data.metrics["dim/accuracy"]) == ("FINISHED", 1)


@pytest.mark.slow
@only("wandb")
def test_in_wandb_the_sets_are_one_group(suite, backend):
    shown = run(*backend.track)
    groups = [backend.server.runs[each["id"]]["groupName"] for each in shown["sets"].values()]
    assert groups == [f"model.pt {shown['id']}"] * 2


def test_a_sweep_of_suites_is_ranked_by_the_first_set_and_not_repeated(suite):
    suite.save(weights(0), "zero.pt")
    arguments = ("sweep", "suite.yaml", "biased.pt", "zero.pt", "--out", "sweep")

    first, second = cli_json(*arguments), cli_json(*arguments)

    assert [place["sets"] for place in first["leaderboard"]] == [
        {"clean": 0.9, "dim": 0},
        {"clean": 0.4, "dim": 0.5},
    ]
    assert [(r["id"], r["reused"]) for r in second["runs"]] == [
        (r["id"], True) for r in first["runs"]
    ]
    assert trackeval.gate("sweep/biased", {"candidates": "auto", "checks": [FLOOR]}).candidates == 2
    suite.save(weights(), "zero.pt")
    assert "zero~2" in cli(*arguments).stdout


def test_classes_from_the_first_sets_labels_reach_the_next_and_stay_a_guess(suite):
    """`dim` has no blue. The second sweep opens `clean` twice, since its data has changed."""
    suite.save({name: each.flip(0) for name, each in weights().items()}, "sorted.pt")
    arguments = ("sweep", "suite.yaml", "sorted.pt", "data.classes=null", "--out", "sweep")
    assert run("data.classes=null", "--checkpoint", "sorted.pt", "--dry-run")["dry_run"]
    cli(*arguments)
    paint(Path("val/red/new.png"), "red")

    (again,) = cli_json(*arguments)["runs"]

    clean, dim = again["sets"].values()
    assert clean["classes"] == dim["classes"] == ["blue", "green", "red"]
    assert (clean["metrics"]["accuracy"], dim["metrics"]["accuracy"]) == (10 / 11, 1)
    assert [each["guessed"] for each in clean["guesses"] if each["name"] == "classes"] == [True]


def test_a_suite_is_stopped_in_the_set_that_fails(suite):
    third = "sets.third.source=val"
    run(third, "--out", "old")
    early = (
        "--baseline",
        "old",
        "--policy",
        write_policy(NO_WORSE),
        "--stop-early",
        "--out",
        "new",
    )
    words = (third, "evaluate.batch_size=2", "--checkpoint", "biased.pt")

    stopped = run(*words, *early, code=3)

    assert [each["status"] for each in stopped["sets"].values()] == ["complete", "stopped"]
    assert (stopped["status"], stopped["gate"]["checks"][0]["set"]) == ("stopped", "dim")
    assert run(*words, "--out", "new", "--resume")["status"] == "complete"
