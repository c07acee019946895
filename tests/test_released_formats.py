"""What an earlier release wrote still opens, and still says what that release said.

A failure here means that the code is wrong. The fixtures are never changed or made again.
"""

import json
import math
import shutil
from pathlib import Path

import pandas as pd
import pytest

import trackeval
from tests.kit.backends import only
from tests.kit.project import cli, cli_json, journal_steps, write_policy
from tests.kit.release import FREE, assert_keeps

RELEASED = Path(__file__).parent / "fixtures/format-1"
MADE_BY = json.loads((RELEASED / "made-by.json").read_text())
KINDS = [name for name in MADE_BY if name not in ("images-better", "images-worse")]
ANSWERS = [json.loads(line) for line in (RELEASED / "answers.jsonl").read_text().splitlines()]
SHOWN = {each["arguments"][1]: each["json"] for each in ANSWERS if each["arguments"][0] == "show"}
FROM_THE_BOUNDS = ("interval", "samples_needed", "margin_that_would_pass")


@pytest.fixture(autouse=True)
def _released(tmp_path):
    for name in ("project", "runs"):
        shutil.copytree(RELEASED / name, tmp_path / name)


@pytest.fixture(autouse=True)
def _without_the_correction_for_duplicates(request, monkeypatch):
    """The fixtures repeat their images, which the release wrongly counted as independent."""
    if "duplicates" not in request.node.name:
        monkeypatch.setattr("trackeval.summary.groups._CONTENT", ())


def test_a_pass_that_rested_on_duplicates_is_corrected():
    arguments = ("runs/images-better", "--baseline", "runs/images")
    verdict = cli_json("gate", *arguments, "--policy", "project/policy.yaml", code=4)
    assert (verdict["checks"][1]["samples"], verdict["checks"][1]["groups"]) == (10, 3)


def assert_same_answers(start):
    asked = [each for each in ANSWERS if each["arguments"][1].startswith(start)]
    assert asked
    for each in asked:
        now = cli_json(*each["arguments"], code=each["exit_code"])
        for check, then in zip(now.get("checks", ()), each["json"].get("checks", ()), strict=False):
            if then.get("slice") and then.get("interval"):  # The bounds that decided are wider.
                assert check["interval"][0] <= then["interval"][0] + 0.05
                assert check["interval"][1] >= then["interval"][1] - 0.05
                pairs = zip(
                    [check, *check.get("values", ())], [then, *then.get("values", ())], strict=True
                )
                for own, old in pairs:
                    if old["candidate"] == 0 and old["baseline"] == 1:  # A class that vanishes.
                        old |= {"verdict": "fail"} | ({"blocking": True} if old is then else {})
                    own |= {name: old[name] for name in FROM_THE_BOUNDS if name in old}
        assert_keeps(now, each["json"], " ".join(each["arguments"]))


def test_show_compare_and_gate_answer_as_they_did():
    assert_same_answers("runs/")
    images = trackeval.open_run("runs/images")
    assert images.metrics["accuracy"] == 0.9
    assert images.metrics["loss"] == pytest.approx(math.log(math.exp(2) + 2) - 2 * 0.9)


@pytest.mark.parametrize("name", KINDS)
def test_a_stored_run_is_read_summarized_gated_and_reported(name):
    folder, then = f"runs/{name}", SHOWN[f"runs/{name}"]
    metric, value = next(iter(then["metrics"].items()))
    ids = list(pd.read_parquet(f"{folder}/records").id)

    assert trackeval.open_run(folder).records()["id"].to_pylist() == ids
    assert f"{value:.4f}" in cli("show", folder).stdout
    assert cli_json("summarize", folder)["metrics"] == pytest.approx(then["metrics"])
    policy = write_policy({"metric": metric, "min": 0, "max": 0.999}, allow={"partial": True})
    verdict = cli_json("gate", folder, "--policy", policy, code=3 * (value > 0.999))
    assert verdict["checks"][0]["candidate"] == pytest.approx(value)
    for report in ("report.md", "report.html"):
        cli("report", folder, "--policy", policy, "--out", report)
        assert f"{value:.4f}" in Path(report).read_text()


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_the_same_inputs_give_the_same_digests_and_records(name, monkeypatch):
    old, then = trackeval.open_run(f"runs/{name}"), SHOWN[f"runs/{name}"]
    monkeypatch.chdir("project")
    now = cli_json(*MADE_BY[name])
    new = trackeval.open_run(now["path"])

    varying = {"id", "created", "seconds", "throughput", "source", "root", "code"}
    if name == "own":  # The digest now covers the inputs and the task's code.
        varying |= {"digest", "hash"}
    unpromised = {"guesses", "warnings", "trackers", "layout"}
    assert_keeps(now, then, free=FREE | varying | unpromised)
    rows = [sorted(run.records().to_pylist(), key=lambda row: row["id"]) for run in (new, old)]
    assert_keeps(*rows, free={"step"})
    comparison = trackeval.compare(old, new)
    assert (comparison.samples, comparison.broken) == (then["samples"], 0)


