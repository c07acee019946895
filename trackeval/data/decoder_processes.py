"""Decoding images in other processes, so that many cores need not share the interpreter's lock.

Pillow releases the lock while it decodes and resizes, but the Python around that would limit all
threads together to the rate of a few. So each reading thread gets a process of its own. It imports
no torch, and talks through pipes, since containers lack shared memory.
"""

import itertools
import os
import pickle
import subprocess
import sys
import threading
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any

from PIL import Image, ImageFile

from trackeval.data.pixels import decoded
from trackeval.predict.cache import Arrays
from trackeval.predict.framing import Framing
from trackeval.runs.provenance import cores

FEWEST_CORES = 4
FEWEST_IMAGES = 500
"""How many images are decoded before a process is started, which costs as much as 100."""
_PIPE_BYTES = 1 << 19


class DecoderProcesses:
    """One process for each thread that asks. It ends with the thread."""

    def __init__(self, steps: object) -> None:
        """Prepare to decode with these steps, except a transformers processor's: it needs torch."""
        settings = steps.model_dump() if isinstance(steps, Framing) else None
        self._setup = settings, ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS
        self._is_off = settings is None or cores() < FEWEST_CORES
        self._asked, self._local = itertools.count(1), threading.local()

    def decoded(self, content: bytes) -> Arrays | None:
        """Decode an image in this thread's process, or return None to leave it to the caller."""
        is_reader = threading.current_thread() is not threading.main_thread()
        if self._is_off or not is_reader or next(self._asked) <= FEWEST_IMAGES:
            return None
        try:
            if not hasattr(self._local, "process"):
                self._local.process = _Process()
                self._local.process.ask(self._setup)
            found: Arrays | None = self._local.process.ask(content)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._is_off = True
            return None
        return found


class _Process:
    def __init__(self) -> None:
        search = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
        self._child: Any = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(search), "OPENBLAS_NUM_THREADS": "1"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            pipesize=_PIPE_BYTES,
        )
        weakref.finalize(self, _end, self._child)

    def ask(self, message: object) -> Any:
        _send(message, self._child.stdin)
        return pickle.load(self._child.stdout)


def _end(child: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), child:
        child.kill()


def _send(message: object, pipe: Any) -> None:
    pipe.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
    pipe.flush()


def _serve() -> None:
    """Answer until the pipe closes, which ends this process with an EOFError."""
    asked, answers = sys.stdin.buffer, sys.stdout.buffer
    settings, ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = pickle.load(asked)
    steps, answer = Framing(**settings), None
    while True:
        _send(answer, answers)
        content, answer = pickle.load(asked), None
        with suppress(Exception):
            answer = decoded(content, steps)


if __name__ == "__main__":
    _serve()
