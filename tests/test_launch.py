"""The launcher names the process that died, and nothing of the caller's can hurt a worker."""

import functools
import gc
import os
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.distributed.launcher import api

from tests.kit.processes import noise_project
from tests.kit.project import spawn
from tests.kit.storage import Progress
from tests.kit.workers import Evaluate, Layout, launch, launcher, load_rows
from tests.kit.workers import start as layouts
from trackeval import TrackevalError

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(autouse=True, scope="module")
def _libraries_frozen():
    """Here the collector is left as a user's program has it."""
    gc.unfreeze()


def start(job, processes=2):
    return launch(job, Layout(processes), "cpu", 120, Progress(), fresh=True)


def killing(rank):
    def job(group, _progress):
        if group.rank == rank:
            os.kill(os.getpid(), signal.SIGKILL)
        group.gather(lambda: None, len)

    return job


@pytest.mark.slow
@pytest.mark.parametrize("rank", range(3))
def test_a_launcher_that_looks_late_still_names_the_process_that_died(rank, monkeypatch):
    slow = functools.partial(api.LaunchConfig, monitor_interval=1)
    monkeypatch.setattr(api, "LaunchConfig", slow)
    with pytest.raises(TrackevalError, match=rf"Process {rank} died \(SIGKILL\)"):
        start(killing(rank), 3)


@pytest.mark.slow
def test_a_death_prints_no_traceback():
    noise_project(samples=200)
    settings = ["evaluate.parallel.processes=2", "load.args={fault: SIGKILL}"]
    done = subprocess.run(
        [sys.executable, "-m", "trackeval", "run", "noise.yaml", *settings],
        env={**os.environ, "TRACKEVAL_DEBUG": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "Process 1 died (SIGKILL)" in done.stderr
    assert "Traceback" not in done.stderr


@pytest.mark.slow
def test_a_failed_launch_does_not_keep_the_launchers_server_alive():
    def servers():
        names = (path.read_text() for path in Path("/proc/self/task").glob("*/comm"))
        return sum(name.startswith("pt_tcpstore") for name in names)

    gc.collect()
    before = servers()
    store = torch.distributed.TCPStore("127.0.0.1", 0, is_master=True)
    store.set("the thread", "runs")
    assert servers() == before + 1

    with pytest.raises(TrackevalError, match="died") as kept:
        start(killing(0))
    assert kept.value and servers() == before + 1


class Garbage:
    """Stands for an object whose destructor joins a thread, which a fork does not have."""

    def __init__(self):
        self.cycle, self.home = self, os.getpid()

    def __del__(self):
        if os.getpid() != self.home:
            os.kill(os.getpid(), signal.SIGKILL)


class Collecting:
    def __getitem__(self, row):
        gc.collect()
        return row


def in_workers():
    return start(lambda group, _: group.gather(lambda: Collecting()[group.rank], list))


def in_a_loader():
    like = torch.utils.data.DataLoader([], num_workers=1)
    return next(load_rows(Collecting(), [[0, 1]], like))


@pytest.mark.slow
@pytest.mark.parametrize("forking", [in_workers, in_a_loader])
@pytest.mark.parametrize("caller_froze", [False, True])
def test_a_fork_does_not_collect_its_parents_garbage(forking, caller_froze):
    gc.unfreeze()
    gc.disable()
    try:
        if caller_froze:
            gc.freeze()
        Garbage()
        assert forking() == [0, 1]
        assert bool(gc.get_freeze_count()) == caller_froze
    finally:
        gc.unfreeze()
        gc.enable()


@pytest.mark.parametrize(
    ("gpus", "settings", "processes"),
    [
        (4, {}, 4),
        (1, {}, 1),
        (4, {"device": "cpu"}, 1),
        (4, {"device": "cuda:2"}, 1),
        (5, {"parallel": {"tensor": 2}}, 4),
        (4, {"parallel": {"processes": 3}}, 3),
    ],
)
def test_by_default_each_gpu_gets_a_process(gpus, settings, processes, monkeypatch):
    """The GPUs are pretended, as is a program that has not imported torch."""
    for number in range(gpus):
        Path(f"nvidia{number}").touch()
    monkeypatch.setattr(layouts, "Path", lambda _: Path())
    monkeypatch.setattr(layouts, "sys", SimpleNamespace(modules={}))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    assert layouts.choose_layout(Evaluate.model_validate(settings), None).processes == processes


@pytest.mark.slow
def test_a_forked_worker_can_still_start_cuda():
    noise_project(samples=40)
    with Path("net.py").open("a") as file:
        file.write("\nopen('forks', 'a').write(f'{torch.cuda._is_in_bad_fork()} ')\n")
    process = spawn("run", "noise.yaml", "evaluate.parallel.processes=2")
    _, errors = process.communicate()
    assert process.returncode == 0, errors
    assert Path("forks").read_text().split() == ["False", "False"]


@pytest.mark.parametrize(
    ("device", "method"), [("auto", "spawn"), ("cuda", "spawn"), ("cpu", "fork")]
)
def test_workers_that_may_use_a_gpu_are_never_forked(device, method, monkeypatch):
    Path("nvidiactl").touch()
    monkeypatch.setattr(launcher, "_GPU_DRIVERS", ["nvidiactl"])
    assert launcher._start_method(Layout(2), device, fresh=True) == method


SPAWNED_LOADER = """
import torch
from beside import COLOURS

class Colours(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, row):
        return COLOURS[row % 3].view(3, 1, 1), row % 3

def loader():
    return torch.utils.data.DataLoader(Colours(), 2, num_workers=1, multiprocessing_context="spawn")
"""


@pytest.mark.slow
def test_a_spawned_loader_worker_finds_the_users_file(project):
    Path("code").mkdir()
    Path("code/beside.py").write_text("import torch\nCOLOURS = torch.eye(3)\n")
    Path("code/data.py").write_text(SPAWNED_LOADER)
    run = project.run("data.source=code/data.py:loader", "data.preprocess={}")
    assert (run.samples, run.metrics["accuracy"]) == (6, 1)
