"""The process that tails runs' journals into one tracker, one run after another.

It is started with the evaluation, so that the tracker's import overlaps the model's loading, and
by `sync`. It reads JSON lines: the destination, and later each run folder. It answers with a line
once it is `ready`, once it has `contacted` the tracker, and as each run is `delivered` or given up.
What it delivers is written to the run's sync state, and its parent may kill it at any moment.
"""

import contextlib
import importlib
import json
import os
import queue
import sys
import threading
import time
from itertools import chain, repeat
from pathlib import Path
from typing import TextIO

from filelock import FileLock

from trackeval.errors import TrackevalError
from trackeval.runs.journal import JournalReader
from trackeval.runs.run import MANIFEST, StoredRun
from trackeval.runs.sync_state import SyncState
from trackeval.tracking.base import Labels, Tracker
from trackeval.tracking.destinations import Destination
from trackeval.utils.secrets import redacted_error
from trackeval.utils.startup import collect_rarely

_TRACKERS = {
    "mlflow": ("trackeval.tracking.mlflow_tracker", "MlflowTracker"),
    "wandb": ("trackeval.tracking.wandb_tracker", "WandbTracker"),
}
_POLL_SECONDS = 0.1
_SEND_SECONDS = (1, 2, 3, 4, 5)  # The last is repeated. Each request costs the run some CPU time.
_STEPS_PER_REQUEST = 250
_PAUSES = (0.5, 1, 2, 4)  # Once the run has ended, this many retries in a row and no more.


class Uploader:
    """Delivers one run, and retries for as long as it is running and a little longer."""

    def __init__(self, tracker: Tracker, destination: Destination, folder: Path, labels: Labels):
        self._tracker, self._destination = tracker, destination
        self._folder, self._labels = folder, labels
        self._journal = JournalReader(folder)
        self._state: SyncState = destination.state(folder)

    def deliver(self) -> None:
        failures, furthest = 0, self._state.cursor
        while True:
            try:
                self._attempt()
                return
            except Exception as error:
                self._state.error = explain(error, self._destination)
                self._state.save(self._folder)
                if isinstance(error, TrackevalError) or self._tracker.is_refusal(error):
                    return
            if self._state.cursor > furthest:
                failures, furthest = 0, self._state.cursor
            if self._is_running():
                self._wait_while_running(_PAUSES[-1])
            elif failures < len(_PAUSES):
                time.sleep(_PAUSES[failures])
                failures += 1
            else:
                return

    def _attempt(self) -> None:
        state, tracker = self._state, self._tracker
        ended, steps = not self._is_running(), len(self._journal.steps())
        current = state.status in (None, StoredRun(self._folder).status) and state.cursor == steps
        if ended and current and (state.offline or (state.synced and self._is_held())):
            state.error = None
            state.save(self._folder)
            return
        state.synced = state.offline = False
        tracker.open(StoredRun(self._folder), self._labels, state)
        state.save(self._folder)
        pauses = chain(_SEND_SECONDS, repeat(_SEND_SECONDS[-1]))
        while self._is_running():
            self._send_new_steps()
            self._wait_while_running(next(pauses))
        self._send_new_steps()
        tracker.finish(run := StoredRun(self._folder), self._journal.read())
        if not self._is_held():
            state.cursor = 0
            raise RuntimeError("the tracker accepted the run, but does not return all of it")
        state.synced, state.error, state.status = not state.offline, None, run.status
        state.save(self._folder)

    def _send_new_steps(self) -> None:
        steps, state = self._journal.steps(), self._state
        while chunk := steps[state.cursor : state.cursor + _STEPS_PER_REQUEST]:
            self._tracker.send(chunk)
            state.cursor += len(chunk)
            state.save(self._folder)

    def _is_held(self) -> bool:
        return self._tracker.holds(StoredRun(self._folder), self._journal.steps(), self._state)

    def _is_running(self) -> bool:
        return StoredRun(self._folder).status == "running"

    def _wait_while_running(self, seconds: float) -> None:
        """Sleep for so long, or until the manifest shows that the run has ended."""
        until, manifest = time.monotonic() + seconds, self._folder / MANIFEST
        seen = None
        while time.monotonic() < until:
            stamp = (status := manifest.stat()).st_ino, status.st_mtime_ns
            if stamp != seen and not self._is_running():
                return
            seen = stamp
            time.sleep(_POLL_SECONDS)


def explain(error: Exception, destination: Destination) -> str:
    text = redacted_error(error, *destination.settings.values())
    for name, value in destination.settings.items():
        if "${env:" in (written := destination.stored[name]):
            # Clients quote parts of an address, so no wording of theirs is safe to keep.
            hidden = f"{type(error).__name__} from {written}"
            text = text.replace(value, written) if name != "uri" else hidden
    return text


def main() -> None:
    collect_rarely()
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # Whatever a client prints must not be taken for an answer.
    job = json.loads(sys.stdin.readline())
    destination = Destination(**job["destination"])
    try:
        module, name = _TRACKERS[destination.tracker]
        kind = getattr(importlib.import_module(module), name)
        tracker: Tracker = kind(destination.settings)
    except Exception as error:
        _answer(answers, "ready", explain(error, destination), fatal=True)
        return
    _answer(answers, "ready")
    try:
        tracker.contact()
        _answer(answers, "contacted")
    except Exception as error:
        _answer(
            answers, "contacted", explain(error, destination), isinstance(error, TrackevalError)
        )
    orders: queue.Queue[str] = queue.Queue()
    threading.Thread(target=_take_orders, args=(orders, job["timeout"]), daemon=True).start()
    for order in map(json.loads, iter(orders.get, "")):
        folder = Path(order["folder"])
        with FileLock(destination.state(folder).path(folder).with_suffix(".lock")):
            Uploader(tracker, destination, folder, Labels(**order["labels"])).deliver()
        _answer(answers, "delivered")


def _answer(answers: TextIO, stage: str, problem: str | None = None, fatal: bool = False) -> None:
    with contextlib.suppress(BrokenPipeError):
        answers.write(json.dumps({"stage": stage, "problem": problem, "fatal": fatal}) + "\n")


def _take_orders(orders: queue.Queue[str], timeout: float) -> None:
    """Queue the parent's orders. Once it is gone, allow `timeout` to deliver, then exit."""
    for line in sys.stdin:
        orders.put(line)
    orders.put("")
    time.sleep(timeout)
    os._exit(1)


if __name__ == "__main__":
    main()
    os._exit(0)  # The clients' exit handlers can wait on a dead server.
