"""However a run is stopped, resuming it gives what an undisturbed one gives."""

import errno
import itertools
import json
import os
import random
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest
import torch

import trackeval
from tests.kit.predictors import corpus_pass
from tests.kit.predictors import encoder as embedding
from tests.kit.processes import (
    assert_same_run,
    command,
    corpus_project,
    ended,
    forked,
    losses_of,
    noise,
    noise_project,
)
from tests.kit.project import cli, cli_json, journal_steps, manifest_of
from tests.kit.servers import wait_until
from tests.kit.storage import journal, records
from tests.test_processes import DATA
from tests.test_tracker_contract import assert_equals_the_journal
from trackeval import TrackevalError

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("no_gpu")]
RESUME = ("run", "noise.yaml", "--out", "out", "--resume")
KILLED = "load.args={fault: SIGKILL, rank: 0, at: 8}"  # After two probes and five steps.


@pytest.fixture
def small_parts(monkeypatch):
    monkeypatch.setattr(records, "_PART_ROWS", 32)


def killed(*arguments):
    with forked(command, *arguments) as process:
        assert ended(process) == -signal.SIGKILL, Path("stderr.txt").read_text()
    return trackeval.open_run("out")


@pytest.mark.slow
def test_killed_at_random_moments_with_any_number_of_processes(small_parts):
    noise_project()
    chance, slow, kills = random.Random(0), "load.args.pause=0.04", 0
    while kills < 4 and not Path("out/summary.json").exists():
        processes = f"evaluate.parallel.processes={kills % 3 + 1}"
        done = len(journal_steps("out")) + chance.randrange(4, 12)
        with forked(command, *RESUME, slow, processes) as process:
            wait_until(lambda: len(journal_steps("out")) > done or not process.is_alive())  # noqa: B023
            time.sleep(chance.uniform(0, 0.1))
        assert process.exitcode in (0, -signal.SIGKILL), Path("stderr.txt").read_text()
        kills += 1
    cli(*RESUME, slow)

    assert kills >= 3
    assert_same_run(trackeval.open_run("out"), noise(slow))
    assert not list(Path("out").glob("**/.*.tmp")) and not Path("out/.resume").exists()


@pytest.mark.slow
def test_a_kill_or_a_full_disk_at_each_write(small_parts, monkeypatch):
    noise_project(samples=40)
    whole = noise()

    def failing_at(number, fault):
        writes, replace, append = itertools.count(), os.replace, journal.JournalWriter.append

        def strike():
            if (write := next(writes)) == number and fault == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if write >= number:
                raise OSError(errno.ENOSPC, "No space left on device")

        monkeypatch.setattr(os, "replace", lambda *a: strike() or replace(*a))
        monkeypatch.setattr(
            journal.JournalWriter, "append", lambda *a, **k: strike() or append(*a, **k)
        )
        command(*RESUME)

    # The images of mistakes are written alike, so two stand for all.
    monkeypatch.setattr("trackeval.engine.finish.WORST_MISTAKES", 2)
    for fault, code in (("kill", -signal.SIGKILL), ("full", 1)):
        for number in itertools.count():
            shutil.rmtree("out", ignore_errors=True)
            with forked(failing_at, number, fault) as process:
                if ended(process) == 0:
                    break
            assert process.exitcode == code
            assert fault == "kill" or "No space left" in Path("stderr.txt").read_text()
            assert not Path("out/run.json").exists() or not trackeval.open_run("out").metrics
            cli(*RESUME)
            assert_same_run(trackeval.open_run("out"), whole)
        assert number >= 14


@pytest.mark.slow
def test_a_limit_on_file_size_that_tears_a_journal_line():
    noise_project(samples=200)
    one = "evaluate.batch_size=1"

    def limited():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))
        command(*RESUME, one)

    with forked(limited) as process:
        assert ended(process) == 1
    assert "out/journal.jsonl: No space left" in Path("stderr.txt").read_text()
    cli(*RESUME, one)
    assert_same_run(trackeval.open_run("out"), noise(one))


@pytest.mark.slow
@pytest.mark.parametrize("damage", ["torn line", "part", "position", "nothing"])
def test_what_is_damaged_is_scored_again(damage, small_parts):
    noise_project(samples=200)
    assert len(killed(*RESUME, KILLED).records()) == 64
    first = Path("out/records/part-000000.parquet")
    written = first.stat().st_mtime_ns
    if damage == "torn line":
        with Path("out/journal.jsonl").open("a") as file:
            file.write('{"event": "step", "ti\0\0')
    elif damage != "nothing":
        path = first if damage == "part" else Path("out/.resume/position.json")
        path.write_bytes(path.read_bytes()[:-9])

    errors = cli(*RESUME, KILLED).stderr

    assert_same_run(trackeval.open_run("out"), noise(KILLED))
    again = damage in ("part", "position")
    assert ("scored again" in errors, first.stat().st_mtime_ns != written) == (again, again)


