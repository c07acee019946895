"""Two models that can answer differently never share a digest or a version."""

import json
from pathlib import Path

import pytest
import torch
from torch import nn

from tests.kit.backends import only
from tests.kit.loading import weights_digest
from tests.kit.project import cli_json, write_policy

pytestmark = pytest.mark.filterwarnings("ignore")
WHOLE = ("load.allow_pickle=true", "load.architecture=null")
RIGHT, WRONG = torch.eye(3), torch.eye(3).roll(1, 0)


def network(head, activation=nn.ReLU):
    layers = (nn.Conv2d(3, 3, 1), nn.AdaptiveAvgPool2d(1), nn.Flatten(), activation())
    model = nn.Sequential(*layers, nn.Linear(3, 3))
    with torch.no_grad():
        for layer, weight in ((model[0], torch.eye(3)[..., None, None]), (model[4], head)):
            layer.weight.copy_(weight)
            layer.bias.zero_()
    return model.eval()


def quantized(head):
    return torch.ao.quantization.quantize_dynamic(network(head), {nn.Linear})


SAVERS = {
    "scripted": lambda head, path: torch.jit.script(quantized(head)).save(path),
    "traced": lambda head, path: torch.jit.trace(quantized(head), torch.ones(2, 3, 4, 4)).save(
        path
    ),
    "frozen": lambda head, path: torch.jit.freeze(torch.jit.script(network(head))).save(path),
}


def model_of(run):
    return run.to_dict()["model"]


@pytest.mark.slow
@pytest.mark.parametrize("form", SAVERS)
def test_weights_outside_the_state_dict_are_in_the_digest(project, form):
    runs = []
    for name, head in (("right", RIGHT), ("again", RIGHT), ("wrong", WRONG)):
        SAVERS[form](head, f"{name}.pt")
        runs.append(project.run(*WHOLE, checkpoint=f"{name}.pt"))
    right, again, wrong = (model_of(run)["digest"] for run in runs)
    assert [run.metrics["accuracy"] for run in runs] == [0.9, 0.9, 0.1]
    assert right == again != wrong


def test_a_programs_code_is_in_its_recipe_and_its_weights_keep_their_digest(project):
    for activation in (nn.ReLU, nn.Tanh):
        torch.jit.script(network(RIGHT, activation)).save(f"{activation.__name__}.pt")
    torch.save(network(RIGHT), "module.pt")
    relu, tanh, module = (
        model_of(project.run(*WHOLE, checkpoint=f"{name}.pt"))
        for name in ("ReLU", "Tanh", "module")
    )
    assert relu["digest"] == tanh["digest"] == module["digest"]
    assert relu["recipe_digest"] != tanh["recipe_digest"]


@pytest.mark.slow
@only("mlflow-sqlite")
@pytest.mark.parametrize("one_identity", [False, True], ids=["today", "as 0.1.0 stored them"])
def test_the_alias_goes_to_the_model_that_passed(project, backend, one_identity):
    for name, head in (("wrong", WRONG), ("right", RIGHT)):
        SAVERS["scripted"](head, f"{name}.pt")
        project.run(*WHOLE, checkpoint=f"{name}.pt", out=name)
        if one_identity:
            manifest = json.loads(Path(name, "run.json").read_text())
            digest = weights_digest(torch.jit.load(f"{name}.pt"), packed=False)
            manifest["model"] |= {"digest": digest, "recipe_digest": "v1:alike"}
            Path(name, "run.json").write_text(json.dumps(manifest))
    alias, policy = backend.alias("champion"), write_policy({"metric": "accuracy", "min": 0.8})

    registered = cli_json("register", "wrong", "--model", alias.partition("@")[0])
    promoted = cli_json("promote", "right", "--to", alias, "--policy", policy)

    assert (registered["version"], promoted["version"], promoted["promoted"]) == ("1", "2", True)
    if not one_identity:
        assert project.run(*WHOLE, checkpoint=alias).metrics["accuracy"] == 0.9
