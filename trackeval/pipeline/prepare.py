"""Everything before the first step: the model, the task, the metrics and the manifest."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trackeval.checkpoints.base import LoadedModel
from trackeval.checkpoints.load import load_model
from trackeval.config.reader import Configured
from trackeval.config.schema import Pipeline
from trackeval.engine.loop import Loop
from trackeval.engine.runtime import choose_runtime
from trackeval.errors import TrackevalError
from trackeval.metrics.base import Metric
from trackeval.metrics.catalog import family_of, find_metric
from trackeval.metrics.slices import slice_column
from trackeval.sources.locate import Located
from trackeval.support.choices import Choice
from trackeval.support.documents import flow
from trackeval.support.files import file_sha256, json_digest
from trackeval.support.secrets import ENV_REFERENCE
from trackeval.support.usercode import is_file_reference
from trackeval.tasks.base import Plan
from trackeval.tasks.catalog import find_task


@dataclass
class Prepared:
    loop: Loop
    plan: Plan
    metrics: list[Metric]
    choices: list[Choice]
    manifest: dict[str, Any]


def prepare(
    config: Configured[Pipeline], located: Located, card: Mapping[str, Any] | None
) -> Prepared:
    pipeline, stored = config.settings, config.stored()
    task = find_task(pipeline.task)
    runtime = choose_runtime(pipeline.evaluate.device, pipeline.evaluate.precision)
    before = _stamps(located.path.iterdir() if located.path.is_dir() else [located.path])
    loaded = load_model(located.path, pipeline.load, task.head, card)
    files = _hash_files(loaded, before)
    loaded.module.to(runtime.device)
    evaluation = task(loaded, pipeline.data, runtime)
    plan = evaluation.plan
    size = (
        plan.batch_size if pipeline.evaluate.batch_size == "auto" else pipeline.evaluate.batch_size
    )
    running = f"{runtime.describe()}, {runtime.precision}, batches of {size}"
    choices = [*loaded.choices, *plan.choices, Choice("device", running, "evaluate")]
    root = {"root": config.mask(plan.data["root"])} if "root" in plan.data else {}
    model = _describe_model(config, located, loaded, plan) | {"files": files}
    manifest = {
        "name": stored["name"],
        "task": stored["task"],
        "pipeline": stored,
        "pipeline_file": config.file and config.mask(config.file),
        "command": _command(config, str(model["source"])),
        "guesses": [asdict(choice) for choice in choices],
        "model": model,
        "data": {"source": stored["data"]["source"], **plan.data, **root},
        "protocol": plan.protocol,
        "layout": {"processes": 1, "tensor": 1, "pipeline": 1},
        "evaluate": {
            "batch_size": size,
            "precision": runtime.precision,
            "device": runtime.describe(),
        },
        **plan.manifest,
    }
    family = family_of(manifest)
    metrics = [find_metric(family, n) for n in pipeline.summarize.metrics or family.defaults()]
    for name in pipeline.summarize.slices:
        slice_column(name, plan.columns)
    streamed = [find_metric(family, name) for name in family.streamed]
    skip = pipeline.data.on_error == "skip"
    loop = Loop(evaluation, runtime, size, streamed, skip_unreadable=skip)
    return Prepared(loop, plan, metrics, choices, manifest)


def _describe_model(
    config: Configured[Pipeline], located: Located, loaded: LoadedModel, plan: Plan
) -> dict[str, Any]:
    recipe = {"architecture": loaded.architecture, "args": loaded.args, **plan.recipe}
    written = config.stored()["load"]
    from_environment = ENV_REFERENCE.search(written["checkpoint"])
    pinned = located.source != config.settings.load.checkpoint
    source = (
        config.mask(located.source) if pinned or not from_environment else written["checkpoint"]
    )
    return {
        "name": written["checkpoint"].rstrip("/").replace("\\", "/").rpartition("/")[2],
        "source": source,
        "path": config.mask(str(loaded.checkpoint.path)),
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
    folder = checkpoint.path if checkpoint.path.is_dir() else checkpoint.path.parent
    hashes = {path.relative_to(folder).as_posix(): file_sha256(path) for path in checkpoint.files}
    for path, stamp in _stamps(checkpoint.files).items():
        if before.get(path, stamp) != stamp:
            raise TrackevalError(
                f"{path}: changed while it was being loaded. Evaluate a copy, or wait until the "
                "trainer has finished writing it."
            )
    return hashes
