"""A promotion in two jobs, with the templates' own inputs: the verdict, and then the alias."""

import json
from pathlib import Path

import pytest

from tests.kit import backends
from tests.kit.github import ROOT, commit
from tests.kit.project import weights, write_policy
from tests.test_action import api, blind_to, runner  # noqa: F401
from tests.test_workflows import load, our_steps

pytestmark = pytest.mark.slow


def switches(template, pending=""):
    """What makes each of the template's two jobs what it is."""
    gate, promote = our_steps(load(ROOT / ".github/templates" / template)).values()
    assert promote["with"]["approved"] == "${{ needs.gate.outputs.pending }}"
    return (
        {"read-only": str(gate["with"]["read-only"]).lower()},
        {"promote": str(promote["with"]["promote"]).lower(), "approved": pending},
    )


@pytest.fixture
def given(backend, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", backend.uri)
    files = {"pipeline": "colours.yaml", "policy": "policy.yaml"}
    return files | {"champion": backend.alias("champion")}


@backends.only("mlflow-sqlite")
def test_only_the_weights_that_passed_are_promoted(project, runner, backend, given):  # noqa: F811
    given |= {"changed": "checkpoints/*.pt", "overrides": f"register.model={backend.model}"}
    before = commit()
    project.save(blind_to(1, 2), "checkpoints/bad.pt")
    commit()
    reading, _ = switches("on-change.yml")
    refused = runner.push(before, **given, **reading)
    assert (refused.code, refused.outputs["pending"]) == (3, "")  # Nobody is asked to approve.

    project.save(weights(), "checkpoints/good.pt")
    commit()
    assert runner.pull_request(before, **given, **reading).outputs["pending"] == ""
    first = runner.push(before, **given, **reading)
    assert first.code == 3 and "PASS" in first.summary and backend.count_versions() == 0

    _, writing = switches("on-change.yml", first.outputs["pending"])
    given["overrides"] = ""
    project.save(weights(5.0), "checkpoints/good.pt")
    swapped = runner.push(before, **given, **writing)
    assert "have changed since" in swapped.said("error") and backend.count_versions() == 0
    project.save(weights(), "checkpoints/good.pt")
    second = runner.push(before, **given, **writing)
    assert (second.code, backend.holder("champion"), backend.count_versions()) == (0, 0, 1)
    assert json.loads(Path(second.outputs["run-folder"], "sweep.json").read_text())["size"] == 2


@backends.only("mlflow-sqlite")
def test_a_version_that_arrives_after_the_verdict_waits(project, runner, backend, given):  # noqa: F811
    def upload(name, state):
        Path(name).mkdir()
        project.save(state, f"{name}/model.pt")
        backend.register_by_hand(name)

    given |= {"checkpoint": backend.model, "same-recipe": "true"}
    write_policy(*load(Path("policy.yaml"))["checks"], allow={"doubts": ["load-check"]})
    upload("bad", blind_to(1, 2))
    upload("good", weights())
    reading, _ = switches("scheduled.yml")
    first = runner.job("schedule", **given, **reading)
    upload("late", weights(5.0))

    _, writing = switches("scheduled.yml", first.outputs["pending"])
    second = runner.job("schedule", **given, **writing)
    done = [(each["version"], each["verdict"]) for each in json.loads(second.outputs["results"])]
    assert (done, backend.holder("champion")) == ([("1", "fail"), ("2", "pass")], 1), second.log
    (left,) = json.loads(runner.job("schedule", **given, **reading).outputs["results"])
    assert left["checkpoint"] == backend.version(2)
