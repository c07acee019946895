"""`candidates: auto` counts the versions that were refused since the last promotion."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.kit.backends import cheapest
from tests.kit.project import cli_json, paint, weights, write_policy
from tests.kit.registries import moves
from tests.kit.team import CHECKS

pytestmark = [pytest.mark.slow, cheapest]


@pytest.fixture(autouse=True)
def counting(team):
    write_policy(*CHECKS, candidates="auto")


@pytest.fixture
def gate(team):
    arguments = ("--baseline", team.alias, "--policy", team.policy)
    return lambda run: cli_json("gate", getattr(run, "path", run), *arguments, code=None)


@pytest.fixture
def poor(project):
    """Return a function that saves one of many models which always answer `blue`."""
    return lambda n: project.save(weights(0) | {"head.bias": torch.tensor([0, 0, n])}, f"p{n}.pt")


def test_each_refused_version_counts_once_until_a_promotion(team, project, gate, poor, monkeypatch):
    monkeypatch.setattr(moves, "timestamp", lambda: "2026-01-01T00:00:00+00:00")
    team.promote(team.evaluate(1))
    first, second, good = (*(project.run(checkpoint=poor(n)) for n in (1, 2)), team.evaluate(2))

    tries = [team.promote(run, code=None)["candidates"] for run in (first, first, second)]
    assert tries == [1, 1, 2]
    assert gate(project.run(checkpoint=poor(1)))["candidates"] == 2
    verdict = gate(good)
    assert verdict["candidates"] == 3 and "with 2 refused" in " ".join(verdict["notes"])

    paint(Path("val/red/new.png"), "red")
    again = ("--baseline", team.alias, "--policy", team.policy, "--reevaluate", project.pipeline)
    assert cli_json("gate", team.evaluate(2).path, *again, code=None)["candidates"] == 1

    team.promote(good, "--force", "--reason", "it is as good")
    assert gate(second)["candidates"] == 1
    team.promote(first, code=None)
    cli_json("rollback", team.alias)
    assert gate(second)["candidates"] == 2  # Only the try since that promotion.


def test_a_stated_number_of_candidates_is_not_put_down_to_refusals(team, project, gate, poor):
    write_policy(*CHECKS, candidates=2)
    team.promote(team.evaluate(1))
    assert not team.promote(project.run(checkpoint=poor(1)), code=None)["promoted"]

    assert "The bounds allow for the choice among 2 candidates." in gate(team.evaluate(2))["notes"]


def test_a_try_that_the_sweep_or_the_job_has_counted_is_not_added(
    team, project, gate, poor, monkeypatch
):
    team.promote(team.evaluate(1))
    swept = cli_json("sweep", project.pipeline, poor(1), poor(2), "--out", "sweep")["runs"]
    github = {"GITHUB_ACTIONS": "true", "GITHUB_REPOSITORY": "a/b", "GITHUB_RUN_ID": "7"}
    for name, value in github.items():
        monkeypatch.setenv(name, value)
    team.promote(swept[0]["path"], code=None)

    assert gate(swept[1]["path"])["candidates"] == 2
    shutil.copytree(swept[1]["path"], "elsewhere")  # Nothing tells what else that sweep had.
    assert gate("elsewhere")["candidates"] == 3
    rival = project.run(checkpoint=poor(3))
    assert gate(rival)["candidates"] == 2
    # As the action does for a job with two checkpoints.
    (rival.path / "sweep.json").write_text(json.dumps({"format": 2, "size": 2}))
    assert gate(rival)["candidates"] == 2
