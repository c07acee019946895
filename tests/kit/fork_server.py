"""The process that `warm.py` forks from. It reports each fork's id, and later its exit code."""

import contextlib
import gc
import importlib
import os
import pickle
import runpy
import select
import signal
import socket
import sys
import threading
import traceback
from pathlib import Path

from PIL import Image
from sqlalchemy.orm import configure_mappers

from tests.kit import warm
from trackeval.runs.manifest import Manifest

MODULES = [
    *(
        f"trackeval.tracking.{name}"
        for name in ("mlflow_database", "mlflow_tracker", "wandb_tracker")
    ),
    *(f"mlflow.store.{name}.sqlalchemy_store" for name in ("tracking", "model_registry")),
    *("trackeval.promotion.stored_model", "trackeval.tasks.example", "mlflow.pyfunc"),
    *("trackeval.cli.app", "trackeval.commands.run", "trackeval.commands.promote"),
    *("timm", "transformers.modeling_utils", "transformers.models.auto.modeling_auto"),
    *("transformers.models.auto.tokenization_auto", "transformers.models.bert.modeling_bert"),
]


def start_others_warm():
    for name in warm.STARTERS:
        with contextlib.suppress(ModuleNotFoundError):  # An older release lacks one.
            importlib.import_module(name).subprocess = warm.SUBPROCESS


def preload():
    gc.disable()
    for name in MODULES:
        importlib.import_module(name)
    start_others_warm()
    Image.init()
    configure_mappers()
    Manifest.model_rebuild()
    gc.freeze()  # Or each fork's first collection would search, and so copy, all of that.
    gc.enable()


def become(arguments, folder, environment):
    """Do what `python ARGUMENTS` would."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    # The streams that were made for the server's own files would try to seek in a pipe.
    sys.stdin, sys.stdout, sys.stderr = os.fdopen(0), os.fdopen(1, "w"), os.fdopen(2, "w", 1)
    search = [each for each in environment.get("PYTHONPATH", "").split(os.pathsep) if each]
    sys.path[:0] = search if arguments[0] == "-P" else [str(folder), *search]
    loaded = Path(sys.modules["trackeval"].__file__).parent
    found = (Path(each, "trackeval") for each in search)
    if next(filter(Path.is_dir, found), loaded) != loaded:  # The release's code, or a faulty copy.
        for name in [name for name in sys.modules if name.partition(".")[0] == "trackeval"]:
            del sys.modules[name]
        start_others_warm()
    option, subject, *rest = arguments[arguments[0] == "-P" :]
    sys.argv = [subject, *rest]
    if option == "-m":
        sys.modules.pop(subject, None)
        runpy.run_module(subject, run_name="__main__")
    else:
        exec(subject, {"__name__": "__main__"})


def exit_code_of(order):
    try:
        become(*order)
    except SystemExit as stop:
        return stop.code or 0
    except BaseException:
        traceback.print_exc()
        return 1
    return 0


def report(client, pid):
    with client, contextlib.suppress(OSError):
        client.sendall(pid.to_bytes(4))
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        client.sendall(code.to_bytes(4, signed=True))


def serve(listener):
    while sys.stdin not in select.select([sys.stdin, listener], [], [])[0]:
        client, _ = listener.accept()
        _, streams, _, _ = socket.recv_fds(client, 1, 3)
        with client.makefile("rb") as file:
            order = pickle.load(file)
        if not (pid := os.fork()):
            os.setsid()
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for number, stream in enumerate(streams):
                os.dup2(stream, number)
                os.close(stream)
            code = exit_code_of(order)
            sys.stdout.flush()
            os._exit(code)
        for stream in streams:
            os.close(stream)
        threading.Thread(target=report, args=(client, pid), daemon=True).start()


if __name__ == "__main__":
    preload()
    serve(socket.socket(fileno=int(sys.argv[1])))
    os._exit(0)
