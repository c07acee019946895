"""The action cannot be bypassed by a change that is not a checkpoint's."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.kit.github import ACTION, commit
from tests.kit.project import NET, cli_json, paint, weights, write_policy
from tests.test_action import NO_COMMIT, api, blind_to, inputs, runner  # noqa: F401
from trackeval.actions.dependencies import dependencies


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
