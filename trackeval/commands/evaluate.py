"""`evaluate`: a model in memory, inside a training loop."""

import os
import re
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from torch import nn

from trackeval.config.pipeline import Evaluate
from trackeval.config.reader import Overrides
from trackeval.distributed.group import ProcessGroup
from trackeval.distributed.rendezvous import is_first_rank, join_trainer
from trackeval.distributed.sharing import shared_with_all
from trackeval.engine.callbacks import Callback
from trackeval.engine.job import Job, LiveObjects
from trackeval.engine.pipeline_file import read_pipeline
from trackeval.engine.preserve_state import preserve_state, sharded_modules, unwrapped
from trackeval.engine.run import lead_or_follow, run
from trackeval.errors import UsageError
from trackeval.runs.run import StoredRun
from trackeval.stats.metric import Metric
from trackeval.tasks.custom.interface import Task
from trackeval.tracking import payloads, trainer
from trackeval.utils.progress import Progress


def evaluate_live(
    model: nn.Module,
    data: Any,
    *,
    task: str | Task | None,
    name: str,
    step: int | None,
    classes: Sequence[str] | None,
    metrics: Sequence[str | Metric] | None,
    track: Any,
    out: Path | None,
    callbacks: Sequence[Callback],
    overrides: Overrides,
) -> StoredRun:
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", name):
        raise UsageError(f"name={name!r} cannot begin a metric's key. Use letters, digits and _-./")
    step = None if step is None else int(step)
    model, is_path = unwrapped(model), isinstance(data, str | os.PathLike)
    custom: Any = None if isinstance(task, str | None) else task
    custom = custom() if isinstance(custom, type) else custom
    task_name = task or ("image-classification" if is_path else "classification")
    settings = {
        "name": name,
        "task": f"python:{type(custom).__name__}" if custom else task_name,
        "load.checkpoint": f"live:/{type(model).__name__}"
        + ("" if step is None else f"-step-{step}"),
        "data.source": data if is_path else f"live:/{name}",
        "data.classes": None if classes is None or custom else [str(each) for each in classes],
        "summarize.metrics": metrics and [getattr(each, "name", each) for each in metrics],
    }
    trainers = trainer.open_runs() if track == "auto" else {}
    settings["track"] = track if track and is_first_rank() and not trainers else "none"
    config = read_pipeline(settings, overrides)
    if config.sets:
        raise UsageError("`evaluate` takes one set of data. Call it once for each.")
    given = [each for each in metrics or () if isinstance(each, Metric)]
    made = None if is_path else data
    live = LiveObjects(model, step, custom, made, given, callbacks, trainer.open_training_run())
    job = Job(config, out if is_first_rank() else None, live=live)

    with _join_trainer(config.settings.evaluate, model) as group, preserve_state(model):
        done: StoredRun = shared_with_all(lead_or_follow(run, job, group, Progress()), group)
        trainer.log_finals(trainers, name, payloads.finals(done), step)
    return done


def _join_trainer(settings: Evaluate, model: nn.Module) -> AbstractContextManager[ProcessGroup]:
    parallel = settings.parallel
    if parallel.tensor * parallel.pipeline > 1 or settings.compile:
        raise UsageError(
            "A live model runs as it is, and is neither split nor compiled. Remove that setting, "
            "or save the model and use `trackeval.run`."
        )
    wanted = None if parallel.processes == "auto" else parallel.processes
    return join_trainer(parallel.timeout, wanted=wanted, sharded=bool(sharded_modules(model)))
