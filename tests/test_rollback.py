"""What was rolled back stays out."""

from pathlib import Path

import pytest

from tests.kit.backends import can_delete, cheapest
from tests.kit.project import NET, cli, cli_json

pytestmark = pytest.mark.slow


@cheapest
def test_what_was_rolled_back_returns_only_by_force(team, backend):
    team.promote(team.evaluate(1))
    team.promote(slow := team.evaluate(2))
    cli("rollback", team.alias, "--reason", "too slow")

    (objection,) = team.promote(slow, code=3)["objections"]
    assert "Version v1 was rolled back" in objection and "too slow" in objection
    gated = cli_json("gate", slow.path, "--baseline", team.alias, "--policy", team.policy)
    assert "too slow" in gated["notes"][0]
    staged = cli_json("promote", slow.path, "--to", backend.alias("next"), "--policy", team.policy)
    assert "too slow" in staged["concerns"][0]

    Path("net.py").write_text(NET + "\nREVISED = True\n")
    same_weights = team.evaluate(2)
    assert "too slow" in team.promote(same_weights, code=3)["objections"][0]
    assert team.holder == 0

    team.promote(same_weights, "--force", "--reason", "the servers are faster now")
    team.promote(team.evaluate(3))
    assert team.promote(same_weights)["promoted"]


@cheapest
def test_a_rollback_to_the_same_weights_holds_nothing_against_them(team):
    team.promote(team.evaluate(1))
    team.promote(second := team.evaluate(1, "data.preprocess.std=0.5"))
    cli("rollback", team.alias)

    assert team.promote(team.evaluate(1, "data.preprocess.std=0.25"))["promoted"]
    assert "gave no reason" in team.promote(second, code=3)["objections"][0]


@can_delete
def test_deleting_the_version_does_not_undo_its_rollback(team, backend):
    team.promote(team.evaluate(1))
    team.promote(slow := team.evaluate(2))
    cli("rollback", team.alias, "--reason", "too slow")
    backend.client.delete_model_version(backend.name, "2")
    assert "too slow" in team.promote(slow, code=3)["objections"][0]