def test_an_interrupted_run_keeps_its_records():
    run = trackeval.open_run("runs/interrupted")
    assert (run.status, run.samples, len(run.records())) == ("interrupted", 4, 4)


def test_a_versions_folder_is_evaluated_with_its_own_recipe():
    shutil.copytree(RELEASED / "versions/1", "version")
    overrides = ["track=none", "load.architecture=project/net.py:Net"]
    model = trackeval.run(None, overrides, checkpoint="version", data="project/val").to_dict()
    for digest in ("digest", "recipe_digest"):
        assert model["model"][digest] == SHOWN["runs/images"]["model"][digest]
    assert model["metrics"]["accuracy"] == 0.9


def replay_mlflow(backend):
    client = backend.client
    experiment = client.create_experiment("replayed", str(Path("artifacts").absolute()))
    client.create_registered_model("colours")
    for number, stored in enumerate(json.loads((RELEASED / "mlflow.json").read_text()), 1):
        run = client.create_run(experiment).info.run_id
        client.log_artifacts(run, str(RELEASED / f"versions/{number}"), "files")
        evidence = shutil.copyfile(RELEASED / f"evidence/{number}.zip", "run.zip")
        client.log_artifact(run, evidence, "evidence")
        tags = {name: text.replace(stored["run_id"], run) for name, text in stored["tags"].items()}
        client.create_model_version(
            "colours", f"runs:/{run}/files", run, tags, description=stored["description"]
        )
        for alias in stored["aliases"]:
            client.set_registered_model_alias("colours", alias, str(number))
    return "models:/colours"


def replay_wandb():
    import wandb

    with wandb.init(project="trackeval") as run:
        for number, stored in enumerate(json.loads((RELEASED / "wandb.json").read_text()), 1):
            entries = stored["metadata"]["trackeval"]["entries"].values()
            (result,) = (entry for entry in entries if "evidence" in entry)
            evidence = wandb.Artifact(f"trackeval-{result['run']}", "evaluation")
            evidence.add_file(str(RELEASED / f"evidence/{number}.zip"), "run.zip")
            run.log_artifact(evidence)
            model = wandb.Artifact("files", "model", stored["description"], stored["metadata"])
            model.add_dir(str(RELEASED / f"versions/{number}"))
            logged = run.log_artifact(model).wait()
            run.link_artifact(logged, "wandb-registry-model/colours", stored["aliases"])
    return "wandb://wandb-registry-model/colours"


def assert_promotes_the_second_model(folder, model):
    """Its version is a bare checkpoint, so it gets a new one, which can be loaded."""
    alias = f"{model}@champion"
    promote = ("promote", folder, "--to", alias, "--policy", "project/policy.yaml")
    (objection,) = cli_json(*promote, code=3)["objections"]
    assert "was rolled back" in objection
    outcome = cli_json(*promote, "--force", "--reason", "the drill is over")

    history = cli_json("history", alias)["history"]
    assert [event["action"] for event in history] == ["promote", "promote", "rollback", "promote"]
    assert outcome["promoted"] and outcome["version"] in ("4", "v3")
    assert outcome["baseline"]["id"] == SHOWN["runs/images"]["id"]
    served = trackeval.load(alias, allow_code=True).predict(["project/val/red/0.png"])
    assert served[0]["label"] == "red"


@only("mlflow-sqlite")
def test_mlflow_keeps_its_history_and_a_stored_run_is_delivered_and_registered(backend):
    assert_same_answers(model := replay_mlflow(backend))
    folder = "runs/images-better"

    remote = cli_json("sync", folder, *backend.track)["trackers"]["mlflow"]["run_id"]

    (step,) = journal_steps(folder)
    assert backend.history(remote, "eval/loss") == [(0, step["time"], step["metrics"]["loss"])]
    assert backend.finals(remote)["accuracy"] == 0.9
    assert cli_json("register", folder, "--model", model)["version"] == "2"
    run = trackeval.run("project/colours.yaml", checkpoint="project/better.pt")
    assert_promotes_the_second_model(run.path, model)
    backend.model = model
    assert Path(backend.download(3), "MLmodel").is_file()


@pytest.mark.slow
@only("wandb")
def test_wandb_keeps_its_history_and_knows_the_same_weights_evaluated_today(backend):
    assert_same_answers(model := replay_wandb())
    run = trackeval.run("project/colours.yaml", checkpoint="project/better.pt")
    assert_promotes_the_second_model(run.path, model)
