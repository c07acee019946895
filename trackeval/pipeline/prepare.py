"""Everything before the first step: the model, the task, the metrics and the manifest."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from trackeval.checkpoints.base import LoadedModel
from trackeval.config.reader import Configured
from trackeval.config.schema import Pipeline
from trackeval.data.cache import SampleCache
from trackeval.engine.fast.path import FastPath
from trackeval.engine.loop import Loop
from trackeval.engine.runtime import Runtime
from trackeval.engine.scorer import Scorer
from trackeval.engine.team import Team
from trackeval.errors import UsageError
from trackeval.metrics.base import Metric
from trackeval.metrics.catalog import choose_metrics, family_of, find_metric
from trackeval.metrics.slices import slice_column
from trackeval.pipeline import agreement
from trackeval.pipeline.placing import place_model
from trackeval.sources.locate import Located
from trackeval.support.choices import Choice
from trackeval.support.documents import flow
from trackeval.support.files import file_sha256, json_digest
from trackeval.support.usercode import is_file_reference, load_object
from trackeval.tasks.base import Evaluation, Plan
from trackeval.tasks.catalog import start_task
from trackeval.tasks.interfaces import Callback, Task

_STREAM = 10_000  # How long a stream is taken to be, in choosing a fast path.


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
    metrics: list[Metric]
    choices: list[Choice]
    manifest: dict[str, Any]

    @property
    def evaluation(self) -> Evaluation:
        return self.loop.scorer.evaluation

    @property
    def runtime(self) -> Runtime:
        return self.loop.scorer.runtime

    @property
    def plan(self) -> Plan:
        return self.evaluation.plan


def prepare(
    config: Configured[Pipeline],
    located: Located,
    card: Mapping[str, Any] | None,
    team: Team,
    cache: SampleCache | None,
) -> Prepared:
    settings = config.settings.evaluate
    loaded, device, origin = place_model(config, located, card, team)
    runtime = Runtime(device, settings.precision, team, cache)
    prepared = assemble(config, loaded, runtime, origin, Objects())
    if team.mesh is None and (settings.optimize or settings.compile):
        inputs = (prepared.plan.inputs or prepared.plan.samples or _STREAM) / team.layout.replicas
        runtime.fast = FastPath(
            device, runtime.precision, inputs, settings.optimize, settings.compile
        )
    return prepared


def assemble(
    config: Configured[Pipeline],
    loaded: LoadedModel,
    runtime: Runtime,
    origin: dict[str, Any],
    objects: Objects,
) -> Prepared:
    """`origin` has the model's `source`, `path`, `files` and number of `parameters`."""
    team, pipeline = runtime.team, config.settings

    def build() -> Prepared:
        with runtime.in_step():
            return _build(config, loaded, runtime, origin, objects)

    prepared = team.each(build)
    if origin["path"] or team.layout.processes > 1:
        data = team.each(lambda: str(prepared.evaluation.fingerprint()))
        facts = (pipeline, prepared.manifest, loaded.checkpoint.files, data)
        prepared.manifest["identity"] = team.each(lambda: agreement.identity(*facts))
        agreement.insist_on_identity(team, prepared.manifest["identity"], live=not origin["path"])
        agreement.insist_on_files(team, "data", prepared.evaluation.files)
    return prepared


def _build(
    config: Configured[Pipeline],
    loaded: LoadedModel,
    runtime: Runtime,
    origin: dict[str, Any],
    objects: Objects,
) -> Prepared:
    pipeline, stored, layout = config.settings, config.stored(), runtime.team.layout
    evaluation = start_task(loaded, pipeline, runtime, objects.task, objects.data)
    plan, asked = evaluation.plan, pipeline.evaluate.batch_size
    size, device = plan.batch_size if asked == "auto" else asked, runtime.describe()
    _refuse_unused_preprocessing(pipeline, plan)
    plan.warnings += config.warnings
    if pipeline.evaluate.gpu_decode and (runtime.device.type != "cuda" or "root" not in plan.data):
        raise UsageError("evaluate.gpu_decode needs image files and a CUDA device. Remove it.")
    how = [device, runtime.precision, f"batches of {size}", *[str(layout)] * (layout.processes > 1)]
    running = Choice("device", ", ".join(how), "evaluate")
    decoder = "nvJPEG" if pipeline.evaluate.gpu_decode else "Pillow"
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
        "layout": asdict(layout),
        "evaluate": {"batch_size": size, "precision": runtime.precision, "device": device}
        | ({"decoder": decoder} if "root" in plan.data else {}),
        **plan.manifest,
    }
    metrics, own = choose_metrics(
        manifest, pipeline.summarize.metrics, [*plan.metrics, *objects.metrics]
    )
    for name in pipeline.summarize.slices:
        slice_column(name, plan.columns)
    family = family_of(manifest)
    callbacks = [*map(load_object, pipeline.evaluate.callbacks), *objects.callbacks]
    scorer = Scorer(evaluation, runtime, own, callbacks, pipeline.data.on_error == "skip")
    loop = Loop(scorer, size, [find_metric(family, name) for name in family.streamed])
    return Prepared(loop, metrics, choices, manifest)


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
    if loaded.program:
        recipe["program"] = loaded.program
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
