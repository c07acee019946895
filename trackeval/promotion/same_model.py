"""Which of a registry's versions has the model that a run evaluated."""

from collections.abc import Iterator
from contextlib import suppress

from trackeval.errors import TrackevalError
from trackeval.predict.identity import (
    CONFIGURATION,
    OTHER_FILES,
    WEIGHTS,
    ModelIdentity,
    counted_other_files,
)
from trackeval.promotion.model_files import ModelSources
from trackeval.registry import references
from trackeval.registry.base import Registry, Version
from trackeval.registry.errors import EvidenceGoneError
from trackeval.registry.results import open_result
from trackeval.registry.versions import download_version
from trackeval.runs.configuration import describing_files
from trackeval.runs.run import StoredRun
from trackeval.utils.cache import folder_hashes
from trackeval.utils.secrets import expand_known


def existing_version(registry: Registry, sources: ModelSources) -> Version | None:
    """Find the version that was evaluated, or else the first with the same model.

    One of ours that cannot be loaded gives way to one that can.
    """
    matches = (version for version, why in _compared(registry, sources) if why is None)
    first = next(matches, None)
    if first is None or first.was_packed_to_load:
        return first
    if not first.contents and was_evaluated(first, sources.run):
        return first
    return next((each for each in matches if each.was_packed_to_load), first)


def version_lacking_files(registry: Registry, sources: ModelSources) -> Version | None:
    """Find a version of this model that 0.1.0 stored without its chat template or other files."""
    for version, why in _compared(registry, sources):
        if (
            why == OTHER_FILES
            and version.contents
            and "other_files" not in version.contents.model_fields_set
        ):
            return version
    return None


def was_evaluated(version: Version, run: StoredRun) -> bool:
    """Whether the user named the version, as the run or as its checkpoint."""
    return str(version.reference) in (run.origin, expand_known(run.manifest.model.source))


def check_same_model(registry: Registry, version: Version, sources: ModelSources) -> None:
    if sources.model.digest and (why := _difference(registry, version, sources)):
        raise TrackevalError(
            f"{version.reference} differs in {why} from what run {sources.run.id} evaluated, so "
            "the results are not its own. Evaluate the version itself, or register a new one: "
            f"{registry.model}."
        )


def _compared(registry: Registry, sources: ModelSources) -> Iterator[tuple[Version, str | None]]:
    """Yield the versions that may have the model, the likeliest first, each with its difference."""
    versions, run, model = registry.versions(), sources.run, sources.model
    for version in versions:
        for entry in version.results:
            if entry.run == run.id:
                known = version.contents or entry.model
                yield version, _lacking(registry, version, known, sources)
    source = expand_known(model.source)
    if (
        references.is_reference(source)
        and not references.is_logged_model(source)
        and (named := references.parse(source)).model == registry.model
        and (evaluated := registry.find(named))
    ):
        yield evaluated, _difference(registry, evaluated, sources)
    for version in versions if model.digest else ():
        if version.contents:
            yield version, _difference(registry, version, sources)
            continue
        for entry in version.results:  # They tell what another tool's version holds.
            known = entry.model
            why = known.difference(ModelIdentity.of(model))
            yield version, why or _lacking(registry, version, known, sources)


def _difference(registry: Registry, version: Version, sources: ModelSources) -> str | None:
    model, known = sources.model, version.contents or ModelIdentity()
    if why := known.difference(ModelIdentity.of(model)):
        return why
    if version.contents and "code" not in known.model_fields_set:
        known_code = _code_in_first_run(registry, version, sources)
        if why := known_code.difference(ModelIdentity.of(model)):
            return why
    if why := _lacking(registry, version, known, sources):
        return why
    if version.contents:
        return None
    folder = download_version(registry, version, sources.progress)
    if model.files and set(model.files.values()) <= set(folder_hashes(folder).values()):
        return None
    from trackeval.loading.model import find_weights  # Only this needs torch.

    return None if find_weights(folder, model.digest) else WEIGHTS


def _code_in_first_run(
    registry: Registry, version: Version, sources: ModelSources
) -> ModelIdentity:
    """Read the hash of the user's code from a run, since the earliest versions lack it."""
    for entry in version.results:
        with suppress(EvidenceGoneError):
            first = open_result(registry, version, entry, sources.progress).manifest.model
            if first.digest:
                return ModelIdentity(code=ModelIdentity.of(first).code)
    return ModelIdentity()


def _lacking(
    registry: Registry, version: Version, known: ModelIdentity, sources: ModelSources
) -> str | None:
    """Name a part of the model that has no digest on record and whose files the version lacks."""
    model = sources.model
    recorded = known.model_fields_set & ModelIdentity.of(model).model_fields_set
    needed = {WEIGHTS: model.files} if model.is_whole_module and "program" not in recorded else {}
    if version.contents or not was_evaluated(version, sources.run):
        if "configuration" not in recorded:
            needed[CONFIGURATION] = describing_files(model.files, model.format)
        if "other_files" not in recorded:
            needed[OTHER_FILES] = counted_other_files(model)
    if not any(needed.values()):
        return None
    stored = set(folder_hashes(download_version(registry, version, sources.progress)).values())
    return next((part for part, files in needed.items() if set(files.values()) - stored), None)
