"""`run`: evaluate a checkpoint, and register it if the pipeline says where."""

import shlex
from typing import Any

from trackeval.commands.register import register
from trackeval.engine.job import Job
from trackeval.engine.run import dry_run, run, run_job
from trackeval.errors import TrackevalError
from trackeval.registry import references
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, check_usable, open_registry
from trackeval.runs.suite import StoredSuite
from trackeval.utils.progress import Progress


def run_pipeline(job: Job, progress: Progress) -> StoredSuite:
    """Evaluate, then register. Of the processes that torchrun starts, only rank 0 gets a run."""
    with job.masking_errors():
        target = registration_target(job)
        done = run_job(run, job, progress)
        if target and done and done.finished:
            register_after_run(done, target, job.uris, progress)
    return done


def check_pipeline(job: Job, progress: Progress) -> dict[str, Any]:
    """Try the pipeline on one batch, and its trackers and registry, and record nothing."""
    with job.masking_errors():
        target = registration_target(job)
        report = run_job(dry_run, job, progress)
        if target and report:
            with open_registry(target, job.uris, create=True) as registry:
                registry.versions()
    return report


def registration_target(job: Job) -> Reference | None:
    """Return where the run is to be registered, and check before the run that it can be."""
    if not job.config.settings.registration:
        return None
    target = references.parse(job.config.settings.registration.model)
    check_usable(target, job.uris)
    return target


def register_after_run(
    done: StoredSuite, target: Reference, uris: MlflowUris, progress: Progress
) -> None:
    try:
        done.version = register(done, target, uris, progress)
    except TrackevalError as error:
        command = shlex.join(["trackeval", "register", str(done.path), "--model", str(target)])
        raise TrackevalError(f"{error} The evaluation is saved; to try again: {command}") from None
