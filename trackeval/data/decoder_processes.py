"""Reading images in other processes, so that many cores need not share the interpreter's lock.

Pillow and hashlib release the lock, but taking it back a dozen times for each image would limit all
threads together to the rate of a few, and hold up the one that drives the GPU. So each reading
thread gets a process of its own, which it asks for a whole batch. That process imports no torch,
and answers through a socket, since containers lack shared memory.
"""

import os
import pickle
import socket
import subprocess
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFile

from trackeval.data.image_properties import ImageProperties
from trackeval.data.pixels import Decode, PixelDecoder
from trackeval.predict.digests import content_hash
from trackeval.predict.framing import Framing
from trackeval.runs.provenance import cores
from trackeval.utils.disk_cache import DiskCache, LentCache
from trackeval.utils.startup import keep_freed_memory

FEWEST_CORES = 4
FEWEST_IMAGES = 500
"""How many images are read before a process is started, which costs as much as 100."""

Answer = tuple[NDArray[Any], ImageProperties, str, Counter[str]]
"""An image's pixels, its properties, its file's hash, and the notes on its decoding."""


class DecoderProcesses:
    """One process for each thread that asks. It ends with the thread."""

    def __init__(self, steps: object, disk: DiskCache | None) -> None:
        """Prepare to decode with these steps, except a transformers processor's: it needs torch."""
        settings = steps.model_dump() if isinstance(steps, Framing) else None
        switches = ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS
        self._setup, self._disk = (settings, disk and disk.folder, *switches), disk
        self._is_off = settings is None or cores() < FEWEST_CORES
        self._asked, self._local = 0, threading.local()

    def read(self, files: Sequence[str | bytes]) -> list[Answer | None]:
        """Read files, given by their paths or contents. None leaves one to the caller."""
        self._asked += len(files)
        is_reader = threading.current_thread() is not threading.main_thread()
        if files and is_reader and not self._is_off and self._asked > FEWEST_IMAGES:
            try:
                return self._ask(files)
            except (OSError, EOFError):
                self._is_off = True
        return [None] * len(files)

    def _ask(self, files: Sequence[str | bytes]) -> list[Answer | None]:
        if not hasattr(self._local, "process"):
            self._local.process = _start()
            self._local.process.send(self._setup)
        answer = self._local.process.ask(files)
        while isinstance(answer, int):  # It asks for so many bytes of the cache.
            answer = self._local.process.ask(self._disk and self._disk.reserve(answer))
        return list(answer)


class _Channel:
    """Sends objects through a socket. Their arrays arrive in one read, without the lock."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    def ask(self, message: object) -> Any:
        self.send(message)
        return self.receive()

    def send(self, message: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        head = pickle.dumps(message, 5, buffer_callback=buffers.append)
        parts = [memoryview(head), *(each.raw() for each in buffers)]
        self._connection.sendall(np.array([len(parts), *map(len, parts)], np.int64).data)
        for part in parts:
            self._connection.sendall(part)

    def receive(self) -> Any:
        count = self._read(8).view(np.int64).item()
        ends = [0, *accumulate(self._read(8 * count).view(np.int64).tolist())]
        content = self._read(ends[-1]).data
        head, *buffers = (content[start:end] for start, end in pairwise(ends))
        return pickle.loads(head, buffers=buffers)

    def _read(self, size: int) -> NDArray[np.uint8]:
        content, filled = np.empty(size, np.uint8), 0
        while rest := content[filled:].data:
            if not (count := self._connection.recv_into(rest, 0, socket.MSG_WAITALL)):
                raise EOFError
            filled += count
        return content


def _start() -> _Channel:
    search = [str(Path(__file__).parents[2]), *filter(None, sys.path)]
    ours, theirs = socket.socketpair()
    weakref.finalize(channel := _Channel(ours), ours.close)
    for each in (ours, theirs):
        each.setblocking(True)  # The user's program may have set a default timeout.
    with theirs:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(search), "OPENBLAS_NUM_THREADS": "1"},
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
    weakref.finalize(channel, _end, child)
    return channel


def _end(child: "subprocess.Popen[bytes]") -> None:
    with suppress(OSError), child:
        child.kill()


def _serve() -> None:
    """Answer until the socket closes, which ends this process with an EOFError."""
    keep_freed_memory()
    parent = _Channel(socket.socket(fileno=sys.stdin.fileno()))
    settings, folder, ImageFile.LOAD_TRUNCATED_IMAGES, Image.MAX_IMAGE_PIXELS = parent.receive()
    decoder = PixelDecoder(Framing(**settings), folder and LentCache(folder, parent.ask))
    while True:
        with decoder.batch() as decode:
            answers = [_answer(decode, file) for file in parent.receive()]
        parent.send(answers)


def _answer(decode: Decode, file: str | bytes) -> Answer | None:
    with suppress(Exception):  # The caller meets the same fault, and reports it.
        content = file if isinstance(file, bytes) else Path(file).read_bytes()
        digest, notes = content_hash(content), Counter[str]()
        return *decode(content, digest, notes), digest, notes
    return None


if __name__ == "__main__":
    _serve()
