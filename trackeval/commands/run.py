"""`run`: load, evaluate, summarize and register, with the trackers fed meanwhile."""

import shlex
from collections.abc import Callable
from functools import partial
from typing import Any

from trackeval.commands.job import Job
from trackeval.commands.register import register
from trackeval.distributed.group import ProcessGroup
from trackeval.distributed.start import run_in_group
from trackeval.errors import TrackevalError
from trackeval.registry import references
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, check_usable, open_registry
from trackeval.runs.manifest import Manifest
from trackeval.runs.run import StoredRun
from trackeval.runs.writer import check_vacant
from trackeval.tracking.session import tracking
from trackeval.utils.progress import Progress, log

Command = Callable[[Job, ProcessGroup, Progress], Any]


def run(job: Job, group: ProcessGroup, progress: Progress) -> StoredRun:
    target = registration_target(job)
    if not job.may_resume:
        check_vacant(job.out)
    with tracking(job.config, progress) as trackers:  # First, so that it starts while torch does.
        from trackeval.commands.stages import load, open_data, open_writer, stop_rule_for, summarize
        from trackeval.evaluation.loop import evaluate

        predictor = load(job, group, progress)
        evaluation = open_data(job, predictor, group, progress)
        trackers.check()
        earlier = _resumable(job, evaluation.manifest)
        rule = stop_rule_for(job, evaluation, earlier, progress)
        with open_writer(evaluation, job.out, earlier, progress, shuffled=bool(rule)) as writer:
            trackers.start(writer.path, writer.manifest)
            if not writer.finished:
                totals = evaluate(evaluation, writer, group, progress, rule)
                if not writer.manifest.stopped:
                    summarize(evaluation, writer, totals, progress)
    done = StoredRun(writer.path)
    for warning in done.summary.warnings:
        log.warning(warning)
    if target and done.finished:
        register_after_run(done, target, job.uris, progress)
    return done


def dry_run(job: Job, group: ProcessGroup, progress: Progress) -> dict[str, Any]:
    """Check the configuration, the weights, one batch and the trackers, and record nothing."""
    with tracking(job.config, progress) as trackers:
        from trackeval.commands.stages import load, open_data
        from trackeval.evaluation.loop import try_one_batch

        if target := registration_target(job):
            with open_registry(target, job.uris, create=True) as registry:
                registry.versions()
        evaluation = open_data(job, load(job, group, progress), group, progress)
        batch = try_one_batch(evaluation, group)
        trackers.require_contact()
    return {
        "dry_run": True,
        "samples": evaluation.data.info.samples,
        "batch": batch,
        "trackers": trackers.trackers,
        "warnings": evaluation.warnings,
        **evaluation.manifest.model_dump(
            exclude_unset=True, include={"task", "guesses", "model", "data"}
        ),
    }


def run_pipeline(job: Job, progress: Progress) -> StoredRun:
    done: StoredRun = run_job(run, job, progress)
    return done


def run_job(command: Command, job: Job, progress: Progress) -> Any:
    """Run a command in as many processes as the job asks for. Only rank 0 gets its result."""
    with job.masking_errors():
        work, settings = partial(lead_or_follow, command, job), job.config.settings.evaluate
        return run_in_group(work, settings, progress, as_worker=job.as_worker)


def lead_or_follow(command: Command, job: Job, group: ProcessGroup, progress: Progress) -> Any:
    if group.is_main:
        return group.lead(lambda: command(job, group, progress))
    from trackeval.commands.stages import Follower

    return group.follow(Follower(job, group))


def registration_target(job: Job) -> Reference | None:
    """Refuse a registration that can never work before the evaluation, not after it."""
    if not job.config.settings.registration or job.live.model is not None:
        return None
    target = references.parse(job.config.settings.registration.model)
    check_usable(target, job.uris)
    return target


def register_after_run(
    done: StoredRun, target: Reference, uris: MlflowUris, progress: Progress
) -> None:
    try:
        done.version = register(done, target, uris, progress)
    except TrackevalError as error:
        command = shlex.join(["trackeval", "register", str(done.path), "--model", str(target)])
        raise TrackevalError(f"{error} The evaluation is saved; to try again: {command}") from None


def _resumable(job: Job, manifest: Manifest) -> StoredRun | None:
    from trackeval.evaluation.resume import find_resumable

    return find_resumable(job.out, manifest, asked=job.resume) if job.may_resume else None
