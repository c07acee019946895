"""Loading a version afresh from its registry, before an alias moves to it."""

import shutil
from pathlib import Path

from trackeval.errors import listing
from trackeval.predict.card import CARD, MLMODEL, VersionCard
from trackeval.predict.digests import file_sha256
from trackeval.promotion.load_check import LoadCheck, check_in_new_process
from trackeval.registry.base import Registry, Version
from trackeval.registry.versions import download_whole, is_loadable
from trackeval.runs.run import StoredRun
from trackeval.tasks import task_that_serves
from trackeval.tasks.servable import why_not_servable
from trackeval.usercode import trust
from trackeval.utils.cache import scratch
from trackeval.utils.progress import Progress


def check_version(
    registry: Registry, version: Version, run: StoredRun, *, allow_code: bool
) -> LoadCheck:
    """Download the version, see that its files are unchanged, and load and try it if it can be."""
    if why := why_not_loadable(registry, version):
        return LoadCheck(result="not_loadable", reason=why)
    if not run.manifest.model.digest:
        reason = "only imported predictions are known of it; evaluate it and register the results"
        return LoadCheck(result="not_tried", reason=reason)
    if not version.contents:
        reason = "another tool logged it, so it is served with that tool's inputs and preprocessing"
        return LoadCheck(result="external", reason=reason)
    with scratch("check") as folder:
        download_whole(registry, version, folder, Progress())
        # Loading a version from a store on a local disk leaves bytecode in the store.
        for bytecode in list(folder.rglob("__pycache__")):
            shutil.rmtree(bytecode)
        if changed := _changed_files(folder, version):
            reason = f"{listing(changed)} changed in the registry. Delete the version, and repeat"
            return LoadCheck(result="failed", reason=reason)
        card = VersionCard.find(folder)
        assert card
        if why := why_not_servable(card.task, card):
            return LoadCheck(result="not_loadable", reason=why)
        if run.task != card.task:
            reason = f"it is served for {card.task}, so promote a run of that task"
            return LoadCheck(result="not_tried", reason=reason)
        if MLMODEL in card.added and not allow_code and not _carries_known_code(folder, card):
            reason = "it carries the code of another trackeval than this; --allow-code runs it"
            return LoadCheck(result="not_tried", reason=reason)
        return check_in_new_process(folder, run, allow_code=allow_code or trust.was_run_here(card))


def why_not_loadable(registry: Registry, version: Version) -> str | None:
    if is_loadable(registry, version) is not False:
        return None
    why = version.contents.not_loadable if version.contents else None
    return why or "it is a bare checkpoint, without MLmodel"


def _carries_known_code(folder: Path, card: VersionCard) -> bool:
    from trackeval.promotion.mlflow_model import carries_known_code  # It imports MLflow.

    return carries_known_code(
        folder, task_that_serves(card.task, card).path_of_predictor(card.recipe)
    )


def _changed_files(folder: Path, version: Version) -> list[str]:
    """List the files that differ from their hashes in the card, or the card if it changed."""
    if not (folder / CARD).is_file():
        return [CARD]
    sha = file_sha256(folder / CARD)
    if version.contents and version.contents.card not in (None, sha):
        return [CARD]
    card = VersionCard.find(folder)
    assert card
    return card.changed_files()
