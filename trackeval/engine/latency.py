"""Timing a predictor as it is served: one sample at a time, without the fast path."""

import itertools
import platform
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trackeval.engine.evaluation import Evaluation
from trackeval.errors import UsageError
from trackeval.predict.errors import blamed_on
from trackeval.recipes.job_model import JobRuntime
from trackeval.runs.provenance import cores
from trackeval.stats.metric import Floats

_SAMPLES = 64
_WARM_UP = 10
_CALLS = (40, 400)  # The fewest and the most; between them, time decides.
_SECONDS = 3


def require_timeable(runtime: JobRuntime) -> None:
    if runtime.group.mesh is not None or runtime.join is not None:
        raise UsageError(
            "evaluate.latency times a whole model in one process, but this one is split over "
            "several. Remove one of the two settings."
        )


def time_in_turns(evaluations: Sequence[Evaluation]) -> list[Floats]:
    """Return each predictor's milliseconds for the same samples.

    Each goes first equally often, so that whatever else the machine does slows all alike.
    """
    with ExitStack() as stack, blamed_on("Timing the model"):
        for evaluation in evaluations:
            stack.enter_context(_as_served(evaluation.model.runtime))
        calls = [itertools.cycle(_calls(evaluation)) for evaluation in evaluations]
        for _ in range(_WARM_UP):
            for each in calls:
                next(each)()
        times: list[list[float]] = [[] for _ in evaluations]
        until = time.monotonic() + _SECONDS * len(evaluations)
        for turn in range(_CALLS[1]):
            if turn >= _CALLS[0] and time.monotonic() > until:
                break
            for index in np.roll(range(len(calls)), turn):
                call, started = next(calls[index]), time.perf_counter()
                call()
                times[index].append(1000 * (time.perf_counter() - started))
    return [np.array(each) for each in times]


def hardware(runtime: JobRuntime) -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.+)", info.read_text()) if info.is_file() else None
    return {
        "device": runtime.describe(),
        "cpu": named[1] if named else platform.processor() or platform.machine(),
        "cores": cores(),
        "threads": torch.get_num_threads(),
    }


def _calls(evaluation: Evaluation) -> list[Callable[[], object]]:
    predict = evaluation.predictor.predict
    return [partial(predict, [each]) for each in evaluation.data.requests(_SAMPLES)]


@contextmanager
def _as_served(runtime: JobRuntime) -> Iterator[None]:
    before, runtime.fast = runtime.fast, None
    try:
        yield
    finally:
        runtime.fast = before
