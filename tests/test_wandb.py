"""What is particular to W&B, and both trackers at once."""

import base64
import json
import os
import struct
import zipfile
from pathlib import Path

import pytest

from tests.kit.backends import only
from tests.kit.project import cli, cli_json, journal_steps
from tests.kit.wandb_standin import API_KEY
from trackeval import TrackevalError


def offline_records(path):
    """Read a `.wandb` file, which has LevelDB's log layout after a header of seven bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, position, pending, block = path.read_bytes(), 7, b"", 32768
    while position + 7 <= len(content):
        if -position % block < 7:
            position += -position % block
        length, kind = struct.unpack_from("<HB", content, position + 4)
        pending += content[position + 7 : position + 7 + length]
        position += 7 + length
        if kind in (1, 4):  # A whole record, or the last piece of one.
            yield Record.FromString(pending)
            pending = b""


def test_an_offline_run_is_written_once_and_can_be_sent_later(project, wandb_server):
    shown = cli_json(
        "run",
        project.pipeline,
        "track.wandb={project: p, mode: offline}",
        "evaluate.batch_size=4",
        "--out",
        "out",
    )
    assert shown["trackers"]["wandb"]["offline"] and not shown["trackers"]["wandb"]["synced"]
    cli("sync", "out")
    assert not wandb_server.received

    (file,) = Path(os.environ["WANDB_DIR"]).glob("wandb/offline-run-*/*.wandb")
    rows = [
        {
            item.key or ".".join(item.nested_key): json.loads(item.value_json)
            for item in record.history.item
        }
        for record in offline_records(file)
        if record.HasField("history")
    ]
    expected = [step["metrics"]["running_loss"] for step in journal_steps("out")]
    assert [row["eval/running_loss"] for row in rows[:-1]] == expected
    assert rows[-1]["accuracy"] == 0.9

    assert cli_json("sync", "out", "track.wandb.mode=online")["trackers"]["wandb"]["synced"]
    assert wandb_server.runs[shown["id"]]["modelName"] == "p"
    assert len(wandb_server.history(shown["id"])) == 4


def test_tables_and_images_arrive_and_the_users_own_run_is_left_alone(
    project, wandb_server, monkeypatch
):
    import wandb

    monkeypatch.setenv("WANDB_PROJECT", "theirs")
    monkeypatch.setenv("WANDB_RUN_ID", "training")
    with wandb.init() as training:
        training.log({"x": 1})
        run = project.run("track=wandb", "register.model=wandb://wandb-registry-model/m")
        assert wandb.run is training
        training.log({"x": 2})

    assert [(row["_step"], row["x"]) for row in wandb_server.history("training")] == [
        (0, 1),
        (1, 2),
    ]
    assert wandb_server.runs[run.id]["modelName"] == "theirs"
    summary = json.loads(wandb_server.runs[run.id]["summaryMetrics"])
    per_class, confusion, mistakes = (
        json.loads(wandb_server.files[f"/store/{run.id}/{summary[name]['path']}"])["data"]
        for name in ("per_class", "confusion_table", "mistakes")
    )
    assert per_class[0] == ["red", "red", 4, 1.0, 0.75, pytest.approx(6 / 7)]
    assert ["red", "blue", 1] in confusion
    assert b"accuracy 0.9000" in wandb_server.files[f"/store/{run.id}/{summary['report']['path']}"]
    assert [row[:2] for row in mistakes] == [["red/odd.png", "red"]]
    assert (run.path / "media/mistake-00.jpg").read_bytes() in wandb_server.files.values()


def test_what_can_never_work_is_reported_before_the_evaluation(project, monkeypatch):
    with pytest.raises(TrackevalError, match="wandb login"):
        project.run("track=wandb", out="out")
    with pytest.raises(TrackevalError, match="refuses 'team/project'"):
        project.run("track.wandb.project=team/project", out="out")
    assert not Path("out").exists()
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert project.run("track=wandb").to_dict()["trackers"] == {}


@pytest.mark.slow
@only("mlflow-server")
def test_both_trackers_at_once_and_no_secret_anywhere(project, backend, wandb_server, monkeypatch):
    password, token = "pass-w0rd-in-uri", "t0ken-from-the-environment"
    uri = backend.uri.replace("//", f"//user:{password}@")
    monkeypatch.delenv("MLFLOW_REGISTRY_URI")
    monkeypatch.setenv("CI_TOKEN", token)
    sent, printed = [], ""
    arguments = [project.pipeline, *backend.track, f"track.mlflow.uri={uri}", "track.wandb={}"]
    arguments += ["track.tags={a: ${env:CI_TOKEN}}", "load.args={hold_after: 0}"]

    backend.proxy.fault = lambda request: 500
    printed += cli("run", *arguments, "track.timeout=3", "--out", "down").output
    backend.proxy.fault = sent.append
    printed += cli("run", *arguments, f"register.model={backend.model}", "--out", "up").output
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    printed += cli("sync", "down").output + cli("show", backend.version(0)).output

    for name in ("up", "down"):
        assert [each["synced"] for each in cli_json("show", name)["trackers"].values()] == [
            True,
            True,
        ]
    assert backend.proxy.logins == {
        "Basic " + base64.b64encode(f"user:{password}".encode()).decode()
    }
    stored = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    run_id = cli_json("show", "up")["trackers"]["mlflow"]["run_id"]
    with zipfile.ZipFile(
        backend.client.download_artifacts(run_id, "evidence/run.zip", ".")
    ) as archive:
        stored += [archive.read(name) for name in archive.namelist()]
    everything = b"".join(
        [printed.encode(), *map(str.encode, sent), *wandb_server.received, *stored]
    )
    assert [secret for secret in (password, token, API_KEY) if secret.encode() in everything] == []
