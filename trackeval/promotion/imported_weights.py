"""A version for imported predictions, of the files that the user names as their weights."""

from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.loading.formats.folders import visible_files
from trackeval.predict.card import ModelCard
from trackeval.predict.digests import file_sha256, files_digest
from trackeval.predict.identity import ModelIdentity
from trackeval.promotion.package import ModelFiles, write_bare
from trackeval.registry.base import Registry, Version
from trackeval.registry.entries import Contents
from trackeval.runs.run import StoredRun
from trackeval.utils.cache import scratch

UNVERIFIED = "only its imported predictions were scored, and its files were never opened"


def version_for_import(
    registry: Registry, run: StoredRun, checkpoint: Path
) -> tuple[Version, bool]:
    """Find or make the version that has these very files, and say whether it was made."""
    if not (files := visible_files(checkpoint)):
        raise TrackevalError(f"{checkpoint}: has no files. Check --checkpoint.")
    hashes = {name: file_sha256(file) for name, file in files.items()}
    digest = files_digest(hashes, is_folder=checkpoint.is_dir())
    if known := [version for version in registry.versions() if version.weights == digest]:
        return known[0], False
    contents = Contents(
        **ModelIdentity.of(ModelCard(digest=digest)).to_dict(), not_loadable=UNVERIFIED
    )
    with scratch("register") as folder:
        card = run.manifest.model.model_copy(update={"files": hashes})
        write_bare(folder, ModelFiles(card, files, None, {}))
        return registry.create(folder, contents, run), True
