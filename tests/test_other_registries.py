"""Registries as other people keep them: their flavors, stages, stores and rules."""

import shutil
import uuid
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import peft
import pytest
import torch

import trackeval
from tests.kit import generation, unity_catalog
from tests.kit import transformers as tiny
from tests.kit.backends import Mlflow, only
from tests.kit.project import cli, cli_json, empty_machine, imported, whole_module
from tests.kit.team import PROMOTED, Team

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]
on_mlflow = only("mlflow-sqlite")


@contextmanager
def mlflow_set_to(tracking, registry=None):
    import mlflow

    mlflow.set_tracking_uri(tracking)
    mlflow.set_registry_uri(registry or tracking)
    try:
        yield mlflow
    finally:
        mlflow.set_tracking_uri(None)
        mlflow.set_registry_uri(None)


def log_pytorch_model(mlflow, name):
    with mlflow.start_run(experiment_id=mlflow.create_experiment(uuid.uuid4().hex)):
        mlflow.pytorch.log_model(
            whole_module(),
            name="model",
            registered_model_name=name,
            pip_requirements=["torch"],
            serialization_format="pickle",
        )


def served_label(mlflow, reference):
    frame = pd.DataFrame({"image": [Path("val/green/0.png").read_bytes()]})
    return mlflow.pyfunc.load_model(reference).predict(frame).label[0]


def evaluate_theirs(project, reference, *overrides):
    settings = ["load.allow_pickle=true", "load.architecture=null", *overrides]
    return project.run(*settings, checkpoint=reference)


@on_mlflow
def test_a_pytorch_flavor_champion_is_replaced_by_one_that_loads(team, project, backend):
    with mlflow_set_to(backend.uri) as mlflow:
        log_pytorch_model(mlflow, backend.name)
    backend.set_alias("champion", 0)
    evaluate_theirs(project, team.alias, f"register.model={backend.model}")
    assert backend.count_versions() == 1

    team.promote(team.evaluate(1, "load.upload_code=false"), code=3)
    assert team.promote(team.evaluate(3))["checks"][1]["baseline"] == 0.9

    with mlflow_set_to(backend.uri) as mlflow:
        assert (team.holder, served_label(mlflow, team.alias)) == (2, "green")
    theirs = trackeval.load(backend.version(0), allow_code=True)
    assert theirs.predict(["val/red/0.png"])[0]["label"] == "red"


@on_mlflow
def test_a_transformers_flavor_version_is_evaluated_with_its_tokenizer(backend):
    model = tiny.save("model", "BertForSequenceClassification", id2label={0: "no", 1: "yes"})
    with mlflow_set_to(backend.uri) as mlflow, mlflow.start_run():
        mlflow.transformers.log_model(
            {"model": model, "tokenizer": tiny.tokenizer()},
            name="model",
            task="text-classification",
            registered_model_name=backend.name,
            pip_requirements=["transformers"],
        )
    texts = [tiny.sentence(np.random.default_rng(seed)) for seed in range(6)]
    pd.DataFrame({"text": texts, "label": "yes"}).to_csv("val.csv", index=False)
    shutil.rmtree("model")

    settings = ["task=text-classification", "track=none", f"register.model={backend.model}"]
    run = trackeval.run(None, settings, checkpoint=backend.version(0), data="val.csv")

    logits = model(**tiny.tokenizer()(texts, padding=True, return_tensors="pt")).logits
    loss = torch.nn.functional.cross_entropy(logits, torch.ones(6, dtype=torch.long))
    assert run.metrics["loss"] == pytest.approx(loss.item(), abs=1e-4)
    assert backend.count_versions() == 1


@on_mlflow
def test_a_version_in_production_is_the_baseline_and_stages_are_references(team, backend):
    good, staged = team.evaluate(1), f"{backend.model}/Production"
    cli("register", good.path, "--model", backend.model)
    backend.client.transition_model_version_stage(backend.name, "1", "Production")
    bad = team.evaluate(0)

    assert team.promote(bad, code=3)["baseline"]["id"] == good.id
    gate = ("gate", bad.path, "--policy", team.policy, "--baseline")
    assert "stage Production" in cli(*gate, team.alias, "--allow-no-baseline", code=3).stderr
    cli(*gate, staged.lower(), code=3)

    team.alias = staged
    team.promote(team.evaluate(2))
    stages = [backend.client.get_model_version(backend.name, n).current_stage for n in "123"]
    assert stages == ["Archived", "None", "Production"]
    assert cli_json("rollback", staged)["version"] == "1"
    assert trackeval.open_run(staged).id == good.id


def test_a_registry_whose_versions_were_logged_to_another_store(
    project, mlflow_server, sqlite_uri, monkeypatch
):
    backend = Mlflow(sqlite_uri)
    with mlflow_set_to(mlflow_server, sqlite_uri) as mlflow:
        log_pytorch_model(mlflow, backend.name)
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", sqlite_uri)
    with pytest.raises(trackeval.TrackevalError, match="MLFLOW_TRACKING_URI"):
        evaluate_theirs(project, backend.version(0))

    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    team = Team(project, backend)
    team.promote(evaluate_theirs(project, backend.version(0)))
    team.promote(team.evaluate(3))

    assert team.history() == [(PROMOTED, 0), (PROMOTED, 1)]
    with mlflow_set_to(mlflow_server, sqlite_uri) as mlflow:
        assert served_label(mlflow, team.alias) == "green"


