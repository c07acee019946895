"""Running a pipeline: load, evaluate, summarize and register, with the trackers fed meanwhile."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trackeval.config.reader import Configured
from trackeval.config.schema import Pipeline
from trackeval.errors import TrackevalError, describe_os_error, listing
from trackeval.pipeline.register import register
from trackeval.registry import references
from trackeval.registry.references import Reference
from trackeval.registry.stores import Stores, check_usable, open_registry
from trackeval.runs.run import Run
from trackeval.sources.locate import join_towers, locate
from trackeval.support.progress import Progress, log
from trackeval.tracking.delivery import Delivery, labels_for
from trackeval.tracking.destinations import destinations

if TYPE_CHECKING:
    from trackeval.pipeline.prepare import Prepared

_CONTACT_SECONDS = 1
_INTERRUPTED_SECONDS = 10


def run_pipeline(
    config: Configured[Pipeline],
    out: Path | None,
    progress: Progress,
    registry_uri: str | None = None,
    card: Mapping[str, Any] | None = None,
) -> Run:
    """`card` is the `model` of an earlier run, whose recipe is to be followed."""
    stores = stores_for(config, registry_uri)
    with _masked(config):
        target = _registration_target(config, stores)
        run = run_prepared(
            config, lambda: load_stage(config, stores, progress, card), out, progress
        )
        if target:
            _register(run, target, stores, progress)
    return run


def run_prepared(
    config: Configured[Pipeline], load: Callable[[], Prepared], out: Path | None, progress: Progress
) -> Run:
    """`load` is called once the couriers are starting, so that the two overlap."""
    with _delivery(config) as delivery:
        from trackeval.runs.writer import check_vacant

        check_vacant(out)
        prepared = load()
        for tracker, problem in delivery.check(_CONTACT_SECONDS).items():
            if problem:
                log.warning(f"{tracker} cannot be reached ({problem}). The run goes on.")
        run = _evaluate(config, prepared, out, delivery, progress)
    for warning in run.summary["warnings"]:
        log.warning(warning)
    return run


def dry_run(
    config: Configured[Pipeline], progress: Progress, registry_uri: str | None = None
) -> dict[str, Any]:
    """Check the configuration, the weights, one batch and the trackers, and record nothing."""
    timeout, stores = config.settings.track.timeout, stores_for(config, registry_uri)
    with _masked(config), _delivery(config) as delivery:
        if target := _registration_target(config, stores):
            with open_registry(target, stores, create=True) as registry:
                registry.versions()
        prepared = load_stage(config, stores, progress)
        batch = prepared.loop.try_one_batch()
        with progress.phase("contacting the trackers"):
            answers = delivery.check(timeout)
        for tracker in delivery.trackers:
            if problem := answers.get(tracker, f"no answer within {timeout:g} s"):
                raise TrackevalError(
                    f"{tracker} cannot be reached ({problem}). Check its address and login. The "
                    "model and the data are in order; a real run would finish and wait for `sync`."
                )
    shown = {name: prepared.manifest[name] for name in ("task", "guesses", "model", "data")}
    return {
        "dry_run": True,
        "samples": prepared.plan.samples,
        "batch": batch,
        "trackers": delivery.trackers,
        "warnings": prepared.plan.warnings,
        **shown,
    }


def stores_for(config: Configured[Pipeline], registry_uri: str | None) -> Stores:
    mlflow = config.settings.track.mlflow
    return Stores(registry_uri, mlflow.uri if mlflow else None)


def load_stage(
    config: Configured[Pipeline],
    stores: Stores,
    progress: Progress,
    card: Mapping[str, Any] | None = None,
) -> Prepared:
    located = locate(config.settings.load.checkpoint, stores, progress)
    if passage := config.settings.load.passage_checkpoint:
        located = join_towers(located, locate(passage, stores, progress), progress)
    with progress.phase("loading"):
        from trackeval.pipeline.prepare import prepare  # The first import of torch.

        prepared = prepare(config, located, card)
    progress.decided(prepared.choices)
    return prepared


def _evaluate(
    config: Configured[Pipeline],
    prepared: Prepared,
    out: Path | None,
    delivery: Delivery,
    progress: Progress,
) -> Run:
    from trackeval.pipeline.conclude import conclude
    from trackeval.runs.writer import RunWriter

    writer = RunWriter(out, prepared.manifest, config.mask)
    patience = config.settings.track.timeout
    try:
        with writer:
            delivery.start(writer.path, labels_for(writer.manifest, fill_in=True))
            tally = prepared.loop.run(writer, progress)
            prepared.evaluation.leave_files(writer.path)
            skipped = [entry | {"reason": config.mask(entry["reason"])} for entry in tally.skipped]
            warnings = prepared.plan.warnings + [n.format(c) for n, c in tally.notes.items()]
            if skipped:
                ids = listing((entry["id"] for entry in skipped), 3)
                warnings.append(f"Skipped {len(skipped)} unreadable sample(s): {ids}.")
            facts = {
                "seconds": tally.seconds,
                "throughput": tally.samples / tally.seconds,
                "skipped": skipped,
                "warnings": warnings,
            }
            status = "partial" if prepared.plan.partial else "complete"
            with progress.phase("summarizing"):
                conclude(writer, status, prepared.metrics, config.settings.summarize.slices, facts)
    except KeyboardInterrupt:
        patience = min(patience, _INTERRUPTED_SECONDS)
        log.warning(f"The samples scored so far are in {writer.path}")
        raise
    finally:
        _await_trackers(delivery, patience, writer.path, progress)
    return Run(writer.path)


def _registration_target(config: Configured[Pipeline], stores: Stores) -> Reference | None:
    """Refuse a registration that can never work before the evaluation, not after it."""
    if not config.settings.registration:
        return None
    target = references.parse(config.settings.registration.model)
    check_usable(target, stores)
    return target


def _register(run: Run, target: Reference, stores: Stores, progress: Progress) -> None:
    try:
        run.version = register(run, target, stores, progress)
    except TrackevalError as error:
        command = shlex.join(["trackeval", "register", str(run.path), "--model", str(target)])
        raise TrackevalError(f"{error} The evaluation is saved; to try again: {command}") from None


def _await_trackers(delivery: Delivery, seconds: float, folder: Path, progress: Progress) -> None:
    if not delivery.trackers:
        return
    with progress.phase(f"delivering to {' and '.join(delivery.trackers)}"):
        lacking = delivery.wait(seconds)
    for receipt in lacking:
        log.warning(
            f"{receipt.tracker} does not have the whole run yet ({receipt.error}). Nothing is "
            f"lost. Deliver the rest with: trackeval sync {shlex.quote(str(folder))}"
        )


def _delivery(config: Configured[Pipeline]) -> Delivery:
    pipeline = config.settings
    return Delivery(
        destinations(pipeline.track, pipeline.name, config.references), pipeline.track.timeout
    )


@contextmanager
def _masked(config: Configured[Pipeline]) -> Iterator[None]:
    """Keep credentials out of errors, and give those of the file system our form."""
    try:
        yield
    except TrackevalError as error:
        error.args = (config.mask(str(error)),)
        raise
    except OSError as error:
        raise TrackevalError(config.mask(describe_os_error(error))) from error
