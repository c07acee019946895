"""Many checkpoints with one start-up."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
import torch

import trackeval
from tests.kit import megatron
from tests.kit import transformers as tiny
from tests.kit.backends import Mlflow, only
from tests.kit.processes import command, ended, forked, losses_of, noise_project
from tests.kit.project import cli, cli_json, paint, weights
from tests.kit.servers import wait_until
from tests.kit.storage import targets

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def training(project):
    Path("ckpt").mkdir()
    for epoch in (2, 10, 1):
        project.save(
            {"state_dict": weights(epoch), "global_step": 100 * epoch}, f"ckpt/e{epoch}.pt"
        )
    return ("sweep", project.pipeline)


def names(shown, reused=None):
    return [Path(run["path"]).name for run in shown["runs"] if reused in (None, run["reused"])]


@pytest.mark.slow
@pytest.mark.parametrize("given", [["ckpt"], ["ckpt/e*.pt"], ["ckpt/e10.pt", "ckpt/e?.pt", "ckpt"]])
def test_natural_order_and_the_scores_of_single_runs(project, training, given):
    shown = cli_json(*training, *given)
    assert names(shown) == ["e1", "e2", "e10"]
    for run in shown["runs"]:
        assert run["metrics"] == project.run(checkpoint=run["checkpoint"]).metrics


def test_a_broken_checkpoint_fails_the_command_and_repeating_skips_the_rest(project, training):
    whole = Path("ckpt/e2.pt").read_bytes()
    Path("ckpt/e2.pt").write_bytes(whole[:300])
    first = cli_json(*training, "ckpt", code=1)
    assert names(first) == ["e1", "e10"] and "damaged" in first["failed"][0]["error"]

    Path("ckpt/e2.pt").write_bytes(whole)
    second = cli_json(*training, "ckpt")
    assert (names(second, reused=False), second["runs"][0]["id"]) == (
        ["e2"],
        first["runs"][0]["id"],
    )

    project.save(weights(3), "ckpt/e1.pt")
    assert names(cli_json(*training, "ckpt"), reused=False) == ["e1~2"]
    assert "no checkpoints" in cli_json(*training, "ckpt/*.ckpt", code=1)["error"]


def test_a_megatron_output_folder_is_one_run_for_each_iteration():
    noise_project(samples=6)
    for iteration in (200, 1000):
        megatron.save_megatron("saves", megatron.vit(), tp=2, iteration=iteration)
    Path("vit.yaml").write_text(
        "load: {checkpoint: saves}\ndata: {source: val, classes: [a, b, c, d, e]}\ntrack: none"
    )
    assert [run["step"] for run in cli_json("sweep", "vit.yaml", "saves")["runs"]] == [200, 1000]


def test_the_folder_that_transformers_trainer_wrote():
    from transformers import Trainer, TrainingArguments

    model, tokenizer = tiny.save("start", "BertForSequenceClassification"), tiny.tokenizer()
    rows = [(f"w{n} w{n + 1}", n % 2) for n in range(10)]
    Path("dev.csv").write_text("text,label\n" + "".join(f"{t},{n}\n" for t, n in rows))
    Path("text.yaml").write_text(
        "task: text-classification\nload: {checkpoint: out}\ndata: {source: dev.csv}\ntrack: none"
    )
    samples = [{**tokenizer(text), "label": label} for text, label in rows]
    steps = {"max_steps": 10, "save_steps": 5, "eval_steps": 5, "eval_strategy": "steps"}
    settings = TrainingArguments(
        "out", learning_rate=0.01, per_device_eval_batch_size=10, use_cpu=True, **steps
    )
    trainer = Trainer(model, settings, None, samples, samples, tokenizer)
    trainer.train()
    theirs = {e["step"]: e["eval_loss"] for e in trainer.state.log_history if "eval_loss" in e}

    runs = cli_json("sweep", "text.yaml", "out")["runs"]

    assert [run["step"] for run in runs] == [5, 10]
    assert {run["step"]: run["metrics"]["loss"] for run in runs} == pytest.approx(theirs, abs=1e-5)


def test_repeating_a_stopped_sweep_resumes_the_unfinished_run():
    expected = noise_project(samples=200)
    settings = ("noise.yaml", "model.pt", "load.args={fault: SIGTERM, rank: 0}", "--out", "out")
    with forked(command, "sweep", *settings) as process:
        assert ended(process) == 130
    stopped = trackeval.open_run("out/model")
    assert stopped.status == "interrupted"

    (shown,) = cli_json("sweep", *settings)["runs"]
    assert (shown["id"], len(shown["attempts"])) == (stopped.id, 2)
    assert losses_of(trackeval.open_run("out/model")) == pytest.approx(expected, abs=1e-5)


def test_changed_data_or_settings_are_never_taken_for_done(training):
    for path in Path("val").glob("*/*.png"):  # Files of one size, so that only content tells.
        paint(path.with_suffix(".bmp"), "blue" if path.stem == "odd" else path.parent.name)
        path.unlink()
    assert cli_json(*training, "ckpt/e1.pt")["runs"][0]["metrics"]["accuracy"] == 0.9

    stamp = Path("val/red/odd.bmp").stat()
    paint(Path("val/red/odd.bmp"), "red")
    os.utime("val/red/odd.bmp", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert cli_json(*training, "ckpt/e1.pt")["runs"][0]["metrics"]["accuracy"] == 1
    assert names(cli_json(*training, "ckpt/e1.pt", "data.preprocess.std=2"), reused=False)


def test_each_image_is_decoded_once_within_the_caches_bound(training, decoded):
    cli(*training, "ckpt", "--out", "cached")
    assert len(decoded) == 10
    decoded.clear()
    shown = cli_json(*training, "ckpt", "--out", "bounded", "--cache-gb", 1.1e-6)
    assert len(decoded) == 1 + 3 * (9 + 2)  # One fits, and each model is first tried on two more.
    assert [run["metrics"]["accuracy"] for run in shown["runs"]] == [0.9] * 3


def test_the_cache_tells_files_and_preprocessing_apart(project):
    project.pipeline.write_text(project.pipeline.read_text().replace("resize: none, ", ""))
    Path("net.py").write_text(Path("net.py").read_text().replace("mean((2, 3))", "sum((2, 3))"))
    Path("hook.py").write_text(
        "import shutil\ndef fix(step):\n    shutil.copy('val/red/0.png', 'val/red/odd.png')"
    )
    for size in (1, 2):
        args = {"img_size": size, "model": "x"}
        project.save(
            {"arch": "x", "version": 2, "args": args, "state_dict": weights(1)}, f"s{size}.pt"
        )
    project.save(torch.load("s2.pt"), "s3.pt")

    shown = cli_json("sweep", project.pipeline, "s?.pt", "evaluate.callbacks=hook.py:fix")

    assert [run["metrics"]["accuracy"] for run in shown["runs"]] == [0.9, 1, 1]
    assert shown["runs"][1]["metrics"] == project.run(checkpoint="s2.pt").metrics
    assert [place["rank"] for place in shown["leaderboard"]] == [1, 1, None]


@pytest.mark.slow
@pytest.mark.usefixtures("no_gpu")
def test_a_lower_loss_leads_and_two_processes_can_sweep(training):
    text = cli(
        *training, "ckpt", "summarize.metrics=[loss]", "evaluate.parallel.processes=2"
    ).stdout
    rows = [line.split() for line in text.splitlines() if line.startswith("ckpt/")]
    assert [row[0] for row in rows] == ["ckpt/e2.pt", "ckpt/e1.pt", "ckpt/e10.pt"]
    assert rows[0][1:4] == ["e2", "best", "200"]


@pytest.mark.slow
@only("mlflow-sqlite", "wandb")
def test_the_trackers_get_each_run_and_a_curve(training, backend):
    arguments = (*training, "ckpt", *backend.track, "track.timeout=200")
    shown = cli_json(*arguments)

    remote = [run["trackers"][backend.tracker] for run in shown["runs"]]
    assert all(each["synced"] for each in remote)
    assert [backend.finals(e["run_id"])["loss"] for e in remote] == [
        r["metrics"]["loss"] for r in shown["runs"]
    ]
    (curve,) = set(backend.runs()) - {each["run_id"] for each in remote}
    assert [(step, value) for step, _, value in backend.history(curve, "sweep/loss")] == [
        (step, run["metrics"]["loss"])
        for step, run in zip((100, 200, 1000), shown["runs"], strict=True)
    ]
    cli(*arguments)
    assert len(backend.runs()) == 4


@pytest.mark.slow
def test_a_registrys_unscored_versions(project, training, sqlite_uri):
    registry, uri = Mlflow(sqlite_uri), ("--registry-uri", sqlite_uri)
    shutil.copytree("val", "other", ignore=shutil.ignore_patterns("odd.png"))
    for epoch, data in ((1, "val"), (2, "other")):
        run = project.run(checkpoint=f"ckpt/e{epoch}.pt", data=data)
        cli("register", run.path, "--model", registry.model, *uri)
    Path("bare").mkdir()
    shutil.copy("ckpt/e10.pt", "bare")
    registry.client.create_model_version(registry.name, str(Path("bare").absolute()))

    shown = cli_json(*training, registry.model, *uri)

    assert [run["registered"]["version"] for run in shown["runs"]] == ["2", "3"]
    assert cli_json("show", registry.version(2), *uri)["samples"] == 10
    assert cli_json(*training, registry.model, *uri, "--out", "elsewhere")["runs"] == []


@pytest.mark.slow
@only("mlflow-sqlite", "wandb")
def test_a_watch_scores_a_registrys_versions_as_they_appear(project, backend, monkeypatch):
    def add_version(epoch):
        Path(f"v{epoch}").mkdir()
        project.save(weights(epoch), f"v{epoch}/model.pt")
        backend.register_by_hand(Path(f"v{epoch}"))

    def stop(_self):
        raise KeyboardInterrupt

    def after_a_new_version(self):
        add_version(2)
        return wait(self)

    wait = targets.Watcher.wait
    looks = iter([wait, wait, after_a_new_version, wait, stop])
    monkeypatch.setattr(targets.Watcher, "wait", lambda self: next(looks)(self))
    monkeypatch.setattr(targets, "POLL_SECONDS", 0)
    monkeypatch.setattr(targets, "_REGISTRY_SECONDS", 0)
    add_version(1)

    shown = cli_json("sweep", project.pipeline, backend.model, "--watch")

    assert [run["checkpoint"] for run in shown["runs"]] == [backend.version(n) for n in (0, 1)]
    for index in (0, 1):
        alone = project.run(checkpoint=f"v{index + 1}/model.pt")
        assert cli_json("show", backend.version(index))["metrics"] == alone.metrics
    assert cli_json("sweep", project.pipeline, backend.model, "--out", "again")["runs"] == []


@pytest.mark.slow
@pytest.mark.usefixtures("no_gpu")
def test_a_watch_waits_for_writes_and_survives_deletions_and_its_restart(project, monkeypatch):
    monkeypatch.setattr(targets, "POLL_SECONDS", 0.1)
    watch = ("sweep", project.pipeline, "ckpt", "--watch", "--out", "out", "--json")
    content = project.save(weights(5), "whole.pt").read_bytes()

    def ledger(part):
        path = Path("out/.sweep.json")
        return json.loads(path.read_text())[part] if path.exists() else []

    with forked(command, *watch):
        wait_until(Path("out/.sweep.json").exists)
        Path("ckpt/checkpoint-1").mkdir(parents=True)  # A Trainer's folder, not yet marked.
        project.save(weights(1), "ckpt/checkpoint-1/pytorch_model.bin")
        project.save(weights(2), "ckpt/e2.pt")
        Path("ckpt/e3.pt").write_bytes(content[:500])
        Path("ckpt/e4.pt").write_bytes(content[:500])
        wait_until(lambda: len(ledger("failed")) == 2)
        assert list(ledger("runs")) == ["e2"]
        assert "another sweep" in cli_json(*watch[:3], "--out", "out", code=1)["error"]
        Path("ckpt/e3.pt").write_bytes(content)
        wait_until(lambda: "e3" in ledger("runs"))

    Path("ckpt/e2.pt").unlink()
    Path("ckpt/checkpoint-1/trainer_state.json").write_text('{"global_step": 1}')
    with forked(command, *watch) as process:
        wait_until(lambda: len(ledger("runs")) == 3 and ledger("failed"))
        Path("ckpt/e4.pt").unlink()
        os.kill(process.pid, signal.SIGINT)
        assert ended(process) == 0

    shown = json.loads(Path("stdout.txt").read_text())
    assert (names(shown, reused=True), names(shown, reused=False)) == (
        ["e2", "e3"],
        ["checkpoint-1"],
    )
    assert shown["failed"] == []
