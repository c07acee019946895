"""Running a function on every rank of a gloo group, in forked processes, which start at once."""

import os
import pickle
import tempfile
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed

from trackeval.utils.forking import hiding_garbage


def on_ranks(count, function, *arguments):
    """Return each rank's result."""
    with tempfile.TemporaryDirectory() as folder:
        given = (count, Path(folder), function, arguments)
        with hiding_garbage():
            torch.multiprocessing.start_processes(_rank, given, count, start_method="fork")
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count)]


def _rank(rank, count, folder, function, arguments):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    torch.set_num_threads(1)
    distributed.init_process_group(
        "gloo", f"file://{folder}/store", timedelta(seconds=120), world_size=count, rank=rank
    )
    (folder / str(rank)).write_bytes(pickle.dumps(function(*arguments)))
    distributed.barrier()
    distributed.destroy_process_group()
