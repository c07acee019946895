"""`sweep`: many checkpoints with one start-up, and their leaderboard."""

import re
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

from trackeval.commands.run import register_after_run, registration_target
from trackeval.config.pipeline import Pipeline
from trackeval.config.reader import ResolvedConfig
from trackeval.distributed.group import ProcessGroup
from trackeval.distributed.torchrun import worker_rank
from trackeval.engine.job import Job
from trackeval.engine.run import run_job
from trackeval.engine.suite import check_sources
from trackeval.engine.sweep.curve import SweepCurve
from trackeval.engine.sweep.racing import BestSoFar
from trackeval.engine.sweep.result import read_result
from trackeval.engine.sweep.state import SweepState
from trackeval.engine.sweep.targets import Target, Watcher, expand
from trackeval.runs.suite import StoredSuite
from trackeval.tracking.session import tracking
from trackeval.utils.files import home
from trackeval.utils.progress import Progress


def run_sweep(
    config: ResolvedConfig[Pipeline],
    arguments: list[str],
    out: Path | None,
    progress: Progress,
    *,
    watch: bool,
    stop_early: bool,
    cache_bytes: float,
    registry_uri: str | None,
) -> dict[str, Any] | None:
    """Run a sweep and return its result, or None under torchrun on any rank but the first.

    A watch runs until Ctrl-C, and then returns its result too.
    """
    name = re.sub(r"[^\w.-]+", "-", config.stored()["name"]).strip(".")
    folder, rank = (out or home() / "sweeps" / name).absolute(), worker_rank()
    job = Job(config, folder, registry_uri, as_worker=rank is not None, cache_bytes=cache_bytes)
    try:
        run_job(partial(_sweep, arguments, watch, stop_early), job, progress)
    except KeyboardInterrupt:
        if not watch:
            raise
    return None if rank else read_result(folder, watched=watch)


def _sweep(
    arguments: list[str],
    watch: bool,
    stop_early: bool,
    job: Job,
    group: ProcessGroup,
    progress: Progress,
) -> None:
    """Score the checkpoints, saving each result in the state file under `job.out` at once."""
    config, folder = job.config, job.out
    assert folder is not None
    registration = registration_target(job)
    check_sources(job)
    targets = [] if watch else expand(arguments, job.uris)

    def register(done: StoredSuite, target: Target) -> None:
        if model := target.version or registration:
            register_after_run(done, model, job.uris, progress)

    with tracking(config, progress) as trackers, ExitStack() as stack:
        from trackeval.engine.sweep.checkpoints import CheckpointScorer  # The first torch.

        trackers.check()
        state = stack.enter_context(SweepState(folder, continued=watch, planned=len(targets)))
        # An uploader follows one run at a time, and a watched curve never ends.
        curve_trackers = stack.enter_context(tracking(config, progress)) if watch else trackers
        curve = stack.enter_context(SweepCurve(folder, config, curve_trackers))
        scorer = CheckpointScorer(job, group, trackers, state, progress, register)
        if stop_early:
            targets = targets if config.sets else scorer.most_promising_first(targets)
            job.stop_rule = BestSoFar(state)
        for target in targets:
            scorer.score(target)
        watcher = Watcher(arguments, job.uris)
        while watch:
            scorer.digests.clear()
            for target in watcher.wait():
                scorer.score(target)
                curve.extend(state)
        curve.extend(state)
