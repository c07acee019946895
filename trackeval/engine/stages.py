"""The stages that `run`, its dry run, `sweep` and `evaluate` are made of.

Rank 0 calls them. Each one that needs the model brings in the other processes, through `Follower`.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn

from trackeval.data.cache import SampleCache
from trackeval.data.image_reader import Decoding
from trackeval.distributed.consistency import assert_same_files, assert_same_identity
from trackeval.distributed.fsdp import FsdpJoin
from trackeval.distributed.group import ProcessGroup
from trackeval.distributed.sharing import broadcast_buffers
from trackeval.engine.evaluation import Evaluation
from trackeval.engine.finish import finish_run
from trackeval.engine.job import Job, SetTurn
from trackeval.engine.latency import hardware, time_in_turns
from trackeval.engine.loop import EVALUATE, TRY_ONE_BATCH, evaluate, try_one_batch
from trackeval.engine.optimize.fast_path import FastPath
from trackeval.engine.prepare import prepare, prepare_set
from trackeval.engine.preserve_state import device_of, sharded_modules
from trackeval.engine.resume import check_samples_unchanged, check_settings_unchanged, identity_of
from trackeval.engine.stopping import StopRule, warn_not_stopping
from trackeval.engine.threshold import fit_threshold
from trackeval.engine.totals import RunningTotals
from trackeval.errors import listing
from trackeval.loading.checkpoint import LoadedModel
from trackeval.loading.model import describe_endpoint, describe_live, load_model
from trackeval.loading.placement import choose_device, choose_precision, place_model
from trackeval.loading.sources.locate import Located, fetch_checkpoint
from trackeval.predict.doubts import TIED_QUERIES, counted
from trackeval.predict.errors import blamed_on
from trackeval.predict.identity import ModelIdentity
from trackeval.recipes.job_model import JobModel, JobRuntime
from trackeval.runs.masking import masked
from trackeval.runs.records import Records
from trackeval.runs.run import StoredRun
from trackeval.runs.summary import Latency, Summary
from trackeval.runs.writer import ResumingWriter, RunWriter
from trackeval.stats.latency import LATENCIES
from trackeval.tasks.example import record_answer
from trackeval.usercode import trust
from trackeval.utils.progress import Progress, log

_LOAD, _OPEN_DATA = "load", "open data"
_STREAM = 10_000  # How long a stream is taken to be, in choosing a fast path.


def load(
    job: Job, group: ProcessGroup, progress: Progress, checkpoint: str | None = None
) -> JobModel:
    """Stage 1: the model, on its device. `checkpoint` replaces the pipeline's."""
    if checkpoint:
        job.switch_checkpoint(checkpoint)
    pipeline = job.config.settings
    with group.stage(_LOAD, checkpoint):
        if pipeline.load.endpoint and pipeline.load.is_endpoint_alone:
            model = describe_endpoint(pipeline.load.endpoint)
            runtime = _runtime(job, model, torch.device("cpu"), group)
        elif job.live.model is None:
            located = group.with_heartbeat(
                lambda: fetch_checkpoint(pipeline.load, job.uris, progress)
            )
            with progress.phase("loading"):
                model, runtime = _load_checkpoint(job, located, group)
        else:
            model, runtime = _borrow_model(job, job.live.model, group)
        return JobModel.of(model, runtime, pipeline)


def open_data(
    job: Job,
    model: JobModel,
    group: ProcessGroup,
    progress: Progress,
    turn: SetTurn | None = None,
) -> Evaluation:
    """Open the data, settle the recipe, and make sure that all processes have the same."""
    is_live, runtime = model.loaded.is_live, model.runtime
    with group.stage(_OPEN_DATA, turn), progress.phase("loading"):
        evaluation = group.on_all(
            lambda: prepare_set(job, model, turn) if turn else prepare(job, model)
        )
        if not is_live or group.layout.processes > 1:
            evaluation.manifest.identity = group.on_all(lambda: identity_of(evaluation))
            code = {"your model's code": ModelIdentity.of(evaluation.manifest.model).code_digest}
            assert_same_identity(group, evaluation.manifest.identity | code, live=is_live)
            assert_same_files(group, "data", evaluation.data.files)
        if runtime.join:
            group.on_all(lambda: _rehearse(evaluation))
    if not is_live:
        runtime.fast = _fast_path(job, evaluation)
    progress.decided(evaluation.manifest.guesses)
    return evaluation


