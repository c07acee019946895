"""Any number of processes and machines gives the same run, and a lost one never hangs it."""

import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.multiprocessing import ProcessContext

import trackeval
from tests.kit import megatron
from tests.kit import transformers as tiny
from tests.kit.backends import Mlflow
from tests.kit.predictors import Runtime
from tests.kit.processes import (
    assert_same_run,
    command,
    corpus_project,
    ended,
    forked,
    losses_of,
    noise,
    noise_project,
    start_workers_by,
)
from tests.kit.project import cli, journal_steps, manifest_of
from tests.kit.servers import wait_until
from trackeval import TrackevalError

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("no_gpu")]
TWO, THREE = (f"evaluate.parallel.processes={n}" for n in (2, 3))
DATA = """
import os, torch
from PIL import Image
from trackeval import Metric

def rows(shift=0):
    images = torch.randn(41, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    return [(image + shift * (n == 40), n % 3) for n, image in enumerate(images)]

def stream():
    yield from rows()

def other_rows():
    return rows(int(os.environ["RANK"]))

def other_stream():
    yield from other_rows()

def split_stream():
    yield from rows()[: 41 - 20 * int(os.environ["RANK"])]

class Spread:
    metrics = [Metric.mean("spread", higher_is_better=True)]

    def score(self, model, batch):
        return {"spread": model(batch[0]).std(1)}

def attach_image(step):
    step.attach(f"step {step.index}", Image.new("L", (2, 2)))
"""


def torchrun(*options):
    return [sys.executable, "-m", "torch.distributed.run", *map(str, options), "-m", "trackeval"]


@contextlib.contextmanager
def started(command, **options):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes, **options) as process:
        try:
            yield process
        finally:
            process.terminate()


@pytest.mark.slow
def test_one_two_and_three_processes_give_the_same_records():
    expected = noise_project()
    alone = noise()

    for count in (2, 3):
        run = noise(f"evaluate.parallel.processes={count}")
        assert run.to_dict()["layout"] == {"processes": count, "tensor": 1, "pipeline": 1}
        assert losses_of(run) == pytest.approx(expected, abs=1e-5)
        assert_same_run(run, alone)
    assert len(list(Path(".trackeval/runs").iterdir())) == 3


@pytest.mark.slow
def test_more_processes_than_batches_and_a_batch_with_nothing_readable():
    noise_project(samples=9)
    assert_same_run(noise(THREE), noise())

    for name in ("0001", "0004", "0007"):
        Path(f"val/b/{name}.png").write_bytes(b"")
    settings = ("evaluate.batch_size=3", "data.on_error=skip")
    run = noise(THREE, *settings)
    assert_same_run(run, noise(*settings))
    assert (run.samples, len(run.to_dict()["skipped"]), len(journal_steps(run.path))) == (6, 3, 2)


@pytest.mark.slow
@pytest.mark.parametrize("source", ["rows", "stream"])
@pytest.mark.parametrize("task", [["task=classification"], ["task=data.py:Spread"]])
def test_data_sets_streams_custom_tasks_and_callbacks(source, task, processes=THREE):
    noise_project(samples=3)
    Path("data.py").write_text(DATA)
    settings = [*task, f"data={{source: 'data.py:{source}'}}", "summarize=null"]
    settings += ["evaluate.batch_size=10", "evaluate.callbacks=data.py:attach_image"]

    run = noise(processes, *settings)

    assert_same_run(run, noise(*settings))
    assert run.samples == 41
    assert [(p["name"], p["step"]) for p in manifest_of(run)["pictures"]] == [
        (f"step {n}", n) for n in range(5)
    ]


@pytest.mark.slow
def test_text_and_both_kinds_of_retrieval():
    corpus_project()
    tiny.save("classifier", "BertForSequenceClassification")
    random = np.random.default_rng(1)
    rows = "".join(f"{tiny.sentence(random)},{n % 2}\n" for n in range(23))
    Path("texts.csv").write_text(f"text,label\n{rows}")
    contexts = lambda count: [{"title": "", "text": tiny.sentence(random)} for _ in range(count)]  # noqa: E731
    questions = [
        {
            "question": tiny.sentence(random),
            "positive_ctxs": contexts(1),
            "negative_ctxs": contexts(4),
        }
        for _ in range(7)
    ]
    Path("dpr.json").write_text(json.dumps(questions))
    text = ["task=text-classification", "load.checkpoint=classifier", "data={source: texts.csv}"]

    for settings in ([], text, ["data.source=dpr.json", "data.pool=2"]):
        alone = trackeval.run("corpus.yaml", settings)
        assert_same_run(trackeval.run("corpus.yaml", [*settings, THREE]), alone)
        split = trackeval.run("corpus.yaml", [*settings, "evaluate.parallel.tensor=2"])
        assert_same_run(split, alone)


