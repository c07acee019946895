"""Everything before the first step: the model, the task, the metrics and the manifest."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trackeval.checkpoints.base import LoadedModel
from trackeval.checkpoints.load import load_model
from trackeval.config.reader import Configured
from trackeval.config.schema import Pipeline
from trackeval.engine.loop import Loop
from trackeval.engine.runtime import Runtime, choose_runtime
from trackeval.errors import TrackevalError, UsageError
from trackeval.metrics.base import Metric
from trackeval.metrics.catalog import choose_metrics, family_of, find_metric
from trackeval.metrics.slices import slice_column
from trackeval.sources.locate import Located
from trackeval.support.choices import Choice
from trackeval.support.documents import flow
from trackeval.support.files import file_sha256, json_digest
from trackeval.support.secrets import ENV_REFERENCE
from trackeval.support.usercode import is_file_reference, load_object
from trackeval.tasks.base import Evaluation, Plan
from trackeval.tasks.catalog import head_for, start_task
from trackeval.tasks.interfaces import Callback, Task


@dataclass(frozen=True)
class Objects:
    """What a caller in Python passes as it is, where a pipeline would name it."""

    task: Task | None = None
    data: Any = None
    metrics: Sequence[Metric] = ()
    callbacks: Sequence[Callback] = ()


@dataclass
class Prepared:
    loop: Loop
    evaluation: Evaluation
    metrics: list[Metric]
    choices: list[Choice]
    manifest: dict[str, Any]

    @property
    def plan(self) -> Plan:
        return self.evaluation.plan


def prepare(
    config: Configured[Pipeline], located: Located, card: Mapping[str, Any] | None
) -> Prepared:
    pipeline, written = config.settings, config.stored()["load"]["checkpoint"]
    head = head_for(pipeline.task)
    runtime = choose_runtime(pipeline.evaluate.device, pipeline.evaluate.precision)
    before = _stamps(located.path.iterdir() if located.path.is_dir() else [located.path])
    loaded = load_model(located.path, pipeline.load, head, card)
    as_written = ENV_REFERENCE.search(written) and located.source == pipeline.load.checkpoint
    origin = {
        "source": written if as_written else config.mask(located.source),
        "path": config.mask(str(loaded.checkpoint.path)),
        "files": _hash_files(loaded, before),
    }
    loaded.module.to(runtime.device)
    return assemble(config, loaded, runtime, origin, Objects())


def assemble(
    config: Configured[Pipeline],
    loaded: LoadedModel,
    runtime: Runtime,
    origin: dict[str, Any],
    objects: Objects,
) -> Prepared:
    """`origin` is where the model came from: its `source`, `path` and `files`."""
    pipeline, stored = config.settings, config.stored()
    evaluation = start_task(loaded, pipeline, runtime, objects.task, objects.data)
    plan, asked = evaluation.plan, pipeline.evaluate.batch_size
    size, device = plan.batch_size if asked == "auto" else asked, runtime.describe()
    _refuse_unused_preprocessing(pipeline, plan)
    plan.warnings += config.warnings
    running = Choice("device", f"{device}, {runtime.precision}, batches of {size}", "evaluate")
    choices = [*loaded.choices, *plan.choices, running]
    root = {"root": config.mask(plan.data["root"])} if "root" in plan.data else {}
    manifest = {
        "name": stored["name"],
        "task": stored["task"].rpartition(":")[2],
        "pipeline": stored,
        "pipeline_file": config.file and config.mask(config.file),
        "command": _command(config, origin["source"]) if origin["path"] else [],
        "guesses": [asdict(choice) for choice in choices],
        "model": _describe_model(config, loaded, plan) | origin,
        "data": {"source": stored["data"]["source"], **plan.data, **root},
        "protocol": plan.protocol,
        "layout": {"processes": 1, "tensor": 1, "pipeline": 1},
        "evaluate": {"batch_size": size, "precision": runtime.precision, "device": device},
        **plan.manifest,
    }
    metrics, own = choose_metrics(
        manifest, pipeline.summarize.metrics, [*plan.metrics, *objects.metrics]
    )
    for name in pipeline.summarize.slices:
        slice_column(name, plan.columns)
    family = family_of(manifest)
    loop = Loop(
        evaluation,
        runtime,
        size,
        [find_metric(family, name) for name in family.streamed],
        own_metrics=own,
        callbacks=[*map(load_object, pipeline.evaluate.callbacks), *objects.callbacks],
        skip_unreadable=pipeline.data.on_error == "skip",
    )
    return Prepared(loop, evaluation, metrics, choices, manifest)


def _refuse_unused_preprocessing(pipeline: Pipeline, plan: Plan) -> None:
    given = pipeline.data.preprocess.model_dump(exclude_defaults=True)
    if unused := [name for name in given if name not in plan.recipe.get("preprocess", {})]:
        raise UsageError(
            f"data.preprocess.{unused[0]} would have no effect on this task and data. Remove it; "
            "a data set of tensors must prepare them itself."
        )


def _describe_model(
    config: Configured[Pipeline], loaded: LoadedModel, plan: Plan
) -> dict[str, Any]:
    recipe = {"architecture": loaded.architecture, "args": loaded.args, **plan.recipe}
    written = config.stored()["load"]
    return {
        "name": written["checkpoint"].rstrip("/").replace("\\", "/").rpartition("/")[2],
        "format": loaded.checkpoint.format,
        "weights": loaded.weights_key,
        "step": loaded.checkpoint.step,
        "digest": loaded.digest,
        "recipe": recipe | {"args": loaded.args | written["args"]},
        "code": _code_hash(config.settings.load.architecture),
        "recipe_digest": json_digest(recipe),
        "parameters": sum(parameter.numel() for parameter in loaded.module.parameters()),
        "bytes": loaded.stored_bytes,
    }


def _code_hash(architecture: str | None) -> str | None:
    """Not part of the recipe, since a comment would make a new model, but shown by `compare`."""
    if architecture and is_file_reference(architecture):
        return file_sha256(Path(architecture.rpartition(":")[0]))[:12]
    return None


def _command(config: Configured[Pipeline], checkpoint: str) -> list[str]:
    """The command that gives the same result with no pipeline file, and tracks nothing."""
    given = config.given()
    given["load"]["checkpoint"] = checkpoint
    settings = {
        f"{section}.{key}": value
        for section in ("load", "data", "evaluate", "summarize")
        for key, value in given.get(section, {}).items()
    }
    settings |= {"task": given["task"]} if "task" in given else {}
    return ["trackeval", "run", *(f"{key}={flow(v)}" for key, v in settings.items()), "track=none"]


def _stamps(paths: Iterable[Path]) -> dict[Path, tuple[int, int, int]]:
    found = {path: path.stat() for path in paths if path.is_file()}
    return {path: (s.st_ino, s.st_size, s.st_mtime_ns) for path, s in found.items()}


def _hash_files(loaded: LoadedModel, before: Mapping[Path, object]) -> dict[str, str]:
    """Hash the files, and make sure that they are still the ones that were loaded."""
    checkpoint = loaded.checkpoint
    hashes = {name: file_sha256(path) for name, path in checkpoint.named_files().items()}
    for path, stamp in _stamps(checkpoint.files).items():
        if before.get(path, stamp) != stamp:
            raise TrackevalError(
                f"{path}: changed while it was being loaded. Evaluate a copy, or wait until the "
                "trainer has finished writing it."
            )
    return hashes
