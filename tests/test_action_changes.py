"""The action cannot be bypassed by a change that is not a checkpoint's."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.kit.action_steps import dependencies
from tests.kit.github import ACTION, commit, git
from tests.kit.project import NET, cli_json, paint, weights, write_policy
from tests.test_action import NO_COMMIT, api, blind_to, inputs, runner  # noqa: F401


@pytest.fixture
def guarded(project, runner, inputs):  # noqa: F811
    """A repository with a champion. Returns the runner, the inputs and the main branch's commit."""
    project.save(weights(), "checkpoints/first.pt")
    main, given = commit(), inputs | {"changed": "checkpoints/*.pt"}
    assert runner.push(NO_COMMIT, **given, promote="true").outputs["promoted"] == "true"
    return runner, given, main


@pytest.mark.slow
def test_code_data_and_a_named_checkpoint_are_evaluated_without_a_new_file(project, guarded):
    github, given, main = guarded
    Path("net.py").write_text(NET.replace("images.mean((2, 3))", "images.mean((2, 3)).flip(1)"))
    commit()
    broken = github.pull_request(main, **given)
    assert (broken.code, broken.outputs["verdict"]) == (3, "fail"), broken.log
    assert "since net.py changed" in broken.summary

    Path("net.py").write_text(NET)
    paint(Path("val/red/new.png"), "red")
    merged = commit()
    more_data = github.push(main, **given, promote="true")
    assert more_data.code == 0, more_data.log
    assert json.loads(more_data.outputs["metrics"])["accuracy"] == 10 / 11

    project.save(blind_to(1, 2), "other.pt")
    project.pipeline.write_text(project.pipeline.read_text().replace("model.pt", "other.pt"))
    commit()
    assert github.job("merge_group", {"merge_group": {"base_sha": merged}}, **given).code == 3


@pytest.mark.slow
def test_a_pull_request_cannot_loosen_its_own_policy(project, guarded):
    github, given, main = guarded
    Path(write_policy({"metric": "accuracy", "min": 0.1})).rename("loose.yaml")
    Path("policy.yaml").symlink_to("loose.yaml")
    project.save(blind_to(1, 2), "checkpoints/worse.pt")
    project.save({"state": {}}, "checkpoints/optimizer.pt")
    commit()
    job = github.pull_request(main, **given)

    assert (job.code, len(json.loads(job.outputs["results"]))) == (3, 1), job.log
    (comment,) = github.api.ours()
    assert "changes the policy" in comment
    assert '    +{"checks": [{"metric": "accuracy", "min": 0.1}]}' in comment


def verdicts(job):
    return {each["checkpoint"]: each["verdict"] for each in json.loads(job.outputs["results"])}


@pytest.mark.slow
def test_no_changed_checkpoint_goes_unevaluated(project, guarded):
    github, given, main = guarded

    def proposed(name, **changes):
        git("reset", "-q", "--hard", main)
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        project.save(blind_to(1, 2), name)
        commit()
        return github.pull_request(main, **given | changes)

    for name in ("checkpoints/b/x.pt", "checkpoints/x.ckpt", "elsewhere/x.safetensors"):
        stray = proposed(name)
        assert (stray.code, stray.outputs["verdict"]) == (2, "error"), stray.log
        assert f"{name} may be a checkpoint" in stray.said("error") and "PASS" not in stray.summary
    for name in ("checkpoints/scheduler_cosine.pt", "checkpoints/scheduler.pt", "model.pt"):
        assert verdicts(proposed(name)) == {name: "fail"}

    excluded = proposed("elsewhere/x.pt", changed="**/*.pt\n!elsewhere")
    assert (excluded.code, excluded.outputs["verdict"]) == (0, "none")
    Path(".github/workflows").mkdir(parents=True)
    Path(".github/workflows/other.yml").write_text("with:\n  changed: |\n    elsewhere/*.pt\n")
    commit()
    assert github.pull_request(main, **given).outputs["verdict"] == "none"  # Another pipeline's.


@pytest.mark.slow
def test_a_pull_request_meets_the_policy_that_it_would_be_merged_into(project, runner, inputs):  # noqa: F811
    opened = commit()
    write_policy({"metric": "accuracy", "min": 0.8})
    commit()
    git("checkout", "-q", "-b", "topic", opened)
    project.save(blind_to(2), "checkpoints/next.pt")  # 0.7, which the old floor of 0.5 lets pass.
    head = commit()
    inputs |= {"changed": "checkpoints/*.pt"}

    job = runner.trial_merge(opened, **inputs)
    assert job.code == 3 and "at least 0.8" in job.said("error"), job.log
    assert "changes the policy" not in job.summary

    git("update-ref", "refs/remotes/origin/main", "main")
    sides = {"number": 7, "base": {"sha": opened, "ref": "main"}, "head": {"sha": head}}
    assert runner.job("pull_request", {"pull_request": sides}, **inputs).code == 3  # Its own head.


