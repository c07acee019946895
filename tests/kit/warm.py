"""Uploaders and load checks, forked from a process that has done their imports, which take seconds.

They run the same code. Commands that a test starts as processes start theirs in the usual way.
"""

import multiprocessing
import os
import runpy
import subprocess
import sys
from types import SimpleNamespace

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "tests.kit.preloaded"])
_OWNER = os.getpid()


def _serve(orders, answers, environment):
    from trackeval.tracking import uploader

    os.setsid()
    os.environ.clear()
    os.environ.update(environment)
    for number, file in enumerate(
        (orders.fileno(), answers.fileno(), os.open(os.devnull, os.O_RDWR))
    ):
        os.dup2(file, number)
    sys.stdin = os.fdopen(0)
    uploader.main()
    os._exit(0)


class _Forked:
    def __init__(self, env):
        (orders, ours), (theirs, answers) = _CONTEXT.Pipe(False), _CONTEXT.Pipe(False)
        self.stdin = os.fdopen(os.dup(ours.fileno()), "wb")
        self.stdout = os.fdopen(os.dup(theirs.fileno()), "rb")
        self._process = _CONTEXT.Process(target=_serve, args=(orders, answers, env))
        self._process.start()
        self.kill, self.wait = self._process.kill, self._process.join
        for end in (orders, ours, theirs, answers):
            end.close()

    def poll(self):
        return self._process.exitcode


def _popen(command, **options):
    return (
        _Forked(options["env"]) if os.getpid() == _OWNER else subprocess.Popen(command, **options)
    )


def _run_module(command, folder, environment):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = command[2:]
    runpy.run_module(command[2], run_name="__main__")


def _run(command, *, cwd, env, **options):
    if os.getpid() != _OWNER:
        return subprocess.run(command, cwd=cwd, env=env, **options)
    process = _CONTEXT.Process(target=_run_module, args=(command, cwd, env))
    process.start()
    process.join()
    return subprocess.CompletedProcess(command, process.exitcode, "", "")


SUBPROCESS = SimpleNamespace(**(vars(subprocess) | {"Popen": _popen, "run": _run}))
