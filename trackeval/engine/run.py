"""The sequence of a run: load, evaluate and summarize, with the trackers fed meanwhile."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.config.suite import in_running_order
from trackeval.distributed.group import ProcessGroup, Result
from trackeval.distributed.launcher import Work, launch
from trackeval.distributed.start import choose_layout
from trackeval.engine.job import Job
from trackeval.engine.suite import check_sources, open_in_turn, run_suite
from trackeval.predict.doubts import doubts_among, texts_of
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite
from trackeval.runs.writer import check_vacant
from trackeval.tracking.session import TrackingSession, tracking
from trackeval.utils.progress import Progress, log

if TYPE_CHECKING:
    from trackeval.engine.evaluation import Evaluation

Command = Callable[[Job, ProcessGroup, Progress], Result]


def run(job: Job, group: ProcessGroup, progress: Progress) -> StoredSuite:
    """Load the model once, then evaluate and summarize each of the job's sets of data."""
    check_sources(job)
    if not job.may_resume:
        check_vacant(job.out)
    # The trackers come first, so that they start while torch is imported.
    with tracking(job.config, progress) as trackers:
        from trackeval.engine.stages import load, open_data

        model = load(job, group, progress)
        if not job.config.sets:
            evaluation = open_data(job, model, group, progress)
            earlier = _to_resume(job, evaluation, job.out)
            done = evaluate_and_summarize(
                job, evaluation, job.out, earlier, trackers, group, progress
            )
            return StoredSuite.of([done])

        def evaluate_set(evaluation: Evaluation, out: Path) -> StoredRun:
            earlier = _to_resume(job, evaluation, out)
            return evaluate_and_summarize(job, evaluation, out, earlier, trackers, group, progress)

        open_set = partial(open_data, job, model, group, progress)
        return run_suite(job, open_set, evaluate_set, progress)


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
    from trackeval.engine.loop import evaluate
    from trackeval.engine.stages import open_writer, stop_rule_for, summarize

    trackers.check()
    if job.preflight:
        job.preflight(evaluation.manifest)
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
        from trackeval.engine.loop import try_one_batch
        from trackeval.engine.stages import load, open_data

        open_set = partial(open_data, job, load(job, group, progress), group, progress)
        names, reports = in_running_order(job.config), []
        for evaluation in open_in_turn(job, open_set) if names else [open_set()]:
            if job.preflight:
                job.preflight(evaluation.manifest)
            reports.append(_dry_report(evaluation, try_one_batch(evaluation, group)))
        trackers.require_contact()
    report = reports[0] | {"dry_run": True, "trackers": trackers.trackers}
    report["warnings"] = list(dict.fromkeys(text for each in reports for text in each["warnings"]))
    report["doubts"] = [doubt for each in reports for doubt in each["doubts"]]
    return report | ({"sets": dict(zip(names, reports, strict=True))} if names else {})


def run_job(command: Command[Result], job: Job, progress: Progress) -> Result:
    """Run a command in as many processes as the job asks for. Only rank 0 gets its result."""
    settings = job.config.settings.evaluate
    with job.masking_errors():
        fresh = "torch" not in sys.modules  # Choosing the layout may import it, to count GPUs.
        layout = choose_layout(settings, int(os.environ["WORLD_SIZE"]) if job.as_worker else None)
        if layout.processes == 1:
            return command(job, ProcessGroup(), progress)
        work: Work[Result] = partial(lead_or_follow, command, job)
        device, timeout = settings.device, settings.parallel.timeout
        if job.as_worker:
            from trackeval.distributed.rendezvous import join_workers

            with join_workers(layout, device, timeout) as group:
                return work(group, progress)
        can_fork = all(task.can_fork() for task in job.tasks)
        return launch(work, layout, device, timeout, progress, fresh=fresh, can_fork=can_fork)


def lead_or_follow(command: Command[Any], job: Job, group: ProcessGroup, progress: Progress) -> Any:
    """Rank 0 runs the command, and the others join the stages that need the model."""
    if group.is_main:
        return group.lead(partial(command, job, group, progress))
    from trackeval.engine.stages import Follower

    return group.follow(Follower(job, group))


def _to_resume(job: Job, evaluation: Evaluation, out: Path | None) -> StoredRun | None:
    from trackeval.engine.resume import find_resumable

    return find_resumable(out, evaluation.manifest, asked=job.resume) if job.may_resume else None


def _dry_report(evaluation: Evaluation, batch: int) -> dict[str, Any]:
    described = {"task", "guesses", "model", "data"}
    return {
        "samples": evaluation.data.info.samples,
        "batch": batch,
        "warnings": texts_of(evaluation.warnings),
        "doubts": [asdict(doubt) for doubt in doubts_among(evaluation.warnings)],
        **evaluation.manifest.model_dump(exclude_unset=True, include=described),
    }
