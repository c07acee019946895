"""Which of a registry's versions has the model that a run evaluated."""

from collections.abc import Iterator
from contextlib import suppress

from trackeval.errors import TrackevalError
from trackeval.predict.digests import json_digest
from trackeval.registry import references
from trackeval.registry.base import Entry, Registry, Version
from trackeval.registry.errors import EvidenceGoneError
from trackeval.registry.results import identity_of, is_same_code, open_result
from trackeval.registry.versions import download_version
from trackeval.runs.configuration import describing_files
from trackeval.runs.run import StoredRun
from trackeval.utils.cache import folder_hashes
from trackeval.utils.progress import Progress
from trackeval.utils.secrets import expand_known


def existing_version(registry: Registry, run: StoredRun, progress: Progress) -> Version | None:
    """Find the version that was evaluated, or else the first with the same model.

    One of ours that cannot be loaded gives way to one that can.
    """
    matches = _matches(registry, run, progress)
    first = next(matches, None)
    if first is None or _was_made_loadable(first):
        return first
    if not first.identity and was_evaluated(first, run):
        return first
    return next(filter(_was_made_loadable, matches), first)


def was_evaluated(version: Version, run: StoredRun) -> bool:
    """Whether the user named the version, as the run or as its checkpoint."""
    return str(version.reference) in (run.origin, expand_known(run.manifest.model.source))


def check_same_model(
    registry: Registry, version: Version, run: StoredRun, progress: Progress
) -> None:
    if run.manifest.model.digest and (why := _difference(registry, version, run, progress)):
        raise TrackevalError(
            f"{version.reference} has {why} than run {run.id} evaluated, so the results are not "
            f"its own. Evaluate the version itself, or register a new one: {registry.model}."
        )


def _was_made_loadable(version: Version) -> bool:
    return "card" in version.identity and not version.identity["not_loadable"]


def _matches(registry: Registry, run: StoredRun, progress: Progress) -> Iterator[Version]:
    versions, model = registry.versions(), run.manifest.model
    for version in versions:
        has_result = any(entry["run"] == run.id for entry in version.of_kind("result"))
        if has_result and _may_share(registry, version, run, progress):
            yield version
    source = expand_known(model.source)
    if (
        references.is_reference(source)
        and not references.is_logged_model(source)
        and (named := references.parse(source)).model == registry.model
    ):
        evaluated = registry.find(named)
        if evaluated and not _difference(registry, evaluated, run, progress):
            yield evaluated
    for version in versions if model.digest else ():
        results = [each["model"] for each in version.of_kind("result")]
        for known in [version.identity] if version.identity else results:
            if (
                (known["digest"], known["recipe_digest"]) == (model.digest, model.recipe_digest)
                and _has_code(registry, version, known, run, progress)
                and _has_configuration(registry, version, known, run, progress)
                and _may_share(registry, version, run, progress)
            ):
                yield version


def _difference(
    registry: Registry, version: Version, run: StoredRun, progress: Progress
) -> str | None:
    model = run.manifest.model
    if not _may_share(registry, version, run, progress):
        return "other weights"
    if not _has_configuration(registry, version, version.identity, run, progress):
        return "another configuration or tokenizer"
    if recorded := version.identity:
        # Release 0.1.0 left a whole module's packed weights and code out of its identity.
        added = ("program", "configuration")
        earlier_recipe = {k: v for k, v in model.recipe.to_dict().items() if k not in added}
        if recorded["digest"] != model.digest and not _is_whole_module(run):
            return "other weights"
        if recorded["recipe_digest"] not in (model.recipe_digest, json_digest(earlier_recipe)):
            return "another recipe (architecture, classes or preprocessing)"
        return None if _has_code(registry, version, recorded, run, progress) else "other code"
    if _has_files(registry, version, run, progress):
        return None
    from trackeval.loading.model import find_weights  # Only this needs torch.

    found = find_weights(download_version(registry, version, progress), model.digest)
    return None if found else "other weights"


def _has_code(
    registry: Registry, version: Version, known: Entry, run: StoredRun, progress: Progress
) -> bool:
    ours = identity_of(run.manifest.model)
    if "code" in known:
        return is_same_code(known, ours)
    # Release 0.1.0 kept the code's hash only in the run.
    for entry in version.of_kind("result") if ours["code"] else ():
        with suppress(EvidenceGoneError):
            first = open_result(registry, version, entry, progress).manifest.model
            if first.digest:
                return is_same_code(identity_of(first), ours)
    return True


def _has_configuration(
    registry: Registry, version: Version, known: Entry, run: StoredRun, progress: Progress
) -> bool:
    """Where there is no digest on one side, as with release 0.1.0, the files themselves tell."""
    model = run.manifest.model
    if "configuration" in known and model.recipe.configuration:
        return bool(known["configuration"] == model.recipe.configuration)
    evaluated = set(describing_files(model.files, model.format).values())
    if not evaluated or was_evaluated(version, run):
        return True
    stored = folder_hashes(download_version(registry, version, progress))
    return evaluated <= set(stored.values())


def _is_whole_module(run: StoredRun) -> bool:
    return str(run.manifest.model.recipe.architecture).startswith("saved:")


def _may_share(registry: Registry, version: Version, run: StoredRun, progress: Progress) -> bool:
    """A whole module is more than its weights, so only the very same files are the same model."""
    return not _is_whole_module(run) or _has_files(registry, version, run, progress)


def _has_files(registry: Registry, version: Version, run: StoredRun, progress: Progress) -> bool:
    evaluated = set(run.manifest.model.files.values())
    stored = folder_hashes(download_version(registry, version, progress))
    return bool(evaluated) and evaluated <= set(stored.values())
