"""`load.predictor`: the user's function gets the checkpoint, which we hash and never open."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from trackeval.config.pipeline import Load
from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint, LoadedModel
from trackeval.loading.draft import check_stored_args, portable_name
from trackeval.loading.formats.folders import visible_files
from trackeval.loading.formats.registered import apply_recipe
from trackeval.predict.card import ModelCard, UserCode, VersionCard
from trackeval.predict.digests import file_sha256, files_digest
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.recipe import USERS
from trackeval.predict.snapshot import Snapshot
from trackeval.predict.user import UserFunction
from trackeval.predict.weights.spans import changed_meanwhile
from trackeval.usercode.collect import collect
from trackeval.usercode.importing import importing, load_object
from trackeval.usercode.installed import requirements


def load_with_function(
    path: Path, settings: Load, card: ModelCard | None, stored: tuple[UserCode, Snapshot] | None
) -> LoadedModel:
    """Load a model through the user's function.

    `card` is an earlier run's recipe to follow, and `stored` the code that a version keeps.
    """
    checkpoint = _listed(path, card)
    if stored and stored[0].architecture:
        with stored[1].building():
            loaded = _loaded(checkpoint, settings, stored[0].architecture, stored[1].load)
        loaded.user_code, loaded.code_files = stored[0], stored[1].files
        return loaded
    if not (reference := settings.predictor):
        raise TrackevalError(
            f"{path}: was run by {checkpoint.architecture}, and stored code is never run unasked. "
            "Name your function in load.predictor or, if you trust a version's own files, set "
            "load.allow_code=true."
        )
    with importing(reference):
        loaded = _loaded(checkpoint, settings, reference, load_object)
    held = _modules_held(loaded.module)
    code, loaded.code_files = collect(reference, held, settings.extra_files, settings.upload_code)
    assert code is not None
    needed = requirements({name.partition(".")[0] for name in held})
    loaded.user_code = code.model_copy(
        update={"requirements": sorted({*code.requirements, *needed})}
    )
    return loaded


def _listed(path: Path, card: ModelCard | None) -> Checkpoint:
    """List a checkpoint's files: one file, a folder's visible ones, or those of a version."""
    if version := VersionCard.find(path):
        files = [version.checkpoint_folder / name for name in version.all_files]
        checkpoint = Checkpoint("your own", version.checkpoint, files, None)
    else:
        checkpoint = Checkpoint("your own", path, list(visible_files(path).values()), None)
    if not checkpoint.files:
        raise TrackevalError(f"{path}: has no files. Check load.checkpoint or --checkpoint.")
    recorded = card or version
    return (
        apply_recipe(checkpoint, recorded) if recorded and recorded.recipe.is_users else checkpoint
    )


def _loaded(
    checkpoint: Checkpoint, settings: Load, reference: str, find: Callable[[str], Any]
) -> LoadedModel:
    stamps = list(map(_stamp, checkpoint.files))
    hashes = {name: file_sha256(file) for name, file in checkpoint.named_files().items()}
    digest = files_digest(hashes, is_folder=checkpoint.path.is_dir())
    if checkpoint.digest not in (None, digest):
        raise TrackevalError(
            f"{checkpoint.path}: the files are not the ones on record. Restore them."
        )
    stored = {name: value for name, value in checkpoint.args.items() if name not in settings.args}
    check_stored_args(stored, checkpoint.path)
    args = stored | settings.args
    module = UserFunction(find(reference), checkpoint.path, args)
    for file, stamp in zip(checkpoint.files, stamps, strict=True):
        if _stamp(file) != stamp:
            raise changed_meanwhile(file)
    name, size = portable_name(reference), sum(size for size, _ in stamps)
    shown = [ResolvedSetting("predictor", name, "load.predictor")]
    loaded = LoadedModel(module, checkpoint, USERS + name, args, "", digest, size, shown)
    loaded.hashes, loaded.needs_its_files, loaded.parameters = hashes, True, None
    return loaded


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns


def _modules_held(module: Any) -> set[str]:
    """Name the modules of what the function holds, since a pickle imports them unseen."""
    function = module.call.func
    cells = getattr(function, "__closure__", None) or ()
    held = [function, getattr(function, "__self__", None), *(each.cell_contents for each in cells)]
    return {type(each).__module__ for each in held}
