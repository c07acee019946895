from pathlib import Path

import pytest

from trackeval.commands.pipeline_file import read_pipeline
from trackeval.config.reader import split_arguments
from trackeval.errors import UsageError

MINIMAL = "load:\n  checkpoint: m.pt\ndata:\n  source: val\n"


def read(text, *overrides, **options):
    path = Path("conf/nightly.yaml")
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    return read_pipeline(path, overrides, **options)


def test_paths_start_from_where_they_were_written(tmp_path):
    text = MINIMAL + "  classes: c.txt\ntrack: {mlflow: {uri: 'sqlite:///m.db'}}"
    pipeline = read(text, "load.architecture=net.py:build", data="other").settings

    assert pipeline.name == "nightly"
    assert pipeline.load.checkpoint == str(tmp_path / "conf/m.pt")
    assert pipeline.data.classes == str(tmp_path / "conf/c.txt")
    assert pipeline.track.mlflow.uri == f"sqlite:///{tmp_path}/conf/m.db"
    assert pipeline.load.architecture == f"{tmp_path}/net.py:build"
    assert pipeline.data.source == str(tmp_path / "other")


def test_class_names_stay_text_and_arguments_get_types():
    text = MINIMAL + "  classes: [no, yes, 010, null, 1e-3, 1.50]\n"
    pipeline = read(text, "load.args={lr: 1e-3, n: 3, on: true, word: no, id: '7'}").settings

    assert pipeline.data.classes == ["no", "yes", "010", "null", "1e-3", "1.50"]
    assert pipeline.load.args == {"lr": 0.001, "n": 3, "on": True, "word": "no", "id": "7"}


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
def test_which_trackers_are_on(overrides, trackers):
    track = read(MINIMAL, *overrides).settings.track
    assert {name for name in ("mlflow", "wandb") if getattr(track, name)} == trackers


def test_the_environment_is_read_and_never_stored(monkeypatch):
    monkeypatch.setenv("HOST", "inner.example")
    monkeypatch.setenv("SIZE", "32")
    config = read(
        MINIMAL + "track: {mlflow: {uri: https://${env:HOST}}}", "evaluate.batch_size=${env:SIZE}"
    )

    assert config.settings.track.mlflow.uri == "https://inner.example"
    assert config.settings.evaluate.batch_size == 32
    assert config.stored()["track"]["mlflow"]["uri"] == "https://${env:HOST}"
    assert config.stored()["evaluate"]["batch_size"] == "${env:SIZE}"


def test_only_a_top_level_key_starts_an_override():
    arguments = ["epoch=4-step=9.ckpt", "track=none", "data.limit=3", "data/a=b.yaml"]
    assert split_arguments(arguments) == (arguments[::3], arguments[1:3])
    with pytest.raises(UsageError, match="Did you mean 'evaluate'"):
        split_arguments(["evalute.batch_size=3"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_pipeline_saved_on_windows(encoding):
    text = MINIMAL + '  classes: [café, "\\ud83d\\ude00"]\n'
    Path("pipeline.yaml").write_text(text, encoding, newline="\r\n")
    assert read_pipeline("pipeline.yaml").settings.data.classes == ["café", "😀"]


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
    with pytest.raises(UsageError, match=message):
        read(text)
