"""`register`: a run's results onto the version that has its weights."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from filelock import FileLock

from trackeval.errors import TrackevalError, UsageError
from trackeval.registry import references
from trackeval.registry.base import IDENTITY, Registry, Version
from trackeval.registry.references import Reference
from trackeval.registry.results import attach, entry_name
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import download_version, resolve
from trackeval.runs.run import CARD, FORMAT, StoredRun
from trackeval.tracking.sync import deliver_to_store
from trackeval.utils.cache import cache_root, folder_hashes
from trackeval.utils.files import file_sha256, json_digest, write_json
from trackeval.utils.progress import Progress
from trackeval.utils.secrets import expand_known


def register(
    run: StoredRun,
    target: Reference,
    uris: MlflowUris,
    progress: Progress,
    checkpoint: Path | None = None,
) -> dict[str, Any]:
    run.require_finished("register")
    with open_registry(target, uris, create=True) as registry:
        version, created = register_in(registry, run, target, progress, checkpoint)
    return {
        "reference": str(version.reference),
        "model": version.reference.name,
        "version": version.number,
        "created": created,
        "store": registry.store,
        "run": run.id,
    }


def register_in(
    registry: Registry,
    run: StoredRun,
    target: Reference,
    progress: Progress,
    checkpoint: Path | None,
) -> tuple[Version, bool]:
    """Return the version with the run's results on it, and whether the version is new."""
    model = run.manifest.model
    if not model.digest and not target.names_a_version:
        raise UsageError(
            f"{run.path} holds imported predictions and no weights, so it can only be attached "
            f"to a version that you name, such as {target.at('latest')}."
        )
    locks = cache_root() / "locks"
    locks.mkdir(parents=True, exist_ok=True)
    # Jobs on one machine take turns; the registries themselves offer no way to.
    with FileLock(locks / json_digest([registry.store, str(registry.model)])[3:35]):
        if target.names_a_version:
            version: Version | None = _checked(registry, resolve(registry, target), run, progress)
        else:
            version = existing_version(registry, run, progress)
        created = version is None
        with progress.phase(f"registering with {registry.store}"):
            version = version or _create(registry, run, checkpoint)
            return attach_results(registry, version, run), created


def attach_results(registry: Registry, version: Version, run: StoredRun) -> Version:
    if entry_name(run) not in version.entries:
        _deliver_if_needed(registry, run)
    return attach(registry, version, run, verified=bool(run.manifest.model.digest))


def _deliver_if_needed(registry: Registry, run: StoredRun) -> None:
    if registry.uri and registry.lacks_run(run):
        deliver_to_store(run, registry.uri)


def existing_version(registry: Registry, run: StoredRun, progress: Progress) -> Version | None:
    """Find the version that was evaluated, or else the first with the same weights and recipe."""
    versions, identity = registry.versions(), _identity(run)
    for version in versions:
        has_result = any(entry["run"] == run.id for entry in version.of_kind("result"))
        if has_result and _may_share(registry, version, run, progress):
            return version
    source = expand_known(run.manifest.model.source)
    if (
        references.is_reference(source)
        and (named := references.parse(source)).model == registry.model
    ):
        evaluated = registry.find(named)
        if evaluated and not _objection(registry, evaluated, run, progress):
            return evaluated
    for version in versions if identity["digest"] else ():
        known = version.of_kind(IDENTITY) or [each["model"] for each in version.of_kind("result")]
        matches = any(identity.items() <= each.items() for each in known)
        if matches and _may_share(registry, version, run, progress):
            return version
    return None


def _is_whole_module(run: StoredRun) -> bool:
    return str(run.manifest.model.recipe.architecture).startswith("saved:")


def _may_share(registry: Registry, version: Version, run: StoredRun, progress: Progress) -> bool:
    """A whole module is more than its weights, so only the very same files are the same model."""
    return not _is_whole_module(run) or _has_files(registry, version, run, progress)


def _has_files(registry: Registry, version: Version, run: StoredRun, progress: Progress) -> bool:
    evaluated = set(run.manifest.model.files.values())
    stored = folder_hashes(download_version(registry, version, progress))
    return bool(evaluated) and evaluated <= set(stored.values())


