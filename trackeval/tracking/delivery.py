"""Starting uploaders and waiting for them, never past the deadline."""

import contextlib
import json
import operator
import os
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

from trackeval.errors import TrackevalError
from trackeval.runs.journal import now_ms
from trackeval.runs.manifest import Manifest
from trackeval.runs.run import StoredRun
from trackeval.runs.sync_state import SyncState
from trackeval.tracking import mlflow_store
from trackeval.tracking.base import Labels
from trackeval.tracking.destinations import Destination
from trackeval.utils.secrets import ENV_REFERENCE, is_secret_name, redact

_IMPORT_SECONDS = 60
_ENDED_EARLY = "its delivery process ended early"
# trackeval may be running from a checkout, which only this process's own path leads to.
_START = (
    "import runpy, sys; sys.path.append(sys.argv.pop()); "
    "runpy.run_module('trackeval.tracking.uploader', run_name='__main__')"
)
# These would tie the uploader to a tracker run, sweep or service of the user's own process.
_INHERITED_RUN = (
    *("MLFLOW_RUN_ID", "WANDB_RUN_ID", "WANDB_RESUME", "WANDB_RESUME_FROM", "WANDB_FORK_FROM"),
    *("WANDB_SERVICE", "WANDB_SWEEP_ID", "WANDB_SWEEP_PARAM_PATH", "WANDB_LAUNCH"),
)


def labels_for(manifest: Manifest, *, fill_in: bool = False) -> Labels:
    """Name and tag the tracker's run. Only the user's own words have references filled in."""
    track = manifest.pipeline.get("track", {})

    def filled(text: str) -> str:
        names = [n for n in ENV_REFERENCE.findall(text) if fill_in and not is_secret_name(n)]
        for name in names:
            text = text.replace(f"${{env:{name}}}", redact(os.environ.get(name, "")))
        return text

    tags = {name: filled(value) for name, value in track.get("tags", {}).items()}
    return Labels(filled(track.get("run_name") or manifest.model.name), tags)


class _UploaderProcess:
    """The parent's end of one uploader: it sends orders, and collects the answers."""

    def __init__(self, destination: Destination, timeout: float) -> None:
        self.destination, self.delivered = destination, 0
        inherited = {k: v for k, v in os.environ.items() if k not in _INHERITED_RUN}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", _START, Path(__file__).parents[2]],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # The clients' logs may quote credentials.
            env=mlflow_store.ENVIRONMENT | inherited | {"OMP_NUM_THREADS": "1"},
            start_new_session=True,  # Ctrl-C is for the evaluation; its end is still delivered.
        )
        self._answers: queue.Queue[dict[str, Any]] = queue.Queue()
        threading.Thread(target=self._listen, daemon=True).start()
        self.tell({"destination": asdict(destination), "timeout": timeout})

    def tell(self, message: Mapping[str, Any]) -> None:
        assert self.process.stdin is not None
        with contextlib.suppress(OSError):  # An uploader that died shows in its sync state.
            self.process.stdin.write(json.dumps(message).encode() + b"\n")
            self.process.stdin.flush()

    def answer(self, seconds: float) -> dict[str, Any] | None:
        try:
            return self._answers.get(timeout=seconds)
        except queue.Empty:
            return None

    def stop(self) -> None:
        assert self.process.stdin is not None
        self.process.kill()
        self.process.wait()
        with contextlib.suppress(OSError):
            self.process.stdin.close()

    def _listen(self) -> None:
        assert self.process.stdout is not None
        with self.process.stdout as lines:
            for line in lines:
                if (answer := json.loads(line))["stage"] == "delivered":
                    self.delivered += 1
                else:
                    self._answers.put(answer)
        self._answers.put({"problem": _ENDED_EARLY, "fatal": False})


class Delivery:
    """One uploader for each destination, from `with` until the end of the block."""

    def __init__(self, destinations: Sequence[Destination], timeout: float) -> None:
        self._destinations, self._timeout = destinations, timeout
        self._folders: list[Path] = []
        self.trackers = [destination.tracker for destination in destinations]

    def __enter__(self) -> Self:
        self._uploaders = [_UploaderProcess(each, self._timeout) for each in self._destinations]
        return self

    def __exit__(self, *_: object) -> None:
        for uploader in self._uploaders:
            uploader.stop()

    def check(self, patience: float) -> dict[str, str | None]:
        """Raise for a configuration that can never work, and return each tracker's outage.

        A tracker that has not answered within `patience` seconds is left out.
        """
        problems: dict[str, str | None] = {}
        for uploader in self._uploaders:
            answer = uploader.answer(_IMPORT_SECONDS)
            if answer and not answer["problem"]:
                answer = uploader.answer(patience)
            if answer and answer["fatal"]:
                raise TrackevalError(f"track.{uploader.destination.tracker}: {answer['problem']}.")
            if answer:
                problems[uploader.destination.tracker] = answer["problem"]
        return problems

    def start(self, folder: Path, labels: Labels, *, as_latest: bool = True) -> None:
        self._folders.append(folder)
        for uploader in self._uploaders:
            state = uploader.destination.state(folder)
            state.used = now_ms() if as_latest else state.used
            if StoredRun(folder).status == "running":
                state.synced = state.offline = False
            state.save(folder)
            uploader.tell({"folder": str(folder), "labels": asdict(labels)})

    def has_delivered(self, folder: Path) -> bool:
        return all(each.state(folder).whole for each in self._destinations)

    def wait(
        self, seconds: float, *, while_advancing: bool = False
    ) -> list[tuple[Path, SyncState]]:
        """Return the runs and destinations that still lack something. Each run gets `seconds`."""
        deadline, furthest = 0.0, None
        runs = len(self._folders)
        while any(c.delivered < runs and c.process.poll() is None for c in self._uploaders):
            reached = [self._progress(uploader, while_advancing) for uploader in self._uploaders]
            if furthest is None or any(map(operator.gt, reached, furthest)):
                deadline, furthest = time.monotonic() + seconds, reached
            if time.monotonic() >= deadline:
                break
            time.sleep(0.05)
        lacking = []
        for uploader in self._uploaders:
            ended = uploader.process.poll() is not None
            reason = _ENDED_EARLY if ended else f"not confirmed within {seconds:g} s"
            uploader.stop()
            for number, folder in enumerate(self._folders):
                state = uploader.destination.state(folder)
                if number >= uploader.delivered or not state.whole:
                    state.error = state.error or reason
                    state.save(folder)
                    lacking.append((folder, state))
        return lacking

    def _progress(self, uploader: _UploaderProcess, in_steps: bool) -> tuple[int, int]:
        """Count the runs that have arrived, and with `in_steps` the next one's steps and files."""
        done = uploader.delivered
        states = [uploader.destination.state(folder) for folder in self._folders[: done + 1]]
        accepted = states[-1].cursor + states[-1].files
        return sum(each.whole for each in states[:done]), accepted if in_steps else 0
