import shutil
from pathlib import Path

import pytest

import trackeval
from tests.kit.config import read_pipeline
from tests.kit.project import cli_json, manifest_of, paint, write_linear_model, wrong_usage

MINIMAL = "load:\n  checkpoint: m.pt\ndata:\n  source: val\n"
RUNNABLE = ("load.architecture=linear.py:build", "data.preprocess.resize=none")


def write(text):
    path = Path("conf/nightly.yaml")
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return path


def write_model_and_data(folder, classes):
    """What `MINIMAL` and `RUNNABLE` name: a model, and one image of its first class."""
    paint(Path(folder, "val", classes[0], "0.png"), "red", (1, 1))
    write_linear_model("m.pt", len(classes))
    Path("m.pt").rename(Path(folder, "m.pt"))


def resolved(path, *overrides, **options):
    """The pipeline as `run.json` has it."""
    return manifest_of(trackeval.run(path, [*RUNNABLE, *overrides], **options))["pipeline"]


def test_paths_start_from_where_they_were_written(tmp_path, sqlite_uri):
    write_model_and_data("conf", ["a", "b"])
    Path("conf/val").rename("other")
    Path("conf/c.txt").write_text("a\nb\n")
    shutil.copy(sqlite_uri.removeprefix("sqlite:///"), "conf/m.db")
    text = MINIMAL + "  classes: c.txt\ntrack: {mlflow: {uri: 'sqlite:///m.db'}}"

    pipeline = resolved(write(text), data="other")

    assert pipeline["name"] == "nightly"
    assert pipeline["load"]["checkpoint"] == str(tmp_path / "conf/m.pt")
    assert pipeline["data"]["classes"] == str(tmp_path / "conf/c.txt")
    assert pipeline["track"]["mlflow"]["uri"] == f"sqlite:///{tmp_path}/conf/m.db"
    assert pipeline["load"]["architecture"] == f"{tmp_path}/linear.py:build"
    assert pipeline["data"]["source"] == str(tmp_path / "other")


def test_class_names_stay_text_and_arguments_get_types():
    write_model_and_data("conf", classes := ["no", "yes", "010", "null", "1e-3", "1.50"])
    path = write(MINIMAL + "  classes: [no, yes, 010, null, 1e-3, 1.50]\n")
    arguments = "load.args={lr: 1e-3, n: 3, on: true, word: no, id: '7'}"

    pipeline = resolved(path, arguments, "track=none")

    assert pipeline["data"]["classes"] == classes
    assert pipeline["load"]["args"] == {"lr": 0.001, "n": 3, "on": True, "word": "no", "id": "7"}


@pytest.mark.parametrize(
    ("overrides", "trackers"),
    [
        ([], {"mlflow"}),
        (["track=none"], set()),
        (["track.run_name=x"], {"mlflow"}),
        (["track.wandb.project=p"], {"wandb"}),
        (["track=[mlflow, wandb]"], {"mlflow", "wandb"}),
        (["track=[mlflow, wandb]", "track={mlflow: none, wandb: }"], {"wandb"}),
        (["track=none", "track.mlflow.experiment=e"], {"mlflow"}),
    ],
)
def test_which_trackers_are_on(overrides, trackers, sqlite_uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", sqlite_uri)
    monkeypatch.setenv("WANDB_MODE", "offline")
    write_model_and_data("conf", ["a", "b"])
    settings = [*RUNNABLE, "data.classes=[a, b]", *overrides]
    assert set(cli_json("run", write(MINIMAL), *settings, "--dry-run")["trackers"]) == trackers


def test_the_environment_is_read_and_never_stored(monkeypatch):
    """Only read, since a run would contact the host."""
    monkeypatch.setenv("HOST", "inner.example")
    monkeypatch.setenv("SIZE", "32")
    path = write(MINIMAL + "track: {mlflow: {uri: https://${env:HOST}}}")
    config = read_pipeline(path, ["evaluate.batch_size=${env:SIZE}"])

    assert config.settings.track.mlflow.uri == "https://inner.example"
    assert config.settings.evaluate.batch_size == 32
    assert config.stored()["track"]["mlflow"]["uri"] == "https://${env:HOST}"
    assert config.stored()["evaluate"]["batch_size"] == "${env:SIZE}"


def test_only_a_top_level_key_starts_an_override():
    arguments = ["epoch=4-step=9.ckpt", "track=none", "data.limit=3", "data/a=b.yaml"]
    error = cli_json("run", *arguments, code=2)["error"]
    assert error == "Expected one pipeline file, but got epoch=4-step=9.ckpt, data/a=b.yaml."
    assert "Did you mean 'evaluate'" in cli_json("run", "evalute.batch_size=3", code=2)["error"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_pipeline_saved_on_windows(encoding):
    text = MINIMAL + '  classes: [café, "\\ud83d\\ude00"]\n'
    Path("pipeline.yaml").write_text(text, encoding, newline="\r\n")
    write_model_and_data(".", ["café", "😀"])
    assert resolved("pipeline.yaml", "track=none")["data"]["classes"] == ["café", "😀"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL + "evaluate:\n  batchsize: 3\n", "line 6: unknown key.*Did you mean 'batch_size'"),
        (MINIMAL + "regster: {}\n", "line 5.*Did you mean 'register'"),
        (MINIMAL + "track:\n  mlflow:\n    url: x\n", "line 7.*Did you mean 'uri'"),
        (MINIMAL.replace("checkpoint", "chekpoint"), "line 2.*Did you mean 'checkpoint'"),
        (
            MINIMAL + "evaluate: {batch_size: 0}",
            "line 5: evaluate.batch_size: should be a positive",
        ),
        (MINIMAL + "evaluate: {precision: int8}", "'fp32', 'bf16' or 'fp16'"),
        (MINIMAL + "  preprocess: {std: nan}", "line 5: data.preprocess.std"),
        (MINIMAL + "  source: again\n", "line 5: data.source is set twice"),
        (MINIMAL + "name: ${env:NOT_SET_ANYWHERE}", "line 5.*NOT_SET_ANYWHERE"),
        ("load: {checkpoint: m.pt}", "data.source is required.*--data"),
        ("load:\n\tcheckpoint: m.pt", "line 2: not valid YAML"),
        ("- a\n- b\n", "key: value"),
        (MINIMAL + "  preprocess: {crop_pct: 0,9}", "line 5: ',9' is a decimal comma"),
        (MINIMAL + "  preprocess:\n    std: 0,5", "line 6.*decimal point"),
        ("a: &a [*a]", "32 levels"),
    ],
    ids=lambda value: value[-30:],
)
def test_a_bad_pipeline_is_named_with_its_line(text, message):
    with wrong_usage(message):
        trackeval.run(write(text))
