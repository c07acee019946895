"""The rules of promotion and of its history, which are the same on every registry."""

import getpass
import shlex

import pytest

from tests.kit.backends import cheapest
from tests.kit.project import cli, cli_json, empty_machine, paint, write_policy
from tests.kit.team import CHECKS, OUTSIDE, PROMOTED

pytestmark = [pytest.mark.slow, cheapest]


def test_the_whole_story_with_each_step_in_an_empty_folder(team, backend, monkeypatch):
    runs = [team.evaluate(scale) for scale in (1, 0, 2, 3)]

    def step(function, *arguments, **options):
        empty_machine(monkeypatch)
        return function(*arguments, **options)

    first = step(team.promote, runs[0], "--allow-code")
    assert [check["verdict"] for check in first["checks"]] == ["pass", "skipped"]
    assert (team.holder, first["store"] in first["notes"][0]) == (0, True)

    refused = step(team.promote, runs[1], code=3)
    assert (refused["promoted"], refused["checks"][1]["baseline"], team.holder) == (False, 0.9, 0)
    assert (
        step(
            cli_json,
            "gate",
            runs[1].path,
            "--baseline",
            team.alias,
            "--policy",
            team.policy,
            code=3,
        )["checks"]
        == refused["checks"]
    )

    assert step(team.promote, runs[2], "--allow-code")["promoted"] and team.holder == 2
    before = backend.page(2)
    again = step(team.promote, runs[2])
    assert (again["already_holder"], again["promoted"], backend.page(2)) == (True, False, before)
    step(team.promote, runs[3], "--allow-code")

    for expected in (2, 0):
        step(cli, "rollback", team.alias)
        assert team.holder == expected
    assert "no earlier holder" in step(cli, "rollback", team.alias, code=1).stderr

    assert step(team.history) == [
        (PROMOTED, 0),
        (PROMOTED, 2),
        (PROMOTED, 3),
        ("rollback", 2),
        ("rollback", 0),
    ]
    event = cli_json("history", team.alias)["history"][1]
    assert (event["by"], event["verdict"], event["previous"]) == (
        getpass.getuser(),
        "pass",
        first["version"],
    )
    assert event["policy"] == {"checks": list(CHECKS)}
    digests = runs[2].to_dict()
    assert (event["model_digest"], event["data_digest"]) == (
        digests["model"]["digest"],
        digests["data"]["digest"],
    )


def test_force_inconclusive_and_moves_made_outside(team, backend):
    good, bad = team.evaluate(1), team.evaluate(0)
    write_policy(CHECKS[1])
    assert "must decide" in team.promote(good, code=2)["error"]
    write_policy(CHECKS[0], {"metric": "accuracy", "max_regression": 0.01})
    team.promote(good)
    team.promote(team.evaluate(2), code=4)
    team.promote(bad, "--force", code=2)
    assert team.holder == 0

    forced = team.promote(bad, "--force", "--reason", "a drill")
    assert (forced["verdict"], forced["forced"], team.holder) == ("fail", True, 2)
    assert "promote (forced), fail, accuracy 0.3000, a drill" in cli("history", team.alias).stdout

    backend.set_alias("champion", 1)
    assert team.history() == [(PROMOTED, 0), (PROMOTED, 2), (OUTSIDE, 1)]
    cli("rollback", team.alias)
    assert team.history()[2:] == [(OUTSIDE, 1), ("rollback", 2)]
    write_policy(*CHECKS)
    assert "was rolled back" in team.promote(backend.version(1), code=3)["objections"][0]
    assert team.promote(backend.version(0))["promoted"] and team.holder == 0


def test_a_holder_scored_on_other_data_is_evaluated_again(team, backend, project):
    team.promote(team.evaluate(1))
    paint(project.root / "val/green/new.png", "green")

    error = team.promote(team.evaluate(2), code=1)["error"]
    assert team.holder == 0 and "green/new.png" in error
    outcome = cli_json(*shlex.split(error.partition(": trackeval ")[2]))

    assert (outcome["checks"][1]["baseline"], team.holder) == (10 / 11, 1)
    assert backend.page(0)[1]["samples"] == "11"


def test_the_baseline_is_the_result_that_the_holder_was_promoted_on(team, backend):
    promoted = team.evaluate(1)
    team.promote(promoted)
    cli("register", team.evaluate(1).path, "--model", backend.model)
    assert team.promote(team.evaluate(2))["baseline"]["id"] == promoted.id
