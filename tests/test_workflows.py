"""The templates and `init --github`. `make lint` runs actionlint and zizmor on the same files."""

import json
import re
from importlib import metadata
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from tests.kit.github import ACTION, ROOT, commit, git
from tests.kit.project import cli, cli_json

PLACEHOLDER = "OWNER/trackeval@" + "0" * 40
TEMPLATES = sorted((ROOT / ".github/templates").glob("*.yml"))
SETTINGS = ["load.architecture=net.py:Net", "data.preprocess.resize=none"]


def load(path):
    return YAML(typ="safe").load(Path(path))


def our_steps(workflow):
    return {name: job["steps"][-1] for name, job in workflow["jobs"].items()}


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_a_template_promotes_from_main_alone_and_queues(path):
    workflow = load(path)
    assert workflow["permissions"] == {} and "pull_request_target" not in workflow["on"]
    for job in workflow["jobs"].values():
        checkout, step = job["steps"]
        given = step["with"]
        assert step["uses"] == PLACEHOLDER and job["timeout-minutes"]
        assert {"pipeline", "policy", "champion"} <= given.keys() <= ACTION["inputs"].keys()
        assert "changed" not in given or checkout["with"]["fetch-depth"] == 0
        if "promote" in given:
            assert "github.ref == 'refs/heads/main'" in f"{job.get('if')} {given['promote']}"
            assert job["concurrency"] == {"group": "trackeval-promote", "queue": "max"}
            assert job["permissions"] == {"contents": "read"}


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_only_the_job_after_the_verdict_has_the_environment_and_its_secrets(path):
    workflow = load(path)
    gate, promote = workflow["jobs"].values()
    first, second = our_steps(workflow).values()
    assert "environment" not in gate
    assert (promote["environment"], promote["needs"]) == ("production", "gate")
    assert gate["outputs"] == {"pending": f"${{{{ steps.{first['id']}.outputs.pending }}}}"}
    assert "needs.gate.outputs.pending != ''" in promote["if"]
    assert first["with"].pop("read-only") is True
    approved = {"promote": True, "approved": "${{ needs.gate.outputs.pending }}"}
    assert second["with"] == first["with"] | approved
    reading, writing = (set(re.findall(r"secrets\.\w+", str(job))) for job in (gate, promote))
    assert reading and writing and not reading & writing and "env" not in workflow


def test_no_shell_line_holds_an_expression_and_no_template_runs_here():
    (ours,) = map(load, (ROOT / ".github/workflows").iterdir())
    steps = ACTION["runs"]["steps"] + ours["jobs"]["check"]["steps"]
    assert all("${{" not in s["run"] and s["shell"] == "bash" for s in steps if "run" in s)
    assert set(ours["on"]) == {"push", "pull_request"}


def test_the_payload_for_wandb_starts_its_workflow():
    path = ROOT / ".github/templates/wandb-automation.yml"
    (payload,) = re.findall(r'\{"event_type.*', path.read_text())
    assert load(path)["on"]["repository_dispatch"]["types"] == [json.loads(payload)["event_type"]]
    assert payload in (ROOT / "docs/actions.md").read_text()


def test_init_fills_in_the_template_that_users_copy():
    packaged, shown = (
        ROOT / "trackeval/commands/init/workflow.yml",
        ".github/templates/on-change.yml",
    )
    assert packaged.read_text() == (ROOT / shown).read_text(), "run `make generated`"


