"""Timing whole commands in turn, each in an empty folder with trackeval's caches cold."""

import contextlib
import itertools
import json
import os
import sys
import tempfile
import time
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import psutil

Command = list[Any]

_TICK_SECONDS = 0.05
_TICKS_PER_SAMPLE = 40  # Adding up a process's pages takes time from it.


@dataclass
class Timing:
    seconds: list[float] = field(default_factory=list)
    peaks: list[int] = field(default_factory=list)
    """Summed over the process tree, with shared pages counted once."""
    children_cpu: list[float] = field(default_factory=list)
    """The CPU seconds of the processes that the command started."""
    largest: int = 0
    """The most that the first process ever held, however briefly."""
    folder: Path = Path()
    outputs: list[str] = field(default_factory=list)
    """What the last round's commands printed."""
    last_outputs: list[str] = field(default_factory=list)
    """What the last command printed in each round."""

    @property
    def time(self) -> float:
        return median(self.seconds)

    @property
    def memory(self) -> float:
        return median(self.peaks)

    def json(self) -> Any:
        return json.loads(self.outputs[-1])


class _Finished(NamedTuple):
    peak: int
    largest: int
    children_cpu: float
    stdout: str


def ours(*arguments: Any) -> Command:
    return [sys.executable, "-m", "trackeval", *arguments, "--json"]


def race(
    contenders: dict[str, list[Command]], rounds: int, scratch: Path, warm: Collection[str] = ()
) -> dict[str, Timing]:
    """Run each contender's commands, one contender after the other, `rounds` times over.

    One that is `warm` gets the folder, the store and the caches that the one before it has left.
    """
    timings, folder = {name: Timing() for name in contenders}, scratch
    for _ in range(rounds):
        for name, commands in contenders.items():
            folder = folder if name in warm else Path(tempfile.mkdtemp(dir=scratch))
            timing, started = timings[name], time.perf_counter()
            done = [_run(each, folder) for each in commands]
            timing.seconds.append(time.perf_counter() - started)
            timing.peaks.append(max(each.peak for each in done))
            timing.children_cpu.append(sum(each.children_cpu for each in done))
            timing.largest = max(timing.largest, *(each.largest for each in done))
            timing.folder, timing.outputs = folder, [each.stdout for each in done]
            timing.last_outputs.append(timing.outputs[-1])
    for name, timing in timings.items():
        every = ", ".join(f"{seconds:.1f}" for seconds in timing.seconds)
        print(f"  {name}: {timing.time:.1f} s ({every}), {timing.memory / 1e6:,.0f} MB", flush=True)
    return timings


def _run(command: Command, folder: Path) -> _Finished:
    theirs = ("MLFLOW_", "WANDB_", "OMP_", "TRACKEVAL_")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(theirs)}
    kept |= {"TRACKEVAL_CACHE": str(folder / "cache"), "MLFLOW_DISABLE_TELEMETRY": "true"}
    with (folder / "stdout").open("w") as stdout, (folder / "stderr").open("w") as stderr:
        process = psutil.Popen(
            list(map(str, command)), cwd=folder, env=kept, stdout=stdout, stderr=stderr
        )
    peak = largest = 0
    for tick in itertools.count():
        time.sleep(_TICK_SECONDS)
        if os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            break  # It is not reaped yet, so its times can still be read.
        with contextlib.suppress(psutil.Error, OSError, IndexError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            largest = 1024 * int(status.split("VmHWM:")[1].split()[0])
            if tick % _TICKS_PER_SAMPLE == 0:
                tree = [process, *process.children(recursive=True)]
                peak = max(peak, sum(each.memory_full_info().pss for each in tree))
    times = process.cpu_times()
    if process.wait():
        sys.exit(f"{command} failed:\n{(folder / 'stderr').read_text()[-3000:]}")
    children_cpu = times.children_user + times.children_system
    return _Finished(peak, largest, children_cpu, (folder / "stdout").read_text())