def stop_rule_for(
    job: Job, evaluation: Evaluation, earlier: StoredRun | None, progress: Progress
) -> StopRule | None:
    """Make the job's stop rule, or warn and return None if this run cannot stop early."""
    if job.stop_rule is None or (earlier and earlier.finished):
        return None
    if not evaluation.data.can_shuffle:
        warn_not_stopping("this data cannot be taken in random order")
    elif evaluation.manifest.threshold and evaluation.manifest.threshold.in_sample:
        warn_not_stopping("its threshold is fitted on all of these samples")
    elif earlier and not earlier.manifest.shuffled:
        warn_not_stopping("it was begun without --stop-early, in the data's own order")
    else:
        return job.stop_rule(evaluation, progress)
    return None


@contextmanager
def open_writer(
    evaluation: Evaluation,
    out: Path | None,
    earlier: StoredRun | None,
    progress: Progress,
    *,
    shuffled: bool = False,
) -> Iterator[RunWriter]:
    """Start a run folder, or take up an `earlier` one, which may turn out to be finished."""
    if earlier.manifest.shuffled if earlier else shuffled:
        evaluation.manifest.shuffled = evaluation.data.shuffled = True
    writer = RunWriter(out, evaluation.manifest, evaluation.config.mask)
    if earlier:
        check_settings_unchanged(earlier, evaluation)
        writer = ResumingWriter(earlier.path, evaluation.manifest, evaluation.config.mask)
    with writer:
        if isinstance(writer, ResumingWriter):
            with progress.phase("checking the samples scored so far"):
                check_samples_unchanged(writer, evaluation)
            if not writer.finished:
                writer.resume()
        writer.add_code(evaluation.model.loaded.code_files)
        if not evaluation.model.loaded.is_live:
            trust.remember(evaluation.manifest.model)
        try:
            yield writer
        except KeyboardInterrupt:
            log.warning(f"The samples scored so far are in {writer.path}")
            raise


def summarize(
    evaluation: Evaluation, writer: RunWriter, totals: RunningTotals, progress: Progress
) -> None:
    """Stage 3: the metrics, the panels and the report. It finishes the run."""
    pipeline, mask = evaluation.config.settings, evaluation.config.mask
    skipped = [entry | {"reason": mask(entry["reason"])} for entry in totals.skipped]
    warnings = evaluation.warnings
    inputs = evaluation.data.info.model_inputs or totals.samples
    for text, count in totals.notes.items():
        warnings.append(counted(text, count, totals.samples if text == TIED_QUERIES else inputs))
    if skipped:
        ids = listing((entry["id"] for entry in skipped), 3)
        warnings.append(f"Skipped {len(skipped)} unreadable sample(s): {ids}.")
    fast_path = totals.fast_path
    fast_path.refused = list(map(mask, fast_path.refused))
    if pipeline.evaluate.compile and fast_path.used != "torch.compile":
        why = listing(fast_path.refused) or "it does not apply to this task or layout"
        warnings.append(f"evaluate.compile had no effect: {why}.")
    facts = Summary(
        seconds=totals.seconds,
        throughput=totals.samples / totals.seconds,
        fast_path=fast_path,
        skipped=skipped,
    )
    facts.add_remarks(warnings)
    status = "partial" if evaluation.data.info.partial else "complete"
    if pipeline.evaluate.latency:
        with progress.phase("timing"):
            _add_latency(evaluation, facts)
    with progress.phase("summarizing"):
        if writer.manifest.shuffled:
            ids = Records(masked(evaluation.listed.table)).column("id")
            ordered = writer.stored_records().in_order_of(ids)
            writer.replace_records(ordered, totals.to_dict())
        facts.add_remarks(fit_threshold(evaluation, writer, totals.to_dict()))
        evaluation.data.write_files(writer.path)
        record_answer(evaluation.model, writer.manifest)
        finish_run(writer, status, evaluation.metrics, pipeline.summarize.slices, facts)