@pytest.mark.slow
def test_a_process_that_is_short_of_memory_keeps_to_the_others_cut_of_the_corpus(monkeypatch):
    from tests.kit.predictors import Encoder

    corpus_project()
    alone, encode = trackeval.run("corpus.yaml"), Encoder.encode

    def cramped(self, group):
        if os.environ["RANK"] == "0" and len(group.rows) > 2:
            raise MemoryError
        return encode(self, group)

    monkeypatch.setattr(Encoder, "encode", cramped)
    start_workers_by("fork", monkeypatch)
    run = trackeval.run("corpus.yaml", [TWO])

    assert_same_run(run, alone)
    assert len((run.path / "run.trec").read_text().splitlines()) == 9 * 90


@pytest.mark.slow
def test_spawned_workers_run_the_users_data_task_and_callback(monkeypatch):
    start_workers_by("spawn", monkeypatch)
    test_data_sets_streams_custom_tasks_and_callbacks("stream", ["task=data.py:Spread"], TWO)


@pytest.mark.slow
def test_several_processes_register_one_version_and_a_dry_run_none(sqlite_uri):
    noise_project(samples=9)
    backend = Mlflow(sqlite_uri)
    words = (
        "run",
        "noise.yaml",
        TWO,
        f"register.model={backend.model}",
        "--registry-uri",
        sqlite_uri,
    )

    cli(*words, "--dry-run")
    assert backend.count_versions() == 0
    cli(*words)
    assert backend.count_versions() == 1


def vit_project():
    """Returns the settings that put a small timm ViT in the model's place."""
    import timm

    noise_project(samples=37)
    sizes = {"img_size": 4, "patch_size": 2, "embed_dim": 16, "depth": 2, "num_heads": 2}
    model = timm.create_model("vit_tiny_patch16_224", num_classes=3, **sizes)
    torch.save({k: torch.randn_like(v) / 2 for k, v in model.state_dict().items()}, "vit.pt")
    vit = ["load.checkpoint=vit.pt", "load.architecture=timm:vit_tiny_patch16_224"]
    return [*vit, f"load.args={json.dumps(sizes)}"]


@pytest.mark.slow
def test_tensor_and_pipeline_layouts_match_one_process():
    vit = vit_project()
    alone = noise(*vit)
    assert len(set(alone.records()["prediction"].to_pylist())) > 1

    for layout in ("tensor: 2", "pipeline: 2", "tensor: 2, pipeline: 2, processes: 8"):
        run = noise(*vit, f"evaluate.parallel={{{layout}}}")
        assert_same_run(run, alone)
        assert (
            max(manifest_of(run)["model"]["bytes_held"])
            < 0.65 * manifest_of(alone)["model"]["bytes"]
        )

    with pytest.raises(TrackevalError, match=r"tensor 3"):
        noise(*vit, "evaluate.parallel.tensor=3")
    with pytest.raises(TrackevalError, match=r"does not divide 3.*1x1, 1x3, 3x1"):
        noise(*vit, "evaluate.parallel.tensor=2", THREE)


@pytest.mark.slow
@pytest.mark.parametrize("axis", ["tensor", "pipeline"])
def test_a_stall_inside_a_split_model_ends_the_job_too(axis, monkeypatch):
    """The mesh's groups have timeouts of their own, by default of half an hour."""
    vit, forward = vit_project(), Runtime.call

    def stalling(self, *arguments, **named):
        if self.group.rank:
            time.sleep(3600)
        return forward(self, *arguments, **named)

    monkeypatch.setattr(Runtime, "call", stalling)
    start_workers_by("fork", monkeypatch)
    with pytest.raises(TrackevalError, match=r"process 0.*(?i:timed out|timeout)"):
        noise(*vit, f"evaluate.parallel={{{axis}: 2, timeout: 8}}")


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["megatron", "nemo"])
def test_shards_are_evaluated_in_a_layout_other_than_trainings(writer):
    noise_project(samples=37)
    if writer == "nemo":
        megatron.pack("shards", megatron.nemo_members(megatron.vit(), 1, 2))
    else:
        megatron.save_megatron("shards", megatron.vit(), tp=4)
    settings = ["data.classes=[a, b, c, d, e]", "evaluate.batch_size=16", "track=none"]
    alone, split = (
        trackeval.run(None, [*settings, layout], checkpoint="shards", data="val")
        for layout in (
            "evaluate.parallel.processes=1",
            "evaluate.parallel={tensor: 2, pipeline: 2}",
        )
    )
    assert_same_run(split, alone)
    assert manifest_of(split)["layout"] == {"processes": 4, "tensor": 2, "pipeline": 2}