def point_at_an_easy_subset(project):
    shutil.copytree("val", "easy", ignore=shutil.ignore_patterns("odd.png"))
    for number in range(3, 20):
        paint(Path(f"easy/red/{number}.png"), "red")
    project.pipeline.write_text(project.pipeline.read_text().replace("source: val", "source: easy"))


def delete_the_hard_samples(project):
    for path in Path("val").glob("*/[12].png"):
        if path.parent.name != "red":
            path.unlink()


@pytest.mark.slow
@pytest.mark.parametrize("ease", [point_at_an_easy_subset, delete_the_hard_samples])
def test_a_pull_request_cannot_ease_its_own_data(project, runner, inputs, ease):  # noqa: F811
    main = commit()
    project.save(blind_to(1, 2), "checkpoints/worse.pt")  # It calls all ten red, and four are.
    ease(project)
    commit()
    job = runner.pull_request(main, **inputs, changed="checkpoints/*.pt")

    assert json.loads(job.outputs["metrics"])["accuracy"] > 0.6
    assert (job.code, job.outputs["verdict"]) == (3, "fail"), job.log
    assert "base branch's data and metrics: accuracy is 0.4000" in job.said("error")
    assert job.summary.startswith("**This pull request changes the data")
    assert job.summary.index("FAIL") < job.summary.index("PASS")
    assert not git("status", "--porcelain", "--untracked-files=no")


@pytest.mark.slow
def test_a_checkout_of_one_commit_gets_the_base_branchs_side(project, runner, inputs, monkeypatch):  # noqa: F811
    opened = commit()
    write_policy({"metric": "accuracy", "min": 0.95})
    commit()
    git("checkout", "-q", "-b", "topic", opened)
    Path("val/red/odd.png").unlink()
    head = commit()
    git("checkout", "-q", "-b", "trial", "main")
    git("merge", "-q", "--no-ff", "--no-edit", head)
    git("config", "uploadpack.allowFilter", "true")
    clone = runner.folder / "clone"
    git("clone", "-q", "--depth=1", "--filter=blob:none", Path.cwd().as_uri(), str(clone))
    monkeypatch.chdir(clone)

    sides = {"number": 7, "base": {"sha": opened, "ref": "main"}, "head": {"sha": head}}
    job = runner.job("pull_request", {"pull_request": sides}, **inputs, checkpoint="model.pt")
    assert json.loads(job.outputs["metrics"])["accuracy"] == 1, job.log
    assert job.code == 3 and "accuracy is 0.9000, but must be at least 0.95" in job.said("error")


METRIC = """
from trackeval import Metric

quality = Metric(
    "quality", ["confidence"], per_sample=lambda r: {} + 0 * r["confidence"], higher_is_better=True
)
"""


@pytest.mark.slow
def test_a_pull_request_cannot_ease_its_own_metric(project, runner, inputs):  # noqa: F811
    Path("quality.py").write_text(METRIC.format(0.25))
    with project.pipeline.open("a") as file:
        file.write("summarize: {metrics: [accuracy, 'quality.py:quality']}\n")
    write_policy({"metric": "quality", "min": 0.5})
    main = commit()
    Path("quality.py").write_text(METRIC.format(0.75))
    commit()
    job = runner.pull_request(main, **inputs, checkpoint="model.pt")
    assert json.loads(job.outputs["metrics"])["quality"] == 0.75
    assert job.code == 3 and "quality is 0.2500" in job.said("error"), job.log


@pytest.mark.slow
def test_new_data_passes_with_a_model_whose_code_and_classes_are_new_too(project, guarded):
    github, given, main = guarded
    Path("net.py").write_text(NET.replace("self.head", "self.last"))
    turned = {name.replace("head", "last"): value.flip(0) for name, value in weights().items()}
    project.save(turned, "checkpoints/next.pt")
    text = project.pipeline.read_text()
    project.pipeline.write_text(text.replace("red, green, blue", "blue, green, red"))
    paint(Path("val/red/new.png"), "red")
    commit()
    job = github.pull_request(main, **given, overrides="load.allow_code=true")
    assert job.code == 0 and job.summary.count("PASS") == 2, job.log
    assert "on 10 samples" in job.summary and "on 11 samples" in job.summary


@pytest.mark.slow
def test_a_doubt_comes_first_and_the_job_is_not_green(project, runner, api, inputs):  # noqa: F811
    text = project.pipeline.read_text()
    project.pipeline.write_text(text.replace("source: val", "source: gone"))
    main = commit()
    project.pipeline.write_text(text)
    write_policy({"metric": "accuracy", "min": 0.5}, allow={"doubts": ["base-data"]})
    commit()
    job = runner.pull_request(main, **inputs, checkpoint="model.pt")

    assert (job.code, job.outputs["verdict"]) == (4, "inconclusive"), job.log
    assert job.summary.startswith("❔ Doubt (base-data): ") and job.summary.count("Doubt (") == 1
    assert api.ours()[0].splitlines()[1].startswith("❔ Doubt (base-data): ")
    assert "INCONCLUSIVE. Doubt (base-data)" in job.said("error")


