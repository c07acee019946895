"""Choosing how many processes evaluate, without importing torch unless there are several GPUs."""

import sys
from pathlib import Path

from trackeval.config.pipeline import Evaluate
from trackeval.distributed.group import Layout
from trackeval.errors import UsageError, listing


def choose_layout(settings: Evaluate, started: int | None) -> Layout:
    """Choose the number of processes and their split. `started` is how many torchrun has."""
    parallel = settings.parallel
    asked, per_replica = parallel.processes, parallel.tensor * parallel.pipeline
    if started and asked not in ("auto", started):
        raise UsageError(
            f"evaluate.parallel.processes is {asked}, but torchrun started {started}. Remove the "
            "setting, or start that many."
        )
    if asked == "auto":
        asked = started or max(1, _gpus(settings.device) // per_replica) * per_replica
    if asked % per_replica:
        fitting = [
            f"{tensor}x{stages}"
            for tensor in range(1, asked + 1)
            for stages in range(1, asked // tensor + 1)
            if asked % (tensor * stages) == 0
        ]
        raise UsageError(
            f"evaluate.parallel: tensor {parallel.tensor} x pipeline {parallel.pipeline} does not "
            f"divide {asked} process(es). Use a multiple of {per_replica} processes, or one of "
            f"these (tensor x pipeline): {listing(fitting, 16)}."
        )
    return Layout(asked, parallel.tensor, parallel.pipeline)


def _gpus(device: str) -> int:
    """Count the GPUs to use. It is 1 once torch is imported, lest spawning rerun the program."""
    if device not in ("auto", "cuda") or "torch" in sys.modules:
        return 1
    if len(list(Path("/dev").glob("nvidia[0-9]*"))) < 2:
        return 1
    import torch

    return torch.cuda.device_count()
