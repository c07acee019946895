"""Timing a baseline and a candidate in turns, for a margin on their latency."""

from dataclasses import replace
from pathlib import Path

from trackeval.config.policy import Policy
from trackeval.config.suite import for_set
from trackeval.distributed.group import ProcessGroup
from trackeval.engine.job import Job
from trackeval.gating.loaded_run import LoadedRun, LoadedSuite, SetName
from trackeval.gating.pairing import Pair, Pairs, only_pairs
from trackeval.promotion.reevaluate import Reevaluation
from trackeval.registry.references import is_reference
from trackeval.stats.latency import LATENCIES
from trackeval.utils.progress import Progress
from trackeval.utils.secrets import expand_known


def with_timings(
    pairs: Pairs, candidate: LoadedSuite, policy: Policy, again: Reevaluation
) -> Pairs:
    """Time the two models on each set where the policy has a margin on their latency."""
    found = dict(pairs)
    for name, paired in only_pairs(pairs).items():
        if any(check.metric in LATENCIES and check.has_margin for check in policy.checks_on(name)):
            known, whole = paired.baseline.manifest.classes, candidate.runs[name]
            found[name] = _timed(paired, name, again.without_new_classes(known, [whole]))
    return found


def _timed(paired: Pair, name: SetName, again: Reevaluation) -> Pair:
    """Load both models into this process, each with its own recipe, and time them in turns."""
    from trackeval.engine.latency import time_in_turns
    from trackeval.engine.stages import load, open_data

    evaluations, group, progress = [], ProcessGroup(), again.progress
    for run in (paired.baseline, paired.candidate):
        if (checkpoint := _checkpoint_of(run)) is None:
            why = f"the weights of {run.name} are not at hand, so it could not be timed"
            return replace(paired, timings=why)
        as_served = again.in_precision(run.manifest.model.precision)
        config = as_served.recorded_config(checkpoint, run.manifest.model, [name])
        if config.sets:
            config = for_set(config, next(iter(config.sets)))
        job = Job(config, registry_uri=again.registry_uri, card=run.manifest.model)
        with job.masking_errors():
            evaluations.append(open_data(job, load(job, group, progress), group, Progress()))
    with progress.phase("timing the two models in turns"):
        old, new = time_in_turns(evaluations)
    return replace(paired, timings=(old, new))


def _checkpoint_of(run: LoadedRun) -> str | None:
    model = run.manifest.model
    if is_reference(run.name):
        return run.name if model.digest else None
    path = expand_known(model.path or "")
    return path if path and Path(path).exists() else None
