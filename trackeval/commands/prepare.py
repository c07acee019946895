"""From a predictor and a pipeline to an evaluation that is ready for its first step."""

from trackeval.commands.job import Job, SetTurn
from trackeval.config.pipeline import FittedThreshold
from trackeval.data.hub_datasets import download_dataset
from trackeval.data.items import Items
from trackeval.evaluation.dataset import Dataset
from trackeval.evaluation.evaluation import Evaluation
from trackeval.evaluation.latency import require_timeable
from trackeval.evaluation.manifest import describe_run
from trackeval.evaluation.predictor import Predictor
from trackeval.stats.latency import LATENCIES
from trackeval.summary.groups import group_column
from trackeval.summary.scoring import choose_metrics, find_metric
from trackeval.summary.slices import slice_column
from trackeval.tasks import scoring_for
from trackeval.utils.usercode import is_code_reference, load_object, make_object


def prepare(job: Job, predictor: Predictor) -> Evaluation:
    pipeline = job.config.settings
    asked = pipeline.summarize.metrics
    if pipeline.evaluate.latency:
        require_timeable(predictor.runtime)
        asked = asked and [name for name in asked if name not in LATENCIES]
    with predictor.runtime.in_step():
        data = _open_dataset(job, predictor)
    if (threshold := pipeline.evaluate.threshold) is not None:
        predictor.set_threshold(None if isinstance(threshold, FittedThreshold) else threshold)
    data.expect_metrics(asked or [])
    manifest = describe_run(job.config, predictor, data.info)
    scoring = scoring_for(manifest)
    metrics, custom = choose_metrics(scoring, asked, [*data.info.custom_metrics, *job.live.metrics])
    for name in pipeline.summarize.slices:
        slice_column(name, data.info.columns)
    if pipeline.data.group:
        group_column(pipeline.data.group, data.info.columns)
    streamed = [find_metric(scoring, name) for name in scoring.streamed()]
    streamed += [*scoring.stored_means, *(metric for metric in custom if metric.of_sums)]
    callbacks = [*map(load_object, pipeline.evaluate.callbacks), *job.live.callbacks]
    return Evaluation(job.config, predictor, data, manifest, metrics, custom, streamed, callbacks)


def prepare_set(job: Job, loaded: Predictor, turn: SetTurn) -> Evaluation:
    """Each set gets a predictor of its own around the one model, as if it were run alone."""
    job, model, runtime = job.for_set(turn), loaded.model, loaded.runtime
    runtime.fast = None
    evaluation = prepare(job, job.task.predictor(model, job.config.settings.data, runtime))
    evaluation.manifest.suite = turn.place
    if turn.threshold:
        evaluation.manifest.threshold = turn.threshold.model_copy(update={"in_sample": False})
    # A later set may lack some of the classes that were taken from this one's labels.
    if model.checkpoint.classes is None and not getattr(job.config.settings.data, "classes", None):
        model.checkpoint.classes = evaluation.predictor.recipe.classes
    return evaluation


def _open_dataset(job: Job, predictor: Predictor) -> Dataset:
    options, made = job.config.settings.data, job.live.data
    if made is None and is_code_reference(options.source):
        made = make_object(options.source)
    if made is None and options.source.startswith("hf://"):
        options = options.model_copy(update={"source": str(download_dataset(options.source))})
    if made is None:
        return job.task.dataset(options, predictor)
    items = Items(made, options.limit, shared=predictor.runtime.group.layout.processes > 1)
    return job.task.python_dataset(items, options, predictor)
