"""`run`: load, evaluate, summarize and register, with the trackers fed meanwhile."""

from __future__ import annotations

import shlex
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.commands.job import Job, SetTurn
from trackeval.commands.suite import check_sources, run_suite
from trackeval.config.suite import in_running_order
from trackeval.distributed.group import ProcessGroup
from trackeval.distributed.start import run_in_group
from trackeval.errors import TrackevalError
from trackeval.predict.doubts import (
    doubts_among,
    texts_of,
)
from trackeval.promotion.register import register
from trackeval.registry import references
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, check_usable, open_registry
from trackeval.runs.manifest import SuitePlace
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import Stored
from trackeval.runs.writer import check_vacant
from trackeval.tracking.session import TrackingSession, tracking
from trackeval.utils.progress import Progress, log

if TYPE_CHECKING:
    from trackeval.evaluation.evaluation import Evaluation

Command = Callable[[Job, ProcessGroup, Progress], Any]


def run(job: Job, group: ProcessGroup, progress: Progress) -> Stored:
    target = registration_target(job)
    check_sources(job)
    if not job.may_resume:
        check_vacant(job.out)
    # The trackers come first, so that they start while torch is imported.
    with tracking(job.config, progress) as trackers:
        from trackeval.commands.stages import load, open_data

        model = load(job, group, progress)
        open_set = partial(open_data, job, model, group, progress)
        record = partial(_record, job, trackers, group, progress)
        done: Stored
        if job.config.sets:
            done = run_suite(job, open_set, record, progress)
        else:
            done = record(open_set(), job.out)
    if target and done.finished:
        register_after_run(done, target, job.uris, progress)
    return done


def evaluate_and_summarize(
    job: Job,
    evaluation: Evaluation,
    out: Path | None,
    earlier: StoredRun | None,
    trackers: TrackingSession,
    group: ProcessGroup,
    progress: Progress,
) -> StoredRun:
    """The second and third stages, in a new run or in an `earlier` one that is resumed."""
    from trackeval.commands.stages import open_writer, stop_rule_for, summarize
    from trackeval.evaluation.loop import evaluate

    rule = stop_rule_for(job, evaluation, earlier, progress)
    with open_writer(evaluation, out, earlier, progress, shuffled=bool(rule)) as writer:
        trackers.start(writer.path, writer.manifest)
        if not writer.finished:
            totals = evaluate(evaluation, writer, group, progress, rule)
            if not writer.manifest.stopped:
                summarize(evaluation, writer, totals, progress)
    done = StoredRun(writer.path)
    for remark in done.summary.remarks:
        log.warning(str(remark))
    return done


def dry_run(job: Job, group: ProcessGroup, progress: Progress) -> dict[str, Any]:
    """Check the configuration, the weights, one batch and the trackers, and record nothing."""
    with tracking(job.config, progress) as trackers:
        from trackeval.commands.stages import load, open_data
        from trackeval.evaluation.loop import try_one_batch

        if target := registration_target(job):
            with open_registry(target, job.uris, create=True) as registry:
                registry.versions()
        model, names, reports = load(job, group, progress), in_running_order(job.config), []
        turns = [SetTurn(SuitePlace(id="dry", set=name, sets=names)) for name in names]
        for turn in turns or (None,):
            evaluation = open_data(job, model, group, progress, turn)
            reports.append(_dry_report(evaluation, try_one_batch(evaluation, group)))
        trackers.require_contact()
    report = reports[0] | {"dry_run": True, "trackers": trackers.trackers}
    report["warnings"] = list(dict.fromkeys(text for each in reports for text in each["warnings"]))
    report["doubts"] = [doubt for each in reports for doubt in each["doubts"]]
    return report | ({"sets": dict(zip(names, reports, strict=True))} if names else {})


def run_pipeline(job: Job, progress: Progress) -> Stored:
    done: Stored = run_job(run, job, progress)
    return done


def run_job(command: Command, job: Job, progress: Progress) -> Any:
    """Run a command in as many processes as the job asks for. Only rank 0 gets its result."""
    with job.masking_errors():
        work, settings = partial(lead_or_follow, command, job), job.config.settings.evaluate
        return run_in_group(
            work, settings, progress, as_worker=job.as_worker, can_fork=job.task.can_fork()
        )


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
    done: Stored, target: Reference, uris: MlflowUris, progress: Progress
) -> None:
    try:
        done.version = register(done, target, uris, progress)
    except TrackevalError as error:
        command = shlex.join(["trackeval", "register", str(done.path), "--model", str(target)])
        raise TrackevalError(f"{error} The evaluation is saved; to try again: {command}") from None


def _record(
    job: Job,
    trackers: TrackingSession,
    group: ProcessGroup,
    progress: Progress,
    evaluation: Evaluation,
    out: Path | None,
) -> StoredRun:
    from trackeval.evaluation.resume import find_resumable

    trackers.check()
    earlier = find_resumable(out, evaluation.manifest, asked=job.resume) if job.may_resume else None
    return evaluate_and_summarize(job, evaluation, out, earlier, trackers, group, progress)


def _dry_report(evaluation: Evaluation, batch: int) -> dict[str, Any]:
    described = {"task", "guesses", "model", "data"}
    return {
        "samples": evaluation.data.info.samples,
        "batch": batch,
        "warnings": texts_of(evaluation.warnings),
        "doubts": [asdict(doubt) for doubt in doubts_among(evaluation.warnings)],
        **evaluation.manifest.model_dump(exclude_unset=True, include=described),
    }