@pytest.mark.slow
@pytest.mark.parametrize("source", ["other_rows", "other_stream", "split_stream"])
def test_processes_that_see_different_data_are_an_error(source):
    noise_project(samples=3)
    Path("data.py").write_text(DATA)
    with pytest.raises(TrackevalError, match="Process 1 sees other data"):
        noise(TWO, "task=classification", f"data={{source: 'data.py:{source}'}}", out="out")
    assert not Path("out/summary.json").exists()


def test_an_error_in_one_process_is_the_runs_error():
    noise_project(samples=200)
    with pytest.raises(TrackevalError, match=r"Process 1: .*not finite.* b/0136\.png"):
        noise(TWO, "load.args={fault: nan, at: 6}", out="out")
    run = trackeval.open_run("out")
    assert (run.status, run.samples) == ("failed", 96)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("fault: SIGKILL", r"Process 1 died \(SIGKILL\)"),
        ("fault: SIGKILL, rank: 0", r"Process 0 died \(SIGKILL\)"),
        ("fault: sleep", "lost process 1.*within 5 s"),
        ("fault: SIGSTOP", "lost process 1.*within 5 s"),
    ],
)
def test_a_dead_or_stalled_process_ends_the_job_and_another_number_resumes_it(
    fault, message, monkeypatch
):
    if "SIGSTOP" in fault:  # By default, torch waits for 30 s before it kills such a process.
        hasty = functools.partialmethod(ProcessContext.join, grace_period=1)
        monkeypatch.setattr(ProcessContext, "join", hasty)
    expected = noise_project(samples=200)
    settings = (f"load.args={{{fault}}}", "evaluate.parallel.timeout=5")
    handler = signal.getsignal(signal.SIGTERM)

    with pytest.raises(TrackevalError, match=message):
        noise(TWO, *settings, out="out")

    assert trackeval.open_run("out").status == "interrupted"
    assert signal.getsignal(signal.SIGTERM) is handler
    cli("run", "noise.yaml", THREE, settings[0], "--out", "out", "--resume")
    run = trackeval.open_run("out")
    assert losses_of(run) == pytest.approx(expected, abs=1e-5)
    assert [each["layout"]["processes"] for each in run.to_dict()["attempts"]] == [2, 3]


@pytest.mark.slow
def test_sigterm_to_the_command_saves_what_its_processes_have_done():
    expected = noise_project(samples=400)
    settings = ("run", "noise.yaml", TWO, "load.args={pause: 0.3}", "--out", "out")
    with forked(command, *settings) as process:
        wait_until(lambda: len(journal_steps("out")) > 2)
        process.terminate()
        assert ended(process) == 130
    run = trackeval.open_run("out")
    assert run.status == "interrupted" and 48 <= len(run.records()) < 400
    assert Path("stderr.txt").read_text().count("evaluate 16/400") == 1  # Only one reports.

    cli(*settings, "--resume")
    assert losses_of(trackeval.open_run("out")) == pytest.approx(expected, abs=1e-5)


@pytest.mark.slow
def test_torchrun_restarts_and_resumes_into_one_tracker_run(sqlite_uri):
    expected, backend = noise_project(samples=200), Mlflow(sqlite_uri)
    command = torchrun("--standalone", "--nproc-per-node", 2, "--max-restarts", 1)
    command += ["run", "noise.yaml", "load.args.fault=SIGKILL", *backend.track, "--json"]

    with started(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}) as process:
        printed, errors = process.communicate(timeout=240)

    assert process.returncode == 0, errors
    shown = json.loads(printed)
    run = trackeval.open_run(shown["path"])
    assert losses_of(run) == pytest.approx(expected, abs=1e-5)
    assert len(shown["attempts"]) == 2 and len(list(Path(".trackeval/runs").iterdir())) == 1
    (remote,) = backend.runs()
    assert [step for step, _, _ in backend.history(remote, "eval/loss")] == list(range(13))
    assert backend.succeeded(remote) and backend.finals(remote)["samples"] == 200


THREADS_AT_EXIT = """
import atexit, os, pathlib

@atexit.register
def note_threads():
    names = [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
    pathlib.Path(f"threads-{os.environ['RANK']}").write_text("".join(names))
"""