@pytest.mark.slow
@pytest.mark.parametrize("private", [True, False])
def test_a_runs_doubt_stands_above_all_checkpoints(project, runner, inputs, private):  # noqa: F811
    for colour in ("red", "green", "blue"):
        for number in range(3, 20):
            paint(Path(f"val/{colour}/{number}.png"), colour)
    write_policy({"metric": "accuracy", "min": 0})
    main, runner.event = commit(), {"repository": {"private": private}}
    project.save(weights(), "checkpoints/good.pt")
    project.save(
        {name: value.roll(1, 0) for name, value in weights().items()}, "checkpoints/turned.pt"
    )
    commit()
    job = runner.pull_request(main, **inputs, changed="checkpoints/*")

    assert (job.code, list(verdicts(job).values())) == (4, ["pass", "inconclusive"]), job.log
    first = job.summary.partition("\n")[0]
    assert first.startswith("❔ Doubt (class-order): ") and first.endswith(
        "(checkpoints/turned.pt)"
    )
    assert ("green" in first) == private


@pytest.mark.slow
@pytest.mark.parametrize("policy", [{}, {"candidates": 1}])
def test_the_checkpoints_of_one_push_count_together(project, guarded, policy):
    github, given, _ = guarded
    write_policy({"metric": "accuracy", "max_regression": 0.9}, **policy)
    main = commit()
    for number in range(3):
        project.save(weights(3.0 + number), f"checkpoints/{number}.pt")
    commit()
    job = github.push(main, **given)
    assert job.summary.count("the choice among 3 candidates") == 3, job.log


@pytest.mark.slow
def test_a_change_to_an_included_requirement_is_evaluated(guarded):
    github, given, _ = guarded
    Path("extra.txt").write_text("-r first.txt\n")
    Path("first.txt").write_text("-c second.txt\n")
    main = commit()
    Path("second.txt").write_text("lightning==2.6.0\n")
    commit()
    job = github.pull_request(main, **given, requirements="extra.txt")
    assert "since second.txt changed" in job.summary


def test_a_job_with_nothing_to_do_installs_nothing(runner, monkeypatch):  # noqa: F811
    main = commit()
    Path("README.md").write_text("See net.py.")
    Path("plots.py").write_text("import net")
    commit()
    Path(bare := runner.folder / "python").write_text(f'#!/bin/sh\nexec {sys.executable} -S "$@"\n')
    bare.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(bare))
    given = {"pipeline": "colours.yaml", "policy": "policy.yaml", "champion": "models:/a@b"}

    job = runner.pull_request(main, **given, changed="checkpoints/*", real=True)
    assert (job.code, job.outputs["verdict"]) == (0, "none"), job.log
    assert "No new checkpoint" in job.summary and not list(runner.folder.glob("trackeval-env*"))


def test_what_a_result_may_depend_on():
    files = {
        "pipeline.yaml": "# See notes.\nload: {architecture: models.net:build}\n"
        "data: {source: 'held out/a-{0..3}.tar'}",
        "src/models/net.py": "from blocks import Block",
        "lib/blocks.py": "SIZES = open('sizes.json')",
        "sizes.json": "",
        "held out/a-2.tar": "",
        "photos/1.JPG": "",
    }
    others = dict.fromkeys(
        ["notes.txt", "README.md", "docs/chart.png", "web/app.js", "plots.py"], ""
    )
    for name, text in (files | others).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    names = list(files | others)
    assert dependencies(names, names, [Path("pipeline.yaml")], []) == list(files)


@pytest.mark.slow
def test_a_cancelled_step_promotes_nothing(project, runner, inputs):  # noqa: F811
    """GitHub signals the step's shell, and none of its children."""
    Path("net.py").write_text(
        NET.replace("time.sleep(0.05)", "open('held', 'w'); time.sleep(0.05)")
    )
    given = {name: spec.get("default", "") for name, spec in ACTION["inputs"].items()} | inputs
    given |= {"checkpoint": "model.pt", "promote": "true"}
    given["overrides"] = "load.args.hold_after=3\nevaluate.batch_size=1"
    (runner.folder / "event.json").write_text("{}")
    environment = runner.environment("workflow_dispatch", runner.folder, 0)
    environment |= {f"INPUT_{n.upper().replace('-', '_')}": v for n, v in given.items()}
    environment |= {"BASE_PYTHON": sys.executable}
    (step,) = (each for each in ACTION["runs"]["steps"] if each.get("id") == "evaluate")

    with (
        subprocess.Popen(["bash", "-e", "-c", step["run"]], env=environment) as shell,
        ExitStack() as stack,
    ):
        stack.callback(shell.kill)
        while not Path("held").exists():
            assert shell.poll() is None
            time.sleep(0.1)
        os.kill(shell.pid, signal.SIGINT)
        Path("go").touch()
        assert shell.wait(60) == 130
    assert "never had a holder" in cli_json("history", inputs["champion"], code=1)["error"]
