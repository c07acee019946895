"""Python processes that are forked from one that has done their imports, which take seconds.

They run the same code as new ones, with their own arguments, folder, variables and streams. What a
library reads only when it is imported, such as the Hub's address, needs a really new process.
"""

import atexit
import contextlib
import os
import pickle
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

STARTERS = ("trackeval.tracking.delivery", "trackeval.promotion.load_check")
"""The modules whose `subprocess` is replaced by `SUBPROCESS`."""
_ADDRESS = "TRACKEVAL_TEST_FORK_SERVER"
_ENVIRONMENT = dict(os.environ)  # As it is before any test changes it.


def _address():
    """Return the socket of the fork server, which starts at the first call."""
    if _ADDRESS not in _ENVIRONMENT:
        folder = tempfile.mkdtemp(dir="/tmp")  # A socket's path must be short.
        _ENVIRONMENT[_ADDRESS] = f"{folder}/socket"
        with socket.socket(socket.AF_UNIX) as listener:
            listener.bind(_ENVIRONMENT[_ADDRESS])
            listener.listen()
            server = subprocess.Popen(
                [sys.executable, "-m", "tests.kit.fork_server", str(listener.fileno())],
                cwd=Path(__file__).parents[2],
                env=_ENVIRONMENT,
                stdin=subprocess.PIPE,  # It ends when this closes.
                stdout=subprocess.DEVNULL,
                pass_fds=[listener.fileno()],
            )
        atexit.register(shutil.rmtree, folder)
        atexit.register(server.stdin.close)
    return _ENVIRONMENT[_ADDRESS]


def _receive(server):
    number = server.recv(4, socket.MSG_WAITALL)
    assert number, "the fork server has died"
    return int.from_bytes(number, signed=True)


class Process:
    """As much of `subprocess.Popen` as is needed, for a command of Python with `-m` or `-c`."""

    def __init__(self, command, *, cwd=".", env=None, text=False, **streams):
        self.returncode, theirs = None, []
        for name, ours, mode in (("stdin", 1, "wb"), ("stdout", 0, "rb"), ("stderr", 0, "rb")):
            if streams.get(name) == subprocess.PIPE:
                ends = os.pipe()
                setattr(self, name, os.fdopen(ends[ours], mode[0] if text else mode))
                theirs.append(ends[1 - ours])
            else:
                setattr(self, name, None)
                theirs.append(os.open(os.devnull, os.O_RDWR))
        server = socket.socket(socket.AF_UNIX)
        server.connect(_address())
        socket.send_fds(server, [b"."], theirs)
        for file in theirs:
            os.close(file)
        order = list(map(str, command[1:])), Path(cwd).absolute(), dict(env or os.environ)
        server.sendall(pickle.dumps(order))
        self.pid = _receive(server)
        self._watcher = threading.Thread(target=self._watch, args=[server], daemon=True)
        self._watcher.start()

    def _watch(self, server):
        with server:
            self.returncode = _receive(server)

    def wait(self, timeout=None):
        self._watcher.join(timeout)
        if self.returncode is None:
            raise subprocess.TimeoutExpired(str(self.pid), timeout)
        return self.returncode

    def poll(self):
        return self.returncode

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    def communicate(self, timeout=None):
        with self.stdout, self.stderr, ThreadPoolExecutor() as pool:
            outputs = [pool.submit(stream.read) for stream in (self.stdout, self.stderr)]
            try:
                self.wait(timeout)
            finally:
                self.kill()
            return tuple(each.result() for each in outputs)


def start(command, *, cwd=".", env=None):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return Process(command, cwd=cwd, env=env, text=True, **pipes)


def run(command, *, cwd=".", env=None, check=False, timeout=None, **_):
    """Like `subprocess.run`, with the output always captured as text."""
    process = start(command, cwd=cwd, env=env)
    stdout, stderr = process.communicate(timeout)
    assert not (check and process.returncode), stdout + stderr
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


SUBPROCESS = SimpleNamespace(**(vars(subprocess) | {"Popen": Process, "run": run}))