@pytest.mark.slow
def test_a_dry_run_under_torchrun_ends_well_in_every_process():
    """A thread of Gloo's that still frees a tensor while Python ends would abort the process."""
    noise_project(samples=9)
    Path("net.py").write_text(Path("net.py").read_text() + THREADS_AT_EXIT)
    command = torchrun("--standalone", "--nproc-per-node", 2)
    command += ["run", "noise.yaml", "--dry-run", "--json"]

    with started(command, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"}) as process:
        printed, errors = process.communicate(timeout=240)

    assert process.returncode == 0, errors
    assert json.loads(printed)["samples"] == 9
    for rank in range(2):  # Each group has one such thread, and the default group has been idle.
        assert Path(f"threads-{rank}").read_text().count("gloo_tcp_loop") == 1


@pytest.fixture
def machines():
    """Two network namespaces, joined by a cable."""
    if not shutil.which("ip") or os.geteuid():
        pytest.skip("needs root and iproute2")
    names = [f"te{os.getpid()}{side}" for side in "ab"]
    steps = [f"netns add {name}" for name in names]
    steps.append("link add eth0 netns {} type veth peer name eth0 netns {}".format(*names))
    for number, name in enumerate(names, 1):
        steps.append(f"-n {name} addr add 10.77.0.{number}/24 dev eth0")
        steps += [f"-n {name} link set {link} up" for link in ("eth0", "lo")]
    try:
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@contextlib.contextmanager
def on_machines(names, *arguments):
    with contextlib.ExitStack() as stack:
        processes = []
        for number, name in enumerate(names):
            command = ["ip", "netns", "exec", name]
            command += torchrun("--nnodes", 2, "--node-rank", number, "--master-addr", "10.77.0.1")
            options = {"cwd": name, "env": os.environ | {"GLOO_SOCKET_IFNAME": "eth0"}}
            processes.append(stack.enter_context(started([*command, *arguments], **options)))
        yield processes


@pytest.mark.slow
def test_a_machine_that_falls_silent_ends_the_job_and_the_other_resumes_alone(machines):
    expected, _ = (noise_project(Path(name), 400) for name in machines)
    settings, out = ("load.args={pause: 0.5}", "evaluate.parallel.timeout=12"), f"{machines[0]}/out"

    with on_machines(machines, "run", "noise.yaml", *settings, "--out", "out") as (first, second):
        wait_until(lambda: len(journal_steps(out)) > 2, 200)
        subprocess.run(["ip", "-n", machines[1], "link", "set", "eth0", "down"], check=True)
        errors = first.communicate(timeout=120)[1]
        second.communicate(timeout=120)

    assert first.returncode and second.returncode and "Process 0 lost" in errors
    stopped = trackeval.open_run(out)
    assert stopped.status == "interrupted" and 48 <= len(stopped.records()) < 400
    cli("run", f"{machines[0]}/noise.yaml", settings[0], "--out", out, "--resume")
    assert losses_of(trackeval.open_run(out)) == pytest.approx(expected, abs=1e-5)
    assert [step["step"] for step in journal_steps(out)] == list(range(25))


@pytest.mark.slow
def test_two_machines_that_share_no_folder(machines):
    """Each has its own copy of the project. One sweep shows agreement and then disagreement."""
    expected, _ = (noise_project(Path(name)) for name in machines)
    for number, name in enumerate(machines):
        weights = torch.load(f"{name}/model.pt")
        torch.save(weights | {"3.bias": torch.full((3,), float(number))}, f"{name}/other.pt")

    sweep = ["sweep", "noise.yaml", "model.pt", "other.pt", "--out", "out", "--json"]
    with on_machines(machines, *sweep) as processes:
        outputs = [process.communicate(timeout=240) for process in processes]

    shown = json.loads(outputs[0][0])
    assert outputs[1][0] == "" and not Path(machines[1], "out").exists()
    assert "Process 1 sees other weights" in shown["failed"][0]["error"]
    run = trackeval.open_run(shown["runs"][0]["path"])
    assert losses_of(run) == pytest.approx(expected, abs=1e-5)
    assert_same_run(run, trackeval.run(f"{machines[0]}/noise.yaml"))


@pytest.mark.slow
def test_a_file_that_differs_between_machines_only_in_its_content(monkeypatch):
    from tests.kit.workers import rendezvous as joining

    noise_project(Path("0"), 30)
    shutil.copytree("0", "1", copy_function=shutil.copyfile)
    shutil.copyfile("1/val/a/0003.png", "1/val/a/0000.png")
    join = joining.join_workers
    monkeypatch.setattr(
        joining, "join_workers", lambda *a: os.chdir(os.environ["RANK"]) or join(*a)
    )
    # Relative from here on, so that each process finds its own copy.
    monkeypatch.setattr("trackeval.config.reader._anchor", lambda value, *_: value)
    start_workers_by("fork", monkeypatch)

    with pytest.raises(TrackevalError, match=r"Process 1 sees other data.*same files"):
        trackeval.run("0/noise.yaml", [TWO])
