"""`evaluate`: a model in memory, inside a training loop."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from torch import distributed, nn

from trackeval.checkpoints.base import Checkpoint, LoadedModel
from trackeval.checkpoints.trainers import class_names
from trackeval.checkpoints.weights import tensors_of, weights_digest
from trackeval.config.reader import Overrides, read_pipeline
from trackeval.engine.runtime import Runtime
from trackeval.engine.untouched import borrowed, device_of, unwrapped
from trackeval.errors import UsageError
from trackeval.metrics.base import Metric
from trackeval.pipeline.prepare import Objects, Prepared, assemble
from trackeval.pipeline.stages import run_prepared
from trackeval.runs.run import Run
from trackeval.support.progress import Progress
from trackeval.support.usercode import blamed_on
from trackeval.tasks.interfaces import Callback, Task
from trackeval.tracking import projection, trainer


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
) -> Run:
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)*", name):
        raise UsageError(f"name={name!r} cannot begin a metric's key. Use letters, digits and _-./")
    step = None if step is None else int(step)
    model, is_path = unwrapped(model), isinstance(data, str | os.PathLike)
    own_task: Any = None if isinstance(task, str | None) else task
    own_task = own_task() if isinstance(own_task, type) else own_task
    task_name = task or ("image-classification" if is_path else "classification")
    settings = {
        "name": name,
        "task": f"python:{type(own_task).__name__}" if own_task else task_name,
        "load.checkpoint": f"live:/{type(model).__name__}"
        + ("" if step is None else f"-step-{step}"),
        "data.source": data if is_path else f"live:/{name}",
        "data.classes": None if classes is None else [str(each) for each in classes],
        "summarize.metrics": metrics and [getattr(each, "name", each) for each in metrics],
    }
    first_rank = not (
        distributed.is_available() and distributed.is_initialized() and distributed.get_rank()
    )
    trainers = trainer.open_runs() if track == "auto" else {}
    settings["track"] = track if track and first_rank and not trainers else "none"
    config = read_pipeline(settings, overrides)
    own_metrics = [each for each in metrics or () if isinstance(each, Metric)]
    objects = Objects(own_task, None if is_path else data, own_metrics, callbacks)

    def load() -> Prepared:
        runtime = Runtime(device_of(model), config.settings.evaluate.precision)
        origin: dict[str, Any] = {
            "source": config.settings.load.checkpoint,
            "path": None,
            "files": {},
        }
        return assemble(config, _describe(model, step), runtime, origin, objects)

    with borrowed(model):
        run = run_prepared(config, load, out if first_rank else None, Progress())
        trainer.log_finals(trainers, name, projection.finals(run), step)
    return run


def _describe(model: nn.Module, step: int | None) -> LoadedModel:
    config = getattr(model, "config", None)
    classes = class_names({"id2label": getattr(config, "id2label", None)})
    checkpoint = Checkpoint("live", Path("the live model"), [], None, classes=classes, step=step)
    with blamed_on("Reading the model's weights", "Sharded models are not supported."):
        digest = weights_digest(model)
    size = sum(tensor.nbytes for tensor in tensors_of(model).values())
    return LoadedModel(model, checkpoint, f"live:{type(model).__name__}", {}, "", digest, size, [])
