"""From a model and a pipeline to an evaluation that is ready for its first step."""

from dataclasses import replace

from trackeval.config.pipeline import DataOptions, FittedThreshold, Pipeline
from trackeval.config.reader import ResolvedConfig
from trackeval.config.suite import has_several_tasks
from trackeval.data.dataset import Dataset
from trackeval.data.hub_datasets import download_dataset
from trackeval.data.items import Items
from trackeval.engine.evaluation import Evaluation
from trackeval.engine.job import Job, SetTurn
from trackeval.engine.latency import require_timeable
from trackeval.engine.manifest import describe_run
from trackeval.errors import UsageError
from trackeval.recipes.job_model import JobModel
from trackeval.recipes.unread import with_unread
from trackeval.stats.latency import LATENCIES
from trackeval.summary.groups import group_column
from trackeval.summary.scoring import choose_metrics, find_metric
from trackeval.summary.slices import slice_column
from trackeval.tasks import scoring_for
from trackeval.usercode.importing import load_object, make_object
from trackeval.usercode.references import is_code_reference


def prepare(job: Job, model: JobModel, set_name: str | None = None) -> Evaluation:
    if job.config.settings.evaluate.latency:
        require_timeable(model.runtime)
    is_for_others = has_several_tasks(job.config) and not job.config.settings.load.is_endpoint_alone
    if model.endpoint and not (job.task.takes_endpoint or is_for_others):
        raise UsageError("load.endpoint is for task=text-generation. Check `task`.")
    with model.runtime.in_step():
        data = _open_dataset(job, model)
    if set_name and has_several_tasks(job.config):
        job = replace(job, config=_for_own_task(job.config, set_name, model, data))
    pipeline = job.config.settings
    if pipeline.evaluate.generate and data.predictor.recipe.generate is None:
        raise UsageError("evaluate.generate would have no effect on this task or model. Remove it.")
    asked = pipeline.summarize.metrics
    if pipeline.evaluate.latency:
        asked = asked and [name for name in asked if name not in LATENCIES]
    data.expect_metrics(asked or [])
    manifest = describe_run(job.config, model, data.predictor.recipe, data.info)
    scoring = scoring_for(manifest)
    metrics, custom = choose_metrics(scoring, asked, [*data.info.custom_metrics, *job.live.metrics])
    for name in pipeline.summarize.slices:
        slice_column(name, data.info.columns)
    if pipeline.data.group:
        group_column(pipeline.data.group, data.info.columns)
    streamed = [find_metric(scoring, name) for name in scoring.streamed()]
    streamed += [*scoring.stored_means, *(metric for metric in custom if metric.of_sums)]
    callbacks = [*map(load_object, pipeline.evaluate.callbacks), *job.live.callbacks]
    return Evaluation(job.config, model, data, manifest, metrics, custom, streamed, callbacks)


def prepare_set(job: Job, model: JobModel, turn: SetTurn) -> Evaluation:
    """Prepare one set of a suite, with its own predictor around the shared model."""
    job, model.runtime.fast = job.for_set(turn), None
    model = model.with_classes(turn.classes) if turn.classes else model
    evaluation = prepare(job, model, turn.place.set)
    evaluation.manifest.suite = turn.place
    if turn.threshold:
        evaluation.manifest.threshold = turn.threshold.model_copy(update={"in_sample": False})
    return evaluation


def _for_own_task(
    config: ResolvedConfig[Pipeline], name: str, model: JobModel, data: Dataset
) -> ResolvedConfig[Pipeline]:
    """Leave out the shared metrics and decoding settings that are for the other sets' tasks."""
    settings, recipe = config.settings, data.predictor.recipe
    changes: dict[str, object] = {}
    if recipe.generate is None:
        changes["evaluate"] = settings.evaluate.model_copy(update={"generate": None})
    if settings.summarize.metrics and not config.set_tasks[name].has_own_metrics:
        scoring = scoring_for(describe_run(config, model, recipe, data.info))
        of_task = [metric.name for metric in data.info.custom_metrics]
        kept = [
            each
            for each in settings.summarize.metrics
            if is_code_reference(each) or each in of_task or scoring.known_metric(each)
        ]
        changes["summarize"] = settings.summarize.model_copy(update={"metrics": kept or None})
    return replace(config, settings=settings.model_copy(update=changes))


def _open_dataset(job: Job, model: JobModel) -> Dataset:
    """List the data, settle the recipe, make the predictor, and get ready to read for it."""
    task, (options, items) = job.task, _located(job, model)
    if model.is_users and not task.user_predictor:
        raise UsageError("load.predictor is for the built-in tasks. Check `task`.")
    if model.is_users and items and items.collate:
        raise UsageError("load.predictor's function gets single samples. Remove the collate_fn.")
    data = task.open_data(model, options, items)
    options = data.options or options
    resolve = task.resolve_user_recipe if model.is_users else task.resolve_recipe
    recipe = with_unread(resolve(model, options, data.schema), model)
    if (threshold := job.config.settings.evaluate.threshold) is not None:
        value = None if isinstance(threshold, FittedThreshold) else threshold
        recipe = task.with_threshold(recipe, value, options, data.schema)
    return data.read_for(task.predictor(model, recipe))


def _located(job: Job, model: JobModel) -> tuple[DataOptions, Items | None]:
    """Make the user's own data set, or fetch the files that `data.source` names."""
    options, made = job.config.settings.data, job.live.data
    if made is None and is_code_reference(options.source):
        made = make_object(options.source)
    if made is not None:
        return options, Items(made, options.limit, shared=model.runtime.group.layout.processes > 1)
    if options.source.startswith("hf://"):
        options = options.model_copy(update={"source": str(download_dataset(options.source))})
    return options, None
