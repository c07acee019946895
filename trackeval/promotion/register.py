"""Putting a run's results on the version that has its model, which is made if there is none."""

from dataclasses import dataclass, field
from functools import partial

from trackeval.errors import TrackevalError, UsageError
from trackeval.predict.card import CARD
from trackeval.predict.digests import file_sha256
from trackeval.predict.identity import ModelIdentity
from trackeval.promotion.adapter_base import name_base, store_base
from trackeval.promotion.imported_weights import version_for_import
from trackeval.promotion.model_files import ModelSources
from trackeval.promotion.package import write_package
from trackeval.promotion.same_model import (
    check_same_model,
    existing_version,
    version_lacking_files,
    was_evaluated,
)
from trackeval.registry.base import Registry, Version
from trackeval.registry.entries import Contents
from trackeval.registry.moves import model_lock
from trackeval.registry.page import refresh_page
from trackeval.registry.references import Reference
from trackeval.registry.results import attach, is_attached
from trackeval.registry.versions import is_loadable, resolve
from trackeval.runs.masking import refuse_unmasked
from trackeval.runs.run import StoredRun
from trackeval.runs.suite import StoredSuite
from trackeval.tasks.servable import served_run, why_not_servable
from trackeval.tracking.sync import deliver_to_store
from trackeval.utils.cache import scratch
from trackeval.utils.progress import log


@dataclass(frozen=True)
class Registration:
    """The version that has a run's model."""

    version: Version
    created: bool = False
    uploaded_code: list[str] = field(default_factory=list)


def register_runs(
    registry: Registry, sources: ModelSources, runs: list[StoredRun], target: Reference
) -> Registration:
    """Attach the results to the version that `target` names, or else to one with their model."""
    with model_lock(registry), sources.progress.phase(f"registering with {registry.store}"):
        if target.names_a_version:
            done = Registration(resolve(registry, target))
            check_same_model(registry, done.version, sources)
        elif imported := _of_import(registry, sources):
            done = imported
        else:
            version = existing_version(registry, sources)
            done = Registration(version) if version else _create(registry, sources)
        attach_all(registry, done.version, runs)
    return done


def register_loadable(
    registry: Registry, sources: ModelSources, runs: list[StoredRun], holder: str | None
) -> Registration:
    """Register for a promotion, in a version that can be loaded if there can be one.

    The results of the version numbered `holder` are left as they are.
    """
    with model_lock(registry), sources.progress.phase(f"registering with {registry.store}"):
        done = _of_import(registry, sources) or _loadable(registry, sources)
        if done.version.number != holder:
            attach_all(registry, done.version, runs)
    return done


def one_model(stored: StoredSuite, action: str) -> StoredRun:
    """Return the run whose predictor is served, if one version can be the model of all the runs.

    A set of another task asks the same model in its own way, so only its recipe may differ.
    """
    stored.require_finished(action)
    served = served_run(stored.runs)
    identity = ModelIdentity.of(served.manifest.model)
    for run in stored.runs:
        refuse_unmasked(run)
        own = ModelIdentity.of(run.manifest.model)
        if run.task != served.task:
            own.recipe_digest = identity.recipe_digest
        if own.difference(identity):
            raise TrackevalError(
                f"{stored.reference}: the sets {served.manifest.set_name} and "
                f"{run.manifest.set_name} were scored with different classes or preprocessing, so "
                "no one served model has both results. Give them the same, under `data`."
            )
    return served


def attach_all(registry: Registry, version: Version, runs: list[StoredRun]) -> None:
    for run in runs:
        version = resolve(registry, version.reference)
        if not is_attached(registry, version, run):
            deliver_if_needed(registry, run)
            attach(registry, version, run)
    refresh_page(registry, version)


def deliver_if_needed(registry: Registry, run: StoredRun) -> None:
    if registry.run_store and registry.lacks_run(run):
        deliver_to_store(run, registry.run_store)


def _of_import(registry: Registry, sources: ModelSources) -> Registration | None:
    if sources.run.manifest.model.digest or not sources.checkpoint:
        return None
    deliver_if_needed(registry, sources.run)
    return Registration(*version_for_import(registry, sources.run, sources.checkpoint))


def _loadable(registry: Registry, sources: ModelSources) -> Registration:
    version = existing_version(registry, sources)
    if version is None or _is_worth_replacing(registry, version, sources.run):
        return _create(registry, sources, version)
    return Registration(version)


def _is_worth_replacing(registry: Registry, version: Version, run: StoredRun) -> bool:
    """Whether the version cannot be loaded, although one that is made from the run could be."""
    if why_not_servable(run.task, run.manifest.model):
        return False
    if version.contents:
        return not is_loadable(registry, version)
    # Another tool's version stays if the user means that very one.
    return not was_evaluated(version, run) and is_loadable(registry, version) is False


def _create(
    registry: Registry, sources: ModelSources, replaces: Version | None = None
) -> Registration:
    """Pack and upload a new version. `replaces` is an incomplete one of the same model."""
    run = sources.run
    if not run.manifest.model.digest:
        raise UsageError(
            f"{run.path} holds imported predictions and no weights. Name those with --checkpoint, "
            f"or attach it to a version that you name, such as {registry.model.at('latest')}."
        )
    replaces = replaces or version_lacking_files(registry, sources)
    files = sources.gather(replaces.reference if replaces else None)
    why = why_not_servable(run.task, files.card)
    with scratch("register") as parent:
        folder = parent / "version"
        for_mlflow = registry.model.registry == "mlflow"
        base = partial(store_base, registry, run, files)
        card = write_package(folder, run.manifest, files, for_mlflow=for_mlflow, store_base=base)
        if card.base_weights:
            name_base(folder, str(files.card.base))
        identity = ModelIdentity.of(files.card).to_dict()
        contents = Contents(**identity, card=file_sha256(folder / CARD), not_loadable=why)
        if replaces:
            contents.replaces = replaces.number
        deliver_if_needed(registry, run)
        version = registry.create(folder, contents, run)
    if why:
        log.warning(f"{version.reference} keeps the weights, but cannot be served: {why}.")
    return Registration(version, True, sorted(files.code))