def _identity(run: StoredRun) -> dict[str, Any]:
    return run.manifest.model.model_dump(include={"digest", "recipe_digest"})


def _checked(registry: Registry, version: Version, run: StoredRun, progress: Progress) -> Version:
    if run.manifest.model.digest and (why := _objection(registry, version, run, progress)):
        raise TrackevalError(
            f"{version.reference} has {why} than run {run.id} evaluated, so the results are not "
            f"its own. Evaluate the version itself, or register a new one: {registry.model}."
        )
    return version


def _objection(
    registry: Registry, version: Version, run: StoredRun, progress: Progress
) -> str | None:
    model = run.manifest.model
    if not _may_share(registry, version, run, progress):
        return "other weights"
    if recorded := version.of_kind(IDENTITY):
        # Release 0.1.0 left a whole module's packed weights and code out of its identity.
        earlier_recipe = {k: v for k, v in model.recipe.to_dict().items() if k != "program"}
        if recorded[0]["digest"] != model.digest and not _is_whole_module(run):
            return "other weights"
        if recorded[0]["recipe_digest"] not in (
            model.recipe_digest,
            json_digest(earlier_recipe),
        ):
            return "another recipe (architecture, classes or preprocessing)"
        return None
    if _has_files(registry, version, run, progress):
        return None
    folder = download_version(registry, version, progress)
    return None if _find_weights(folder, model.digest) else "other weights"


def _find_weights(path: Path, digest: str | None) -> tuple[dict[str, Path], str] | None:
    """Look inside files whose hashes tell nothing. Only this needs torch."""
    from trackeval.loading.model import find_weights

    if found := find_weights(path, digest):
        checkpoint, key = found
        return checkpoint.named_files(), key
    return None


def _saved_live_model(run: StoredRun, checkpoint: Path | None) -> tuple[dict[str, Path], str]:
    if not checkpoint:
        raise UsageError(
            f"{run.path} scored a live model. Name its saved weights with --checkpoint."
        )
    if not (found := _find_weights(checkpoint, run.manifest.model.digest)):
        raise TrackevalError(
            f"{checkpoint} does not hold the weights that run {run.id} scored. Name the file that "
            "was saved at that step."
        )
    return found


def _create(registry: Registry, run: StoredRun, checkpoint: Path | None) -> Version:
    model = run.manifest.model
    if model.files:
        files, key = _evaluated_files(run, checkpoint), model.weights
    else:
        files, key = _saved_live_model(run, checkpoint)
    with tempfile.TemporaryDirectory(prefix=".register-", dir=cache_root()) as scratch:
        hashes = {}
        for name, path in files.items():
            (copy := Path(scratch, name)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)  # The copy is what is checked: a trainer may be at work.
            hashes[name] = file_sha256(copy)
            if model.files and hashes[name] != model.files[name]:
                raise TrackevalError(
                    f"{path} has changed since it was evaluated. Evaluate it again, or name a "
                    "copy of the evaluated file with --checkpoint."
                )
        card = {
            "format": FORMAT,
            **_identity(run),
            "recipe": model.recipe.to_dict(),
            "task": run.task,
        }
        write_json(Path(scratch, CARD), card | {"weights": key, "files": hashes})
        _deliver_if_needed(registry, run)
        return registry.create(Path(scratch), {"format": FORMAT, **_identity(run)}, run)


def _evaluated_files(run: StoredRun, checkpoint: Path | None) -> dict[str, Path]:
    model = run.manifest.model
    path, names = checkpoint or Path(expand_known(model.path or "")), list(model.files)
    if any(os.path.isabs(name) or ".." in Path(name).parts for name in names):  # noqa: PTH117
        raise TrackevalError(f"{run.path}: run.json names files outside the checkpoint.")
    root = path.parent if path.is_file() else path
    files = {name: path if path.is_file() and len(names) == 1 else root / name for name in names}
    if absent := [file for file in files.values() if not file.is_file()]:
        raise TrackevalError(
            f"{absent[0] if path.exists() else path}: the evaluated checkpoint is not there. "
            "Name its new place with --checkpoint."
        )
    return files
