import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML

import trackeval
from tests.kit.project import PIPELINES, cli
from trackeval import TrackevalError

SCHEMAS = PIPELINES.with_name("schemas")
SETTINGS = ["load.architecture=net.py:Net", "data.preprocess.resize=none"]


def complaints(schema, text):
    """What an editor would underline."""
    Draft202012Validator.check_schema(content := json.loads(schema.read_text()))
    errors = Draft202012Validator(content).iter_errors(YAML(typ="safe").load(text))
    return [error.message for error in errors]


def complaints_by_its_own_schema(path):
    named = re.match(r"# yaml-language-server: \$schema=(.*)", text := path.read_text())
    return complaints(path.parent / named[1], text)


def test_the_schemas_are_current(project):
    cli("init", "model.pt", "val", *SETTINGS)
    for name in ("trackeval-pipeline.json", "trackeval-policy.json"):
        written = Path(".schemas", name).read_text()
        assert written == (SCHEMAS / name).read_text(), "run `make generated`"


def test_the_examples_and_what_init_writes_fit_the_schemas_that_they_name(project):
    cli("init", "model.pt", "val", *SETTINGS, "--out", "conf/p.yaml")
    for path in [*PIPELINES.glob("*.yaml"), Path("conf/p.yaml"), Path("conf/policy.yaml")]:
        assert not complaints_by_its_own_schema(path), path


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        *[(f"track: {form}", True) for form in ("none", "wandb", "[mlflow, wandb]", "false", "")],
        ("track: {mlflow: none, wandb: {project: a}, tags: {epoch: 4}}", True),
        ("track: {wandb: }", True),
        ("summarize: {metrics: 'accuracy, loss', slices: label}", True),
        ("data: {classes: [0, 1, true], preprocess: {mean: 0.5, std: [1], size: [8, 4]}}", True),
        ("evaluate: {batch_size: '${env:SIZE}', parallel: {processes: auto}}", True),
        ("register: {model: 'models:/a'}", True),
        ("track: tensorboard", False),
        ("track: {mlflow: {url: a}}", False),
        ("track: {run: a}", False),
        ("evaluate: {batchsize: 3}", False),
        ("evaluate: {batch_size: 0}", False),
        ("evaluate: {precision: fp8}", False),
        ("data: {preprocess: {std: 0}}", False),
        ("checks: [{metric: accuracy, max_regression: 1e-3, slice: {label: 3}}]", True),
        ("checks: [{metric: accuracy, max_regression: -1}]", False),
        ("checks: [{metric: accuracy, minimum: 1}]", False),
        ("checks: [{min: 1}]", False),
    ],
)
def test_an_editor_and_the_reader_agree(text, valid, monkeypatch):
    monkeypatch.setenv("SIZE", "8")
    Path("file.yaml").write_text(text)
    kind = "policy" if text.startswith("checks") else "pipeline"
    # A valid file gets as far as the folder, which is no run and is not vacant.
    with pytest.raises(TrackevalError) as caught:
        if kind == "policy":
            trackeval.gate(".", "file.yaml")
        else:
            trackeval.run("file.yaml", checkpoint="a", data="b", out=".")
    accepted = bool(re.search("not a run folder|already exists", str(caught.value)))
    assert (not complaints(SCHEMAS / f"trackeval-{kind}.json", text)) == accepted == valid
