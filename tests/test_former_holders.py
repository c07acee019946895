"""`against: best` counts every former holder, or there is no pass."""

import shutil
from pathlib import Path

import pytest
import torch

from tests.kit.backends import can_delete, cheapest
from tests.kit.project import NET, cli, cli_json, imported, paint, weights, write_policy

pytestmark = pytest.mark.slow
FLOOR = {"metric": "accuracy", "min": 0.2}
STEP = {"metric": "accuracy", "max_regression": 0.09, "method": "point"}
BEST = STEP | {"against": "best"}
OWN_METRIC = """
from trackeval import Metric

def right(records):
    return records["prediction"] == records["label"]

hits = Metric("hits", ["prediction", "label"], per_sample=right, higher_is_better=True)
"""


@pytest.fixture
def missing(project, team):
    """Return a function that evaluates a model which takes so many of three dim reds for blue.

    One that takes none of them gets 12 of the 13 images.
    """
    for number, red in enumerate((20, 40, 60)):
        paint(Path(f"val/red/dim{number}.png"), (red, 0, 0))
    write_policy(FLOOR, STEP, BEST)

    def evaluate(count, *overrides, scale=1):
        bias = torch.tensor([0, 0, scale * (10 + 20 * count) / 255])
        file = project.save(weights(scale) | {"head.bias": bias}, f"{count}-{scale}.pt")
        return project.run(*overrides, checkpoint=file)

    return evaluate


def doubts(outcome):
    return [doubt["name"] for doubt in outcome["doubts"]]


@cheapest
def test_a_refused_version_does_not_pass_because_an_image_was_added(team, backend, missing):
    team.promote(missing(0))
    team.promote(missing(1))
    assert team.promote(missing(2), code=3)["checks"][2]["baseline"] == 12 / 13
    paint(Path("val/green/new.png"), "green")
    cli("register", missing(1).path, "--model", backend.model)
    run, again = missing(2), ("--reevaluate", team.project.pipeline)
    gate = ("gate", run.path, "--baseline", team.alias, "--policy", team.policy)

    for outcome in (cli_json(*gate, code=4), team.promote(run, code=4)):
        assert doubts(outcome) == ["former-holders"]
        assert "holder(s) v0 of" in outcome["doubts"][0]["text"]
    assert cli_json(*gate, *again, code=3)["checks"][2]["baseline"] == 13 / 14
    assert backend.page(0)[1]["samples"] == "13"

    best = team.promote(run, *again, code=3)["checks"][2]
    assert (best["baseline"], best["best"]) == (13 / 14, backend.version(0))
    assert cli_json(*gate, code=3)["checks"][2] == best  # The promotion kept the result.
    assert team.promote(missing(0, scale=2))["doubts"] == [] and team.holder == 3


@cheapest
def test_a_former_holder_that_cannot_be_scored_stays_a_doubt(team, backend, missing):
    team.promote(missing(0, "load.upload_code=false"), "--force", "--reason", "served elsewhere")
    Path("net.py").write_text(NET + "\nREVISED = True\n")
    team.promote(missing(1))
    paint(Path("val/green/new.png"), "green")
    run = missing(1, scale=2)

    outcome = team.promote(run, "--reevaluate", team.project.pipeline, code=4)
    assert doubts(outcome) == ["former-holders"] and "code" in outcome["doubts"][0]["text"]

    gate = ("gate", run.path, "--baseline", team.alias, "--policy", team.policy)
    write_policy(FLOOR, STEP, BEST | {"level": "warn"})
    assert any("former holder(s) v0" in note for note in cli_json(*gate)["notes"])
    write_policy(FLOOR, STEP, BEST, allow={"doubts": ["former-holders"]})
    assert team.promote(run)["promoted"]


@can_delete
def test_a_deleted_holder_is_doubted_once_and_only_if_it_was_the_best(team, backend, missing):
    for count, scale in ((1, 1), (0, 1), (1, 2)):
        team.promote(missing(count, scale=scale))
    run = missing(2)
    backend.client.delete_model_version(backend.name, "1")
    assert team.promote(run, code=3)["doubts"] == []

    backend.client.delete_model_version(backend.name, "2")
    outcome = team.promote(run, code=4)
    assert doubts(outcome) == ["former-holders"] and "(s) 2 of" in outcome["doubts"][0]["text"]

    team.promote(missing(1, scale=3), "--force", "--reason", "version 2 was withdrawn")
    assert team.promote(run)["doubts"] == []