def test_sigterm_saves_every_step_and_no_folder_need_be_named():
    noise_project(samples=200)
    settings = ("run", "noise.yaml", KILLED.replace("SIGKILL", "SIGTERM"))
    with forked(command, *settings) as process:
        assert ended(process) == 130
    (folder,) = Path(".trackeval/runs").iterdir()
    assert len(trackeval.open_run(folder).records()) == 80

    assert "evaluate 96/200" in cli(*settings, "--resume").stderr
    assert trackeval.open_run(folder).samples == 200


def test_other_weights_data_or_settings_are_refused(small_parts):
    noise_project(samples=200)
    killed(*RESUME, KILLED)
    before = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    torch.save(torch.load("model.pt") | {"3.bias": torch.ones(3)}, "other.pt")
    shutil.copytree("val", "fewer", ignore=shutil.ignore_patterns("0199.png"))
    shutil.copyfile("val/a/0003.png", Path(shutil.copytree("val", "edited"), "a/0000.png"))

    for override, name in {
        "load.checkpoint=other.pt": "the weights",
        "data.source=fewer": "the data",
        "data.source=edited": "the data",
        "data.preprocess.mean=0.4": "preprocessing",
        "data.classes=[b, a, c]": "classes",
        "evaluate.precision=bf16": "evaluate.precision",
        "evaluate.batch_size=8": "evaluate.batch_size",
    }.items():
        error = cli_json(*RESUME, KILLED, override, code=1)["error"]
        assert "cannot be resumed" in error and name in error
    assert {path: path.read_bytes() for path in before} == before
    assert "--resume" in cli_json(*RESUME[:-1], KILLED, code=1)["error"]

    Path("val").rename("moved")
    Path("model.pt").rename("renamed.pt")
    moved = (KILLED, "data.source=moved", "load.checkpoint=renamed.pt", "evaluate.batch_size=auto")
    shown = cli_json(*RESUME, *moved)
    assert (shown["samples"], len(journal_steps("out"))) == (200, 13)
    assert cli_json(*RESUME, *moved) == shown
    assert "the data" in cli_json(*RESUME, *moved, "data.source=edited", code=1)["error"]


@pytest.mark.slow
def test_a_stream_and_its_images(monkeypatch):
    monkeypatch.setattr(records, "_PART_ROWS", 8)
    noise_project(samples=3)
    Path("data.py").write_text(DATA)
    settings = [KILLED, "task=classification", "data={source: 'data.py:stream'}"]
    settings += ["evaluate.batch_size=4", "evaluate.callbacks=data.py:attach_image"]
    killed(*RESUME, *settings)

    cli(*RESUME, *settings, "evaluate.parallel.processes=2")

    run, whole = trackeval.open_run("out"), noise(*settings)
    assert_same_run(run, whole)
    assert manifest_of(run)["pictures"] == manifest_of(whole)["pictures"]


@pytest.mark.slow
def test_a_corpus_pass_resumes_from_where_it_was(monkeypatch):
    corpus_project()
    whole, encoded, encode = trackeval.run("corpus.yaml"), [], embedding.Encoder.start
    arguments = ("run", "corpus.yaml", "--out", "out", "--resume")
    monkeypatch.setattr(corpus_pass, "PART_SECONDS", 0)

    def counted(self, inputs, *notes):
        encoded.extend(each for each in inputs if not isinstance(each, str))
        if len(encoded) > 60:
            os.kill(os.getpid(), signal.SIGKILL)
        return encode(self, inputs, *notes)

    monkeypatch.setattr(embedding.Encoder, "start", counted)
    killed(*arguments)
    cli(*arguments)

    assert len(encoded) == 30
    assert_same_run(trackeval.open_run("out"), whole)
    config = Path("encoder/config.json")
    config.write_text(config.read_text().replace('"gelu"', '"relu"'))
    assert "configuration or tokenizer" in cli_json(*arguments, code=1)["error"]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["mlflow-sqlite", "wandb"], indirect=True)
