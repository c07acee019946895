"""A new run's manifest, from its settings, its predictor and its data."""

from dataclasses import asdict

from trackeval.config.pipeline import FittedThreshold, Pipeline
from trackeval.config.reader import ResolvedConfig
from trackeval.config.yaml import flow
from trackeval.data.dataset import DataInfo
from trackeval.errors import TrackevalError, UsageError
from trackeval.loading.checkpoint import LoadedModel
from trackeval.predict.digests import json_digest
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.recipe import Recipe
from trackeval.recipes.job_model import JobModel
from trackeval.runs.configuration import configuration_digest
from trackeval.runs.manifest import DataIdentity, Execution, Manifest, ModelInfo, Threshold
from trackeval.utils.secret_scan import secret_arguments
from trackeval.utils.secrets import ENV_REFERENCE


def describe_run(
    config: ResolvedConfig[Pipeline], placed: JobModel, recipe: Recipe, info: DataInfo
) -> Manifest:
    pipeline, stored, runtime = config.settings, config.stored(), placed.runtime
    _refuse_unused_settings(pipeline, recipe, runtime.device.type, info)
    asked, layout = pipeline.evaluate.batch_size, runtime.group.layout
    execution = Execution(
        batch_size=info.batch_size if asked == "auto" else asked,
        precision=runtime.precision,
        device=runtime.describe(),
    )
    data = DataIdentity(source=stored["data"]["source"], **info.data)
    if pipeline.data.group:
        data.group = pipeline.data.group
    if root := info.image_root or info.audio_root:
        data.root = config.mask(str(root))
    if info.image_root:
        execution.decoder = "nvJPEG" if runtime.decoding.device else "Pillow"
    how = f"{execution.device}, {execution.precision}, batches of {execution.batch_size}"
    device = ResolvedSetting(
        "device", f"{how}, {layout}" if layout.processes > 1 else how, "evaluate"
    )
    model = _describe_model(config, placed.loaded, placed.file_hashes(), recipe)
    manifest = Manifest(
        name=stored["name"],
        task=stored["task"].rpartition(":")[2],
        pipeline=stored,
        pipeline_file=config.file and config.mask(config.file),
        command=[] if placed.loaded.is_live else _command(config, model.source),
        guesses=[*placed.loaded.settings, *recipe.guesses, *info.settings, device],
        model=model,
        data=data,
        protocol=info.protocol,
        layout=asdict(layout),
        evaluate=execution,
        **info.manifest,
    )
    if isinstance(asked_for := pipeline.evaluate.threshold, FittedThreshold):
        target = dict([asked_for.target])
        manifest.threshold = Threshold(target=target, fitted_on=asked_for.fit_on, in_sample=True)
    elif model.recipe.threshold is not None:
        manifest.threshold = Threshold(value=model.recipe.threshold)
    return manifest


def checkpoint_name(config: ResolvedConfig[Pipeline]) -> str:
    load = config.stored()["load"]
    is_remote = config.settings.load.is_endpoint_alone
    reference: str = load["endpoint"]["model"] if is_remote else load["checkpoint"]
    return reference.rstrip("/").replace("\\", "/").rpartition("/")[2]


def _refuse_unused_settings(
    pipeline: Pipeline, recipe: Recipe, device: str, info: DataInfo
) -> None:
    given = pipeline.data.model_dump(exclude_defaults=True).get("preprocess", {})
    if unused := [name for name in given if name not in recipe.preprocess]:
        raise UsageError(
            f"data.preprocess.{unused[0]} would have no effect on this task and data. Remove it; "
            "a data set of tensors must prepare them itself."
        )
    if pipeline.load.outputs and not recipe.outputs:
        raise UsageError(
            "load.outputs would have no effect, since it is for classifiers. Remove it."
        )
    if getattr(pipeline.data, "images", None) and not info.image_root:
        raise UsageError("data.images would have no effect on this task and data. Remove it.")
    can_decode = device == "cuda" and info.image_root
    if pipeline.evaluate.gpu_decode and not can_decode:
        raise UsageError("evaluate.gpu_decode needs image files and a CUDA device. Remove it.")


def _describe_model(
    config: ResolvedConfig[Pipeline], model: LoadedModel, hashes: dict[str, str], recipe: Recipe
) -> ModelInfo:
    written = config.stored()["load"]
    for name, *_ in secret_arguments(model.args | written["args"]):
        raise TrackevalError(
            f"{model.checkpoint.path}: its argument {name} holds a secret, which would be stored "
            f"with the model. Save the checkpoint without it; to evaluate it as it is, export the "
            f"value and set load.args.{name} to '${{env:NAME}}'."
        )
    reference = written["checkpoint"]
    stored = recipe.to_dict() | {"args": model.args | written["args"]}
    if configuration := _configuration(model, hashes):
        stored["configuration"] = configuration
    as_written = ENV_REFERENCE.search(reference) and model.source == config.settings.load.checkpoint
    info = ModelInfo(
        name=checkpoint_name(config),
        format=model.checkpoint.format,
        weights=model.weights_key,
        step=model.checkpoint.step,
        digest=None if recipe.is_endpoint else model.digest,
        recipe=Recipe(**stored),
        code=model.user_code.main_hash if model.user_code else None,
        recipe_digest=recipe.digest(),
        bytes=model.stored_bytes,
        source=reference if as_written or model.is_live else config.mask(model.source),
        path=None
        if model.is_live or recipe.is_endpoint
        else config.mask(str(model.checkpoint.path)),
        files=hashes,
        other_files=None if model.is_live else model.other_hashes,
        parameters=model.parameters,
        **recipe.handling(),
    )
    if model.precision != "fp32":
        info.precision = model.precision
    if model.base:
        info.base = config.mask(model.base)
    if model.user_code:
        info.user_code = model.user_code
    if model.task_code and recipe.served_task:
        info.task_code = model.task_code
    if trained := model.training_run:
        link = trained.link or ""
        shown = link if config.mask(link) == link else None  # The address may be a secret's value.
        info.training_run = trained.model_copy(update={"link": shown or None})
    if model.bytes_held:
        info.bytes_held = model.bytes_held
    return info


def _configuration(model: LoadedModel, hashes: dict[str, str]) -> str | None:
    checkpoint = model.checkpoint
    if model.needs_its_files:
        return json_digest(sorted(hashes.values()))
    return configuration_digest(checkpoint.root, hashes, checkpoint.format)


def _command(config: ResolvedConfig[Pipeline], checkpoint: str) -> list[str]:
    """The command that gives the same result with no pipeline file, and tracks nothing."""
    given = config.given()
    given["load"]["checkpoint"] = checkpoint
    settings = {
        f"{section}.{key}": value
        for section in ("load", "data", "evaluate", "summarize")
        for key, value in given.get(section, {}).items()
    }
    if isinstance(threshold := settings.get("evaluate.threshold"), dict):
        threshold.pop("fit_on", None)
    if "task" in given:
        settings["task"] = given["task"]
    return ["trackeval", "run", *(f"{key}={flow(v)}" for key, v in settings.items()), "track=none"]
