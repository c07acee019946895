"""Starting several processes on this machine, with torchrun's own launcher."""

import logging
import os
import pickle
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import psutil

from trackeval.distributed.group import Layout, ProcessGroup, Result
from trackeval.errors import ProcessError, TrackevalError, brief
from trackeval.runs.provenance import cores
from trackeval.utils.forking import hiding_garbage
from trackeval.utils.progress import Progress, log
from trackeval.utils.signals import interrupt_once
from trackeval.utils.waiting import wait_for

Work = Callable[[ProcessGroup, Progress], Result]
_NOTICE_SECONDS = 5
_LOOPBACK = {"linux": "lo", "darwin": "lo0"}  # Elsewhere, Gloo chooses its interface.
_GPU_DRIVERS = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")  # NVIDIA's, AMD's and WSL's.


def launch(
    work: Work[Result],
    layout: Layout,
    device: str,
    timeout: float,
    progress: Progress,
    *,
    fresh: bool,
    can_fork: bool = True,
) -> Result:
    """Run the work in every process, and return rank 0's result.

    A `fresh` process has run nothing with torch yet.
    """
    with tempfile.TemporaryDirectory(prefix="trackeval-") as scratch, _as_it_was():
        arguments = (work, layout, device, timeout, progress, Path(scratch))
        with hiding_garbage():
            method = _start_method(layout, device, fresh) if can_fork else "spawn"
            outcome = _outcome(arguments, layout, method, Path(scratch))
    if isinstance(outcome, TrackevalError | KeyboardInterrupt):
        raise outcome
    result: Result = outcome
    return result


def _outcome(arguments: tuple[Any, ...], layout: Layout, start_method: str, scratch: Path) -> Any:
    """Launch the workers, and return rank 0's result or the error.

    An error that was raised here would keep the launcher's server and thread alive.
    """
    from torch.distributed import TCPStore  # type: ignore[attr-defined]
    from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError
    from torch.distributed.launcher.api import LaunchConfig, elastic_launch
    from torch.numa.binding import AffinityMode, NumaOptions

    # The launcher shares this server, and so a port that is free. Its other rendezvous, which could
    # find one, inspects every loaded module at each step.
    store = TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False, multi_tenant=True)
    config = LaunchConfig(
        min_nodes=1,
        max_nodes=1,
        nproc_per_node=layout.processes,
        run_id="trackeval",
        rdzv_backend="static",
        rdzv_endpoint=f"127.0.0.1:{store.port}",
        rdzv_configs={"rank": 0},
        local_addr="127.0.0.1",
        max_restarts=0,
        start_method=start_method,
        logs_specs=DefaultLogsSpecs(log_dir=str(scratch)),
        numa_options=NumaOptions(AffinityMode.NODE),  # For its default, it would ask for GPUs.
    )
    config.numa_options = None
    try:
        return elastic_launch(config, _worker)(*arguments)[0]
    except SignalException:
        return KeyboardInterrupt()
    except ChildFailedError as failure:
        return _cause(failure, scratch)


def _start_method(layout: Layout, device: str, fresh: bool) -> str:
    """Choose `fork`, which shares one import of torch, unless CUDA or OpenMP rules it out.

    Torch is not asked about GPUs, since the question alone makes CUDA unusable in a fork.
    """
    may_use_gpu = device != "cpu" and any(Path(name).exists() for name in _GPU_DRIVERS)
    no_threads = fresh or cores() < 2 * layout.processes
    return "fork" if sys.platform == "linux" and no_threads and not may_use_gpu else "spawn"


def _worker(
    work: Work[Any], layout: Layout, device: str, timeout: float, progress: Progress, scratch: Path
) -> Any:
    from trackeval.distributed.rendezvous import join_workers

    interrupt_once(signal.SIGINT, signal.SIGTERM)
    if sys.platform in _LOOPBACK:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", _LOOPBACK[sys.platform])
    is_main = os.environ["RANK"] == "0"
    log.disabled = not is_main
    try:
        _await_siblings(scratch, layout.processes, timeout)
        stdout = sys.stderr if progress.owns_stdout else sys.stdout
        with redirect_stdout(stdout), join_workers(layout, device, timeout) as group:
            result = work(group, progress if is_main else Progress())
            return result if is_main else None
    except KeyboardInterrupt as error:
        _leave_note(error, scratch)
    except ProcessError as error:
        _leave_note(error, scratch)
        _let_the_dead_be_found(scratch)
    except TrackevalError as error:
        return error  # Every process has it, so all return.
    except Exception as error:
        if os.environ.get("TRACKEVAL_DEBUG"):
            log.exception("A process failed")
        message = f"Process {os.environ['RANK']}: unexpected {brief(error)}."
        _leave_note(ProcessError(message), scratch)
    os._exit(1)  # The others notice only once the connections close.


def _leave_note(failure: BaseException, scratch: Path) -> None:
    (scratch / f"{os.environ['RANK']}.failure").write_bytes(pickle.dumps(failure))


def _await_siblings(scratch: Path, processes: int, timeout: float) -> None:
    """Wait until all workers are forked, lest one inherit a lock that the store holds."""
    (scratch / f"{os.getpid()}.started").touch()
    wait_for(lambda: len(list(scratch.glob("*.started"))) == processes, timeout)


def _let_the_dead_be_found(scratch: Path) -> None:
    """Wait for the launcher to notice the dead worker, since it reports only the first exit."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    siblings = [int(path.stem) for path in scratch.glob("*.started")]
    wait_for(lambda: not all(map(psutil.pid_exists, siblings)), _NOTICE_SECONDS)


def _cause(failure: Any, scratch: Path) -> BaseException:
    """Return the error of the first process that failed. The others' only follow from it."""
    rank, first = failure.get_first_failure()
    if first.exitcode == 1 and (note := scratch / f"{rank}.failure").exists():
        error: BaseException = pickle.loads(note.read_bytes())
        return error
    ending = first.signal_name() if first.exitcode < 0 else f"exit code {first.exitcode}"
    return ProcessError(
        f"Process {rank} died ({ending}). If memory ran out, use fewer processes; then repeat the "
        "command with --resume."
    )


@contextmanager
def _as_it_was() -> Iterator[None]:
    """Silence the launcher's logs, and afterwards undo its signal handlers and variables."""
    import torch.distributed.launcher.api  # noqa: F401 - its loggers must exist

    kinds = [kind for kind in signal.Signals if kind.name[3:] in ("INT", "TERM", "HUP", "QUIT")]
    handlers, environment = {kind: signal.getsignal(kind) for kind in kinds}, dict(os.environ)
    loggers = [
        logger
        for name, logger in logging.root.manager.loggerDict.items()
        if name.startswith(("torch.distributed.elastic", "torch.multiprocessing"))
        and isinstance(logger, logging.Logger)
        and not logger.disabled
    ]
    for logger in loggers:
        logger.disabled = True
    try:
        yield
    finally:
        for logger in loggers:
            logger.disabled = False
        for name in os.environ.keys() - environment.keys():
            del os.environ[name]
        for kind, handler in handlers.items():
            if signal.getsignal(kind) is not handler:
                signal.signal(kind, handler)
