"""Joining a process group: as a worker of torchrun, or inside a trainer's own process group."""

import os
import secrets
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from torch import distributed
from torch.distributed.rendezvous import rendezvous

from trackeval.distributed.gloo import GlooGroup
from trackeval.distributed.group import Layout, ProcessGroup
from trackeval.errors import ProcessError, TrackevalError, brief
from trackeval.runs.provenance import cores
from trackeval.utils.progress import log
from trackeval.utils.waiting import POLL_SECONDS, wait_for

ROLL_CALL_SECONDS = 10
_ALONE = (
    "Only some ranks called trackeval.evaluate within {} s, so this one scores all the data. "
    'If that is meant, skip the wait with overrides={{"evaluate.parallel.processes": 1}}.'
)


@contextmanager
def join_workers(layout: Layout, device: str, timeout: float) -> Iterator[ProcessGroup]:
    """Meet the other workers that torchrun has started, and leave them when the work has ended."""
    group = _meet_workers(layout, device, timeout)
    try:
        yield group
    except ProcessError:
        raise  # Leaving could wait for a process that is lost.
    except TrackevalError:
        group.leave()
        raise
    group.leave()


def _meet_workers(layout: Layout, device: str, timeout: float) -> GlooGroup:
    local_rank, local_size = int(os.environ["LOCAL_RANK"]), int(os.environ["LOCAL_WORLD_SIZE"])
    on_gpus = _claim_gpu(device, local_rank, local_size)
    torch.set_num_threads(max(1, cores() // local_size))
    limit = timedelta(seconds=timeout)
    try:
        store, rank, size = next(rendezvous("env://", timeout=limit))
        attempt = _attempt_name(store, rank, size, timeout)
        store = distributed.PrefixStore(attempt, store)  # type: ignore[attr-defined]
        distributed.init_process_group(
            "nccl" if on_gpus else "gloo", store=store, rank=rank, world_size=size, timeout=limit
        )
        gloo = distributed.new_group(backend="gloo", timeout=limit)
    except (RuntimeError, TimeoutError) as error:
        raise ProcessError(
            f"The processes could not meet within {timeout:g} s ({brief(error, 200)}). Check that "
            "all have started, and name the network they share in GLOO_SOCKET_IFNAME."
        ) from None
    # torchrun terminates the others as soon as one exits, perhaps before they have saved.
    group = GlooGroup(gloo, layout, timeout, lambda: signal.signal(signal.SIGTERM, signal.SIG_IGN))
    group.local_rank, group.local_size = local_rank, local_size
    group.assert_same("parallel settings", lambda: layout, "Give all the same command.")
    if layout.per_replica > 1:
        group.mesh = _mesh(layout, "cuda" if on_gpus else "cpu", limit)
    return group


@contextmanager
def join_trainer(timeout: float, *, wanted: int | None, sharded: bool) -> Iterator[ProcessGroup]:
    """Join the trainer's other ranks, if they all call too. A sharded model needs them."""
    size = distributed.get_world_size() if _in_a_group() else 1
    if wanted not in (None, size) and (wanted != 1 or sharded):
        raise TrackevalError(
            f"evaluate.parallel.processes is {wanted}, but the trainer's process group has {size}. "
            "Remove the setting."
        )
    if size == 1 or wanted == 1 or not (sharded or wanted or _all_present(size)):
        yield ProcessGroup()
        return
    gloo = distributed.new_group(backend="gloo", timeout=timedelta(seconds=timeout))
    try:
        yield GlooGroup(gloo, Layout(size), timeout, None)
    finally:
        distributed.destroy_process_group(gloo)


def is_first_rank() -> bool:
    """Tell whether this is rank 0 of the trainer's process group, or there is no group."""
    return not (_in_a_group() and distributed.get_rank())


def _in_a_group() -> bool:
    return distributed.is_available() and distributed.is_initialized()


def _claim_gpu(device: str, local_rank: int, local_size: int) -> bool:
    if device in ("cpu", "mps") or not torch.cuda.is_available():
        return False
    if device.startswith("cuda:") and local_size > 1:
        raise ProcessError(
            f"evaluate.device is {device}, but each process needs a GPU of its own. Set it to "
            "cuda, and choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    if local_size > (present := torch.cuda.device_count()):
        raise ProcessError(
            f"{local_size} processes were started on a machine with {present} GPU(s). Start at "
            f"most {present}, or set evaluate.device=cpu."
        )
    torch.cuda.set_device(device if device.startswith("cuda:") else local_rank)
    return True


def _attempt_name(store: Any, rank: int, size: int, timeout: float) -> str:
    """Agree on a name that no earlier attempt had, since their addresses are still in the store.

    torchrun's restart count will not do: a machine that merely rejoins does not count a restart.
    """
    token = secrets.token_hex(8)
    if rank:
        store.set(f"trackeval/hello/{rank}", token)
        name = str(store.get(f"trackeval/welcome/{token}").decode())
        store.add(f"trackeval/met/{name}", 1)
        return name
    deadline = time.monotonic() + timeout
    while (met := store.add(f"trackeval/met/{token}", 0)) < size - 1:
        if time.monotonic() > deadline:
            raise TimeoutError(f"{met + 1} of {size} came")
        for other in range(1, size):
            theirs = store.get(f"trackeval/hello/{other}").decode()
            store.set(f"trackeval/welcome/{theirs}", token)
        time.sleep(POLL_SECONDS)
    return token


def _mesh(layout: Layout, device: str, limit: timedelta) -> Any:
    from torch.distributed.device_mesh import init_device_mesh

    axes = {"dp": layout.replicas, "pp": layout.pipeline, "tp": layout.tensor}
    mesh = init_device_mesh(device, tuple(axes.values()), mesh_dim_names=tuple(axes))
    for axis in axes:  # A mesh's groups would otherwise wait for half an hour.
        mesh.get_group(axis).set_timeout(limit)
    return mesh


def _all_present(size: int) -> bool:
    """Tell whether every rank has called too. Many trainers evaluate on one rank alone."""
    assert distributed.group.WORLD is not None
    store = distributed.group.WORLD.get_group_store()
    call = store.add("trackeval/calls", 0)
    missed = call and store.get(f"trackeval/outcome/{call - 1}") != b"all"
    seconds = ROLL_CALL_SECONDS / (10 if missed else 1)
    arrivals = f"trackeval/here/{call}"
    store.add(arrivals, 1)
    everyone = wait_for(lambda: store.add(arrivals, 0) == size, seconds)
    # The first to decide does so for all, and opens the next call.
    outcome = store.compare_set(f"trackeval/outcome/{call}", "", "all" if everyone else "some")
    store.compare_set("trackeval/calls", str(call), str(call + 1))
    if outcome != b"all" and not missed:
        log.warning(_ALONE.format(ROLL_CALL_SECONDS))
    return bool(outcome == b"all")
