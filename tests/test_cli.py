import json
import os
import pty
from contextlib import suppress
from pathlib import Path

import pytest

from tests.kit.project import cli, cli_json, modules_imported_by, spawn
from tests.kit.servers import free_port


def test_json_is_one_document_even_if_the_model_prints(project):
    with Path("net.py").open("a") as file:
        file.write("print('hello')\n")
    shown = cli_json("run", project.pipeline)

    assert shown["metrics"]["accuracy"] == 0.9
    assert shown["layout"] == {"processes": 1, "tensor": 1, "pipeline": 1}
    assert shown["model"]["digest"].startswith("v1:") and shown["data"]["digest"].startswith("v1:")
    assert cli_json("show", shown["path"]) == shown


def test_help_and_show_import_nothing_heavy(project):
    heavy = {"torch", "mlflow", "wandb", "pyarrow", "numpy"}
    for arguments in (["--help"], ["show", project.run().path]):
        imported = modules_imported_by(*arguments)
        assert "typer" in imported and not heavy & imported


@pytest.mark.slow
def test_an_untracked_run_imports_no_tracker(project):
    imported = modules_imported_by("run", project.pipeline)
    assert "torch" in imported and not {"mlflow", "wandb"} & imported


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["evaluate.batchsize=3"], 2, "Did you mean 'batch_size'"),
        (["summarize.metrics=[acuracy]"], 2, "Did you mean 'accuracy'"),
        (["task=image-clasification"], 2, "Did you mean"),
        (["track.mlflow.uri=./mlruns"], 2, "plain folders"),
        (["--checkpoint", "absent.pt"], 1, "absent.pt"),
        (["--out", "net.py/x"], 1, "net.py"),
    ],
)
def test_errors_have_one_message_and_an_exit_code(project, arguments, code, message):
    result = cli("run", project.pipeline, *arguments, "--json", code=code)
    assert message in json.loads(result.stdout)["error"]
    assert result.stderr.count("error:") == 1


def test_wrong_usage_still_gives_one_json_document():
    process = spawn("show", "--json")
    assert json.loads(process.communicate()[0])["exit_code"] == process.returncode == 2


def test_class_names_are_not_markup(project):
    Path("val/red").rename("val/[bold]:x:")
    run = project.run("data.classes=['[bold]:x:', green, blue]", "summarize.slices=[label]")
    assert cli("show", run.path).stdout.count("[bold]:x:") == 3


@pytest.mark.slow
def test_progress_is_plain_lines_in_a_log_and_a_bar_on_a_terminal(project):
    logged = cli("run", project.pipeline).stderr
    assert "evaluate 10/10  loss 0.4395  accuracy 0.9000" in logged and "\x1b" not in logged

    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "100"}
    process = spawn("run", project.pipeline, stdout=terminal, stderr=terminal, env=environment)
    os.close(terminal)
    drawn = b""
    with suppress(OSError):
        while chunk := os.read(screen, 4096):
            drawn += chunk
    os.close(screen)
    assert process.wait() == 0
    assert all(text in drawn.decode() for text in ("━━━", "accuracy 0.9000", "/s", "left"))


@pytest.mark.slow
def test_a_dry_run_checks_everything_and_records_nothing(project, mlflow_server):
    from mlflow import MlflowClient

    tracked = [project.pipeline, "--dry-run", "--out", "out", "track.mlflow.experiment=dry"]
    shown = cli_json("run", *tracked, f"track.mlflow.uri={mlflow_server}")
    assert (shown["samples"], shown["batch"], shown["trackers"]) == (10, 10, ["mlflow"])
    assert not Path("out").exists()
    assert MlflowClient(mlflow_server).get_experiment_by_name("dry") is None

    dead = f"track.mlflow.uri=http://127.0.0.1:{free_port()}"
    assert "cannot be reached" in cli("run", *tracked, dead, code=1).stderr


def test_init_writes_a_pipeline_that_runs_and_marks_its_guesses(project):
    settings = ["load.architecture=net.py:Net", "data.preprocess.resize=none"]
    cli("init", "model.pt", "val", *settings, "--out", "conf/p.yaml")

    text = Path("conf/p.yaml").read_text()
    assert text.count("GUESS") == 2 and "checkpoint: ../model.pt" in text
    Path("conf/p.yaml").write_text(text.replace("[blue, green, red]", "[red, green, blue]"))
    assert (
        cli_json("run", "conf/p.yaml", "--out", "out", "track=none")["metrics"]["accuracy"] == 0.9
    )
    assert "still marks its classes as a guess" in cli("show", "out").stdout
    assert "this very run" in cli("compare", "out", "out").stdout
    cli("gate", "out", "--baseline", "out", "--policy", "conf/policy.yaml")
    assert "already exists" in cli("init", "model.pt", "val", "--out", "conf/p.yaml", code=1).stderr