def test_init_writes_a_workflow_for_the_users_own_pipeline(project, monkeypatch):
    commit()
    git("branch", "-m", "master")
    Path("nets [a]").mkdir()
    Path("model.pt").rename("nets [a]/model.pt")
    settings = [*SETTINGS, "name=my pets", "track.wandb.project=${env:TEAM_PROJECT}"]
    monkeypatch.setenv("TEAM_PROJECT", "pets")
    github = ["--github", "--action", "team/copy@abc123", "--out", "conf/pets.yaml"]
    shown = cli_json("init", "nets [a]/model.pt", "val", *settings, *github)

    assert shown["workflow"] == str(Path(".github/workflows/trackeval-pets.yml").resolve())
    workflow, text = load(shown["workflow"]), Path(shown["workflow"]).read_text()
    assert workflow["on"]["push"]["branches"] == ["master"] and "heads/master'" in text
    assert "OWNER" not in text and "requirements" not in text
    for step in our_steps(workflow).values():
        assert step["uses"] == "team/copy@abc123"
        assert step["env"]["TEAM_PROJECT"] == "${{ vars.TEAM_PROJECT }}"
        assert list(step["with"].values())[:4] == [
            *("conf/pets.yaml", "conf/policy.yaml"),
            *("wandb://wandb-registry-model/my-pets:champion", "nets [[]a]/*.pt"),
        ]


def test_init_has_the_workflow_install_what_the_code_imports():
    Path("conf").mkdir()
    Path("conf/net.py").write_text("import json, timm, torch, trackeval\nfrom blocks import Net\n")
    Path("conf/blocks.py").write_text("import lightning\nimport not_installed_here\n")
    Path("conf/rules.py").write_text("from seqeval import metrics\n")
    Path("conf/train.py").write_text("import accelerate\n")
    Path("conf/policy.yaml").write_text("checks: [{metric: 'rules.py:f1', min: 0.5}]")
    Path("conf/pipeline.yaml").write_text(
        "load: {checkpoint: 's3://nets/a.ckpt', architecture: 'net.py:Net'}\ndata: {source: val}"
    )
    commit()
    assert "not_installed_here" in cli("init", "--github", "--out", "conf/pipeline.yaml").stderr

    steps = our_steps(load(".github/workflows/trackeval.yml")).values()
    (file,) = {step["with"]["requirements"] for step in steps}
    wanted = [f"{name}=={metadata.version(name)}" for name in ("lightning", "s3fs", "seqeval")]
    assert Path(file).read_text().splitlines()[1:] == wanted


def test_init_adds_a_workflow_to_a_pipeline_that_exists(project):
    Path(".gitignore").write_text("*.pt\nval\n")
    commit()
    arguments = ["init", "--github", "--out", "colours.yaml"]
    warnings = cli(*arguments, "--champion", "models:/a@live").stderr
    assert all(w in warnings for w in ("policy.yaml", "Replace OWNER", "checkpoints/*", "fetches"))
    given = our_steps(load(".github/workflows/trackeval-colours.yml"))["gate"]["with"]
    assert (given["champion"], given["changed"]) == ("models:/a@live", "checkpoints/*")
    assert "already exists" in cli(*arguments, code=1).stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "Name a checkpoint"),
        (["model.pt", "--github"], "Name a checkpoint"),
        (["--github"], "pipeline.yaml: no such file"),
        (["model.pt", "val", "--champion", "models:/a@b"], "Add --github"),
        (["model.pt", "val", "--github", "--action", "a b"], "OWNER/REPO@COMMIT"),
        (["model.pt", "val", "--github", "--champion", "models:/a"], "names no alias"),
    ],
)
def test_init_refuses_before_it_writes(arguments, words):
    assert words in cli("init", *arguments, code=2).stderr
    assert not list(Path().iterdir())


def test_init_serves_a_team_whose_checkpoints_are_in_the_registry():
    Path("pipeline.yaml").write_text("load: {checkpoint: 'models:/pets/3'}\ndata: {source: val}")
    commit()
    workflow = load(cli_json("init", "--github")["workflow"])
    gate, promote = (step["with"] for step in our_steps(workflow).values())
    assert workflow["on"]["schedule"] and "changed" not in gate
    assert promote["champion"] == "models:/pets@champion"
    assert "github.event.schedule && 'models:/pets'" in promote["checkpoint"]