@cheapest
def test_each_set_of_a_suite_has_its_former_holders(team, backend, project, missing):
    shutil.copytree("val", "other")
    pipeline = project.pipeline.read_text().replace("  source: val\n", "")
    project.pipeline.write_text(pipeline + "sets: {one: {source: val}, two: {source: other}}\n")
    paint(Path("other/green/new.png"), "green")
    team.promote(missing(0))
    team.promote(missing(1))
    paint(Path("other/green/newer.png"), "green")

    outcome = team.promote(missing(2), "--reevaluate", project.pipeline, code=3)

    best = {each["set"]: each["baseline"] for each in outcome["checks"] if each.get("against")}
    assert (best, outcome["doubts"]) == ({"one": 12 / 13, "two": 14 / 15}, [])


@cheapest
def test_small_losses_do_not_add_up(team, backend, project):
    def promote(index, wrong, code=0):
        cli("register", team.evaluate(index + 1).path, "--model", backend.model)
        rows = [(n, n % 2, (n + (n < wrong)) % 2) for n in range(2000)]
        cli("register", imported(f"r{index}", rows).path, "--model", backend.version(index))
        return team.promote(f"r{index}", code=code)

    step = {"metric": "accuracy", "max_regression": 0.02}
    write_policy(FLOOR, step, step | {"max_regression": 0.03, "against": "best"})
    for index, wrong in enumerate((110, 100, 120, 140)):
        assert promote(index, wrong)["promoted"]

    _, present, best = promote(4, 160, code=4)["checks"]
    assert (present["verdict"], present["baseline"]) == ("pass", 0.93)
    assert (best["baseline"], best["best"]) == (0.95, backend.version(1))
    arguments = ("gate", "r4", "--policy", team.policy, "--baseline")
    assert cli_json(*arguments, team.alias, code=4)["checks"][2] == best
    assert "not an alias" in cli_json(*arguments, "r3")["notes"][0]


@cheapest
def test_a_former_holder_returns_on_new_data_without_a_doubt_of_itself(team, backend, missing):
    team.promote(missing(0))
    team.promote(missing(1))
    paint(Path("val/green/new.png"), "green")
    cli("register", missing(1).path, "--model", backend.model)
    assert team.promote(missing(0))["doubts"] == [] and team.holder == 0


@cheapest
def test_a_former_holder_that_lacks_a_checks_metric_is_scored_again(team, project, missing):
    team.promote(missing(0))
    Path("own.py").write_text(OWN_METRIC)
    project.pipeline.write_text(
        project.pipeline.read_text() + "summarize: {metrics: [accuracy, own.py:hits]}\n"
    )
    team.promote(missing(1))
    write_policy(FLOOR, BEST | {"metric": "hits"})
    run = missing(2)

    assert "has no values of hits" in team.promote(run, code=4)["doubts"][0]["text"]
    outcome = team.promote(run, "--reevaluate", project.pipeline, code=3)
    assert outcome["checks"][1]["baseline"] == 12 / 13


@cheapest
def test_a_champion_with_a_doubt_stops_counting_once_it_is_replaced(team):
    for number in range(60):
        colour = ("red", "green", "blue")[number % 3]
        paint(Path(f"val/{colour}/more{number}.png"), colour)
    write_policy(FLOOR | {"min": 0}, STEP, BEST)
    shuffled = team.evaluate(1, "data.classes=[green,blue,red]")
    team.promote(shuffled, "--force", "--reason", "in a hurry")
    corrected = team.evaluate(1)
    (doubt,) = team.promote(corrected, code=4)["doubts"]
    assert doubt["name"] == "class-order" and "--force" in doubt["text"]

    team.promote(corrected, "--force", "--reason", "the classes were in the wrong order")
    assert "has the doubt class-order" in " ".join(team.promote(team.evaluate(2))["notes"])
