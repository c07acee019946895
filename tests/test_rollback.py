"""What was rolled back stays out, and nothing after a move makes a command fail."""

from pathlib import Path

import pytest

from tests.kit.backends import cheapest, only
from tests.kit.project import NET, cli, cli_json
from tests.kit.team import PROMOTED

pytestmark = pytest.mark.slow


@cheapest
def test_what_was_rolled_back_returns_only_by_force(team, backend):
    team.promote(team.evaluate(1))
    team.promote(slow := team.evaluate(2))
    cli("rollback", team.alias, "--reason", "too slow")

    (objection,) = team.promote(slow, code=3)["objections"]
    assert "Version 2 was rolled back" in objection and "too slow" in objection
    staged = cli_json("promote", slow.path, "--to", backend.alias("next"), "--policy", team.policy)
    assert "too slow" in staged["concerns"][0]

    Path("net.py").write_text(NET + "\nREVISED = True\n")
    backend.client.delete_model_version(backend.name, "2")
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


@only("mlflow-server", "wandb")
def test_a_registry_that_fails_once_the_alias_has_moved_causes_only_warnings(team, backend):
    team.promote(team.evaluate(1))
    promote = ("promote", team.evaluate(2).path, "--to", team.alias, "--policy", team.policy)

    for command, holder in ((promote, 1), (("rollback", team.alias), 0)):
        seen = []

        def refuse_after_the_move(request, seen=seen):
            # W&B's client goes on after the move, so only a read can tell whether it took place.
            if seen and (backend.tracker == "mlflow" or "mutation" in request):
                return 403
            if request.startswith("POST") and ("/alias " in request or "addAliases" in request):
                seen.append(request)
            return None

        backend.proxy.fault = refuse_after_the_move
        assert f"{team.alias} was moved" in cli(*command).stderr
        backend.proxy.heal()
        assert team.holder == holder
        cli(*command)
        assert team.holder == holder

    assert team.history() == [(PROMOTED, 0), (PROMOTED, 1), ("rollback", 0)]
    assert "ROLLBACK" in backend.page(1)[0]


@only("mlflow-server")
def test_a_move_whose_reply_is_lost_is_a_move(team, backend):
    backend.proxy.fault = lambda r: "drop" if r.startswith("POST") and "/alias " in r else None
    assert team.promote(team.evaluate(1))["promoted"] and team.holder == 0