@pytest.fixture
def workspace(mlflow_server, monkeypatch):
    server = unity_catalog.Workspace(mlflow_server)
    monkeypatch.setenv("DATABRICKS_HOST", server.url)
    monkeypatch.setenv("DATABRICKS_TOKEN", unity_catalog.TOKEN)
    monkeypatch.setenv("DATABRICKS_CONFIG_FILE", "absent")
    monkeypatch.setenv("MLFLOW_ENABLE_DB_SDK", "false")
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks-uc")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server)
    yield server
    server.close()


def test_unity_catalog_takes_promotions_beyond_its_limit_of_tags(
    project, workspace, mlflow_server, monkeypatch
):
    team = Team(project, Mlflow(mlflow_server))
    team.alias, name = "models:/main.vision.colours@Champion", "main.vision.colours"
    good, bad, better = (team.evaluate(scale) for scale in (1, 0, 2))

    assert team.promote(good)["load_check"]["result"] == "reproduced"
    for _ in range(14):
        team.promote(bad, code=3)
    empty_machine(monkeypatch)
    assert team.promote(better, "--allow-code")["baseline"]["id"] == good.id

    tags = workspace.models[name]["versions"]["2"]["tags"]
    assert tags["trackeval_verdict"] == "fail" and "trackevalrecords" in tags
    assert len(cli_json("history", team.alias)["refusals"]) == 14
    cli("rollback", team.alias)
    assert team.history() == [(PROMOTED, 0), (PROMOTED, 2), ("rollback", 0)]
    monkeypatch.chdir(project.root)
    with mlflow_set_to(mlflow_server, "databricks-uc") as mlflow:
        assert served_label(mlflow, f"models:/{name}@champion") == "green"


def test_an_adapters_version_in_unity_catalog_holds_its_base(workspace):
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2)
    adapted = peft.get_peft_model(generation.save("base"), config)
    adapted.save_pretrained("adapter", save_embedding_layers=False)
    run = generation.evaluate(["w1"], "load.base=base", checkpoint="adapter")
    said = cli("register", run.path, "--model", "models:/a.b.c").stderr

    assert Path("base/model.safetensors").read_bytes() in workspace.files.values()
    assert list(workspace.models) == ["a.b.c"] and "holds its base too" in said


def test_a_workspace_alone_is_enough_and_its_rules_are_named(
    project, workspace, mlflow_server, monkeypatch
):
    files = Path("workspace-files").absolute().as_uri()  # In place of DBFS.
    Mlflow(mlflow_server).client.create_experiment("/Shared/colours", files)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "colours")
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    run = project.run()
    assert cli_json("register", run.path, "--model", "models:/a.b.c")["store"] == "databricks-uc"
    assert trackeval.open_run("models:/a.b.c/1").id == run.id

    trackeval.evaluate(whole_module(), [(torch.ones(3, 1, 1), 0)], out="live")
    saved = ("--checkpoint", project.save(whole_module().state_dict(), "saved.pt"))
    refused = cli("register", "live", "--model", "models:/a.b.c", *saved, "--json", code=1)
    assert "only models that can be served" in refused.stdout
    assert "CATALOG.SCHEMA.NAME" in cli("register", run.path, "--model", "models:/m", code=2).stderr
    assert "has no stages" in cli("show", "models:/a.b.c/Production", code=2).stderr
    monkeypatch.setenv("MLFLOW_REGISTRY_URI", "databricks")
    assert "has no aliases" in cli("show", "models:/m@champion", code=2).stderr


@on_mlflow
def test_a_name_with_both_kinds_of_quote(team, backend):
    team.alias = f'models:/{backend.name} it\'s "new"@champion'
    team.promote(team.evaluate(1))
    team.promote(team.evaluate(2))
    assert team.history() == [(PROMOTED, 0), (PROMOTED, 1)]


@on_mlflow
def test_another_tools_version_is_doubted_only_in_place_of_one_that_we_packed(
    team, project, backend
):
    with mlflow_set_to(backend.uri) as mlflow:
        log_pytorch_model(mlflow, backend.name)
    table = imported("table", [(n, n % 2, n % 2) for n in range(4)])
    cli("register", table.path, "--model", backend.version(0))
    assert "only imported predictions" in team.promote(table, code=4)["doubts"][0]["text"]

    first = team.promote(theirs := evaluate_theirs(project, backend.version(0)))
    assert (first["load_check"]["result"], first["doubts"]) == ("external", [])

    team.promote(team.evaluate(3))
    assert "may not take the requests" in team.promote(theirs, code=4)["doubts"][0]["text"]


@on_mlflow
def test_an_alias_that_took_over_from_a_stage_can_go_back_to_it(team, backend):
    cli("register", team.evaluate(1).path, "--model", backend.model)
    backend.client.transition_model_version_stage(backend.name, "1", "Production")
    team.promote(run := team.evaluate(2))

    misspelt = ("--to", backend.alias("champoin"), "--policy", team.policy)
    assert "Did you mean" in cli("promote", run.path, *misspelt, code=1).stderr
    cli("rollback", team.alias)
    assert team.holder == 0