@dataclass
class Follower:
    """A process other than rank 0, which joins each stage that rank 0 enters."""

    job: Job
    group: ProcessGroup
    _model: Any = None
    _evaluation: Any = None

    def __call__(self, stage: str, argument: Any) -> None:
        if stage == _LOAD:
            if self._model is not None:
                self._model = self._evaluation = None
                gc.collect()  # A model's modules refer to each other, and the next needs the room.
            self._model = load(self.job, self.group, Progress(), argument)
        elif stage == _OPEN_DATA:
            self._evaluation = open_data(self.job, self._model, self.group, Progress(), argument)
        elif stage == EVALUATE:
            evaluate(self._evaluation, None, self.group, Progress())
        elif stage == TRY_ONE_BATCH:
            try_one_batch(self._evaluation, self.group)


def _load_checkpoint(
    job: Job, located: Located, group: ProcessGroup
) -> tuple[LoadedModel, JobRuntime]:
    pipeline, split = job.config.settings, group.mesh is not None
    settings = pipeline.evaluate

    def read() -> tuple[LoadedModel, torch.device]:
        device = choose_device(settings.device, group.local_rank, group.layout.processes)
        hashes = group.is_main or not split
        copies = group.local_size * group.layout.replicas / group.layout.processes
        model = load_model(
            located.path,
            pipeline.load,
            job.auto_class,
            job.card,
            lazy=split,
            digest=hashes,
            precision=partial(choose_precision, settings.precision, device, copies),
            device=torch.device("cpu") if split else device,
        )
        model.source, model.training_run = located.source, located.training_run
        model.base, model.may_upload_code = located.base, pipeline.load.upload_code
        return model, device if split else place_model(model, settings, device)

    model, device = group.on_all(read)
    if split:
        from trackeval.distributed.parallel.split import split_model

        split_model(model, device, group)
    if job.cache is None and job.cache_bytes is not None:
        job.cache = SampleCache(job.cache_bytes / group.local_size)
    return model, _runtime(job, model, device, group)


def _borrow_model(
    job: Job, module: nn.Module, group: ProcessGroup
) -> tuple[LoadedModel, JobRuntime]:
    broadcast_buffers(module, group)
    precision = job.config.settings.evaluate.precision
    model = group.on_all(lambda: describe_live(module, job.live.step, precision))
    runtime = _runtime(job, model, device_of(module), group)
    if sharded_modules(module) and group.layout.processes > 1:
        runtime.join = FsdpJoin(group)
    model.training_run = job.live.training_run
    model.checkpoint.outputs = job.config.settings.load.outputs
    return model, runtime


def _runtime(job: Job, model: LoadedModel, device: torch.device, group: ProcessGroup) -> JobRuntime:
    settings = job.config.settings.evaluate
    decoding = Decoding(job.cache, device if settings.gpu_decode else None, job.disk)
    return JobRuntime(
        device,
        model.precision,
        job.disk,
        group,
        decoding,
        is_narrow=model.is_narrow,
        autocasts=model.autocasts,
    )


def _fast_path(job: Job, evaluation: Evaluation) -> FastPath | None:
    settings, info = job.config.settings.evaluate, evaluation.data.info
    runtime = evaluation.model.runtime
    if runtime.group.mesh is not None or not (settings.optimize or settings.compile):
        return None
    inputs = (info.model_inputs or info.samples or _STREAM) / runtime.group.layout.replicas
    choices = settings.optimize, settings.compile, job.disk, evaluation.predictor.has_fast_path
    return FastPath(runtime.device, runtime.precision, inputs, *choices)


def _add_latency(evaluation: Evaluation, facts: Summary) -> None:
    (times,) = time_in_turns([evaluation])
    facts.metrics = {name: metric({"ms": times}) for name, metric in LATENCIES.items()}
    facts.latency = Latency(calls=len(times), hardware=hardware(evaluation.model.runtime))


def _rehearse(evaluation: Evaluation) -> None:
    """Run the model once, so that every rank of a sharded model has a pass to repeat."""
    with evaluation.model.runtime.in_step(), blamed_on("Running the model on the first sample"):
        evaluation.data.start(evaluation.data.first_batch())
