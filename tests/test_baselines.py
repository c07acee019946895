"""A baseline is sound, or there is no pass."""

import json
from pathlib import Path

import pytest
import torch

from tests.kit.backends import can_delete, cheapest, only
from tests.kit.project import cli, cli_json, paint, weights, write_policy
from tests.kit.registries import is_slip
from tests.kit.team import CHECKS


@pytest.mark.parametrize(
    ("one", "other", "slip"),
    [
        *(("fashion", typed, True) for typed in ("fashoin", "fashon", "fasshion", "Fashion")),
        ("champion", "champi0n", True),
        ("pets-eu", "pets_eu", True),
        ("fashion", "fashion", False),
        ("v1", "v2", False),
        ("resnet18", "resnet81", False),
        ("fashion", "fashion2", False),
        ("model-a", "model-b", False),
        ("ner-en", "ner-es", False),
        ("champion", "challenger", False),
    ],
)
def test_a_slip_of_the_fingers(one, other, slip):
    assert is_slip(one, other) == is_slip(other, one) == slip


@pytest.mark.slow
@only("mlflow-sqlite", "wandb")
def test_a_misspelt_model_or_alias_is_refused_before_anything_is_registered(team, backend):
    team.promote(team.evaluate(1))
    bad = team.evaluate(0)
    for alias in (backend.alias("champoin"), team.alias.replace(backend.name, f"{backend.name}x")):
        team.alias = alias
        assert "Did you mean" in team.promote(bad, code=1)["error"]
        assert backend.count_versions() == 1
    assert team.promote(bad, "--allow-no-baseline")["promoted"]
    team.alias = backend.alias("challenger")
    assert team.promote(bad)["promoted"]


@pytest.mark.slow
@can_delete
def test_a_champion_that_has_vanished_is_no_first_promotion(team, backend):
    write_policy(*CHECKS, allow={"no_baseline": False})
    good, bad = team.evaluate(1), team.evaluate(0)
    assert "allow.no_baseline is off" in team.promote(good, code=1)["error"]
    team.promote(good, "--allow-no-baseline")
    write_policy(*CHECKS)

    backend.client.delete_registered_model_alias(backend.name, "champion")
    assert "version 1, which lost the alias" in team.promote(bad, code=1)["error"]
    backend.client.delete_model_version(backend.name, "1")
    assert "version 1, which was deleted" in team.promote(bad, code=1)["error"]
    assert team.promote(bad, "--allow-no-baseline")["promoted"]


def theirs(project, backend):
    """A champion that was trained on inputs less 0.5, and so needs that done to them."""
    Path("theirs").mkdir()
    shifted = {
        "head.weight": torch.eye(3) * torch.tensor([1.0, 1, 9]),
        "head.bias": torch.tensor([0, 0, 4.0]),
    }
    project.save(shifted, "theirs/model.pt")
    backend.register_by_hand("theirs")
    backend.set_alias("champion", 0)


@pytest.mark.slow
@cheapest
def test_a_baseline_without_a_recipe_is_not_scored_on_a_guess(team, backend, project):
    theirs(project, backend)
    project.save(weights() | {"head.bias": torch.tensor([0, -9.0, 0])})
    run = project.run()
    write_policy(CHECKS[0], {"metric": "accuracy", "max_regression": 0, "method": "point"})
    again = ("--reevaluate", project.pipeline)

    for unstated in ((), ("load.architecture=net.py:Net",)):
        assert "--same-recipe" in team.promote(run, *again, *unstated, code=1)["error"]
    assert "samples" not in backend.page(0)[1]
    arguments = ("gate", run.path, "--baseline", team.alias, "--policy", team.policy, *again)
    assert cli_json(*arguments, "--same-recipe")["checks"][1]["baseline"] == 0.3

    # As release 0.1.0 would have stored it.
    cli("run", project.pipeline, "--checkpoint", team.alias, f"register.model={backend.version(0)}")
    stated = team.promote(run, *again, "data.preprocess.mean=0.5", code=3)
    assert (stated["checks"][1]["baseline"], team.holder) == (0.9, 0)
    assert team.promote(run, code=3)["checks"][1]["baseline"] == 0.9


@pytest.mark.slow
@cheapest
def test_what_a_baselines_files_say_is_used_and_not_the_candidates_recipe(team, backend, project):
    import timm
    from timm.models._hub import save_for_hf

    model = timm.create_model("test_resnet", num_classes=3)
    model.pretrained_cfg |= {"mean": [0.25] * 3, "input_size": [3, 32, 32]}
    save_for_hf(model, "theirs", {"label_names": ["blue", "red", "green"]})
    backend.register_by_hand("theirs")
    backend.set_alias("champion", 0)
    write_policy(CHECKS[0], {"metric": "accuracy", "max_regression": 0, "method": "point"})

    found = team.promote(project.run(), "--reevaluate", project.pipeline)

    differences = {each["name"]: each["baseline"] for each in found["differences"]}
    assert differences["preprocess.mean"] == [0.25] * 3
    assert differences["classes"] == ["blue", "red", "green"]


def test_an_override_that_a_recorded_recipe_outranks_is_pointed_out(project):
    project.run(out="old")
    paint(Path("val/red/new.png"), "red")
    project.run(out="new")
    arguments = ("new", "--baseline", "old", "--policy", write_policy(*CHECKS), "--json")
    done = cli("gate", *arguments, "--reevaluate", project.pipeline, "data.preprocess.mean=0.9")
    assert "own recipe on record" in done.stderr and not json.loads(done.stdout)["differences"]


@pytest.mark.slow
@cheapest
def test_a_stated_recipe_is_completed_by_the_candidates_and_never_by_a_guess(
    team, backend, project
):
    theirs(project, backend)
    project.save({"state_dict": weights(), "classes": ["red", "green", "blue"]})
    project.pipeline.write_text(
        project.pipeline.read_text().replace("  classes: [red, green, blue]\n", "")
    )
    write_policy(CHECKS[0], {"metric": "accuracy", "max_regression": 0, "method": "point"})
    arguments = ("gate", project.run().path, "--baseline", team.alias, "--policy", team.policy)
    arguments += ("--reevaluate", project.pipeline)

    assert cli_json(*arguments, "data.preprocess.mean=0.5")["checks"][1]["baseline"] == 0.9
    partly = cli_json(*arguments, "data.preprocess={resize: none, std: 0.5}", code=1)
    assert "would be a guess that preprocessing" in partly["error"]


@pytest.mark.slow
@only("mlflow-server")
def test_a_name_that_cannot_be_checked_against_the_others_needs_the_flag(team, backend):
    backend.proxy.fault = lambda request: 403 if "registered-models/search" in request else None
    assert "could not be listed" in team.promote(run := team.evaluate(1), code=1)["error"]
    assert team.promote(run, "--allow-no-baseline")["promoted"]


@pytest.mark.slow
@cheapest
def test_same_recipe_outranks_a_result_that_was_scored_on_a_guess(team, backend, project):
    Path("theirs").mkdir()
    project.save(weights(), "theirs/model.pt")
    backend.register_by_hand("theirs")
    backend.set_alias("champion", 0)
    # In the order of the folders, only the greens and the blue image among the reds are right.
    project.run("data.classes=null", f"register.model={backend.model}", checkpoint=team.alias)
    gate = ("gate", project.run().path, "--baseline", team.alias, "--policy", team.policy)
    gate += ("--reevaluate", project.pipeline)

    assert cli_json(*gate, code=None)["checks"][1]["baseline"] == 0.4
    assert cli_json(*gate, "--same-recipe")["checks"][1]["baseline"] == 0.9