def test_the_tracker_has_one_run_and_no_step_twice(backend):
    noise_project(samples=200)
    settings = (*RESUME, KILLED.replace("SIGKILL", "nan"), *backend.track, "track.timeout=200")
    cli(*settings, code=1)
    assert trackeval.open_run("out").to_dict()["trackers"][backend.tracker]["synced"]

    cli(*settings)

    assert_equals_the_journal(backend)
    assert len(backend.runs()) == 1 and len(journal_steps("out")) == 13
    assert "error" not in json.loads(Path("out/run.json").read_text())


def test_two_commands_on_one_folder(monkeypatch):
    expected = noise_project(samples=200)
    monkeypatch.setattr("trackeval.runs.writer.HANDOVER_SECONDS", 0.1)
    held = KILLED.replace("SIGKILL", "SIGSTOP")
    with forked(command, *RESUME, held) as first:
        wait_until(Path("struck").exists)
        assert "another command" in cli_json(*RESUME, held, code=1)["error"]
        assert "never overwritten" in cli_json(*RESUME[:-1], held, code=1)["error"]
        assert "running" in cli_json("summarize", "out", code=1)["error"]
        os.kill(first.pid, signal.SIGCONT)
        assert ended(first) == 0
    assert losses_of(trackeval.open_run("out")) == pytest.approx(expected, abs=1e-5)


def test_a_read_only_folder(monkeypatch):
    noise_project(samples=9)
    run = noise(out="out")

    def read_only(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system", "new")

    monkeypatch.setattr(os, "mkdir", read_only)  # Root may write whatever a folder's mode.
    monkeypatch.setattr(os, "open", read_only)
    with pytest.raises(TrackevalError, match="new: Read-only file system"):
        noise(out="new")
    assert trackeval.compare("out", "out").samples == run.samples


class Large(torch.utils.data.Dataset):
    def __init__(self, fatal=None):
        self.fatal = fatal

    def __len__(self):
        return 12

    def __getitem__(self, row):
        if row == self.fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return torch.eye(2)[row % 2, :, None].repeat(1, 100_000), row % 2


@pytest.mark.slow
def test_a_loader_worker_that_dies_and_little_shared_memory():
    model = torch.nn.Sequential(torch.nn.AdaptiveAvgPool1d(1), torch.nn.Flatten())
    loader = torch.utils.data.DataLoader(Large(fatal=7), 2, num_workers=1)
    with pytest.raises(TrackevalError, match=r"worker.*try fewer"):
        trackeval.evaluate(model, loader, track=None, out="out")
    assert trackeval.open_run("out").status == "failed"

    def with_little():  # Shared memory is a file too.
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))
        with pytest.raises(RuntimeError):
            Large()[0][0].share_memory_()
        loader = torch.utils.data.DataLoader(Large(), 2, num_workers=1)
        assert trackeval.evaluate(model, loader, track=None).metrics["accuracy"] == 1

    with forked(with_little) as process:
        assert ended(process) == 0


def test_a_checkpoint_that_is_replaced_while_it_loads_or_later():
    expected = noise_project(samples=40)
    saving = "import torch\ndef save(*_):\n    torch.save({'x': torch.ones(1)}, 'model.pt')\n"
    Path("trainer.py").write_text(
        f"{saving}def build():\n    from replaced_net import Net\n    return save() or Net()"
    )
    shutil.copy("net.py", "replaced_net.py")  # Another test may have imported a `net`.
    shutil.copy("model.pt", "kept.pt")
    with pytest.raises(TrackevalError, match="changed while it was being loaded"):
        noise("load.architecture=trainer.py:build")

    shutil.copy("kept.pt", "model.pt")
    assert losses_of(noise("evaluate.callbacks=trainer.py:save")) == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.slow
def test_an_edit_to_a_module_that_the_code_imports_is_refused():
    noise_project(samples=40)
    Path("parts").mkdir()
    Path("parts/__init__.py").write_text("from . import layers")
    Path("parts/layers.py").write_text("from .deep import SCALE")
    Path("parts/deep.py").write_text("SCALE = 1")
    Path("unused.py").write_text("")
    Path("net.py").write_text(Path("net.py").read_text() + "def later():\n    import parts")
    with forked(command, *RESUME) as process:  # Its import path must not outlive the test.
        assert ended(process) == 0

    for name, code in (("unused.py", 0), ("parts/deep.py", 1)):
        Path(name).write_text("SCALE = 2")
        with forked(command, *RESUME) as process:
            assert ended(process) == code
    assert "your code" in Path("stderr.txt").read_text()
