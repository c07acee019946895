"""Getting a folder that holds a model as it is served, from a version or from a run."""

from pathlib import Path

from trackeval.predict.card import CARD
from trackeval.predict.digests import file_sha256
from trackeval.predict.errors import NotServableError
from trackeval.promotion.model_files import ModelSources
from trackeval.promotion.package import write_package
from trackeval.registry import references
from trackeval.registry.results import open_result
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import download_version, resolve
from trackeval.runs.run import StoredRun
from trackeval.tasks.servable import interface_of
from trackeval.utils.cache import cached
from trackeval.utils.progress import Progress


def folder_of_version(text: str, uris: MlflowUris, progress: Progress) -> Path:
    """Download a version. One that another tool logged is packed from its latest result."""
    reference = references.parse(text)
    with open_registry(reference, uris) as registry:
        version = resolve(registry, reference)
        folder = download_version(registry, version, progress)
        if (folder / CARD).is_file():
            if version.contents and version.contents.card not in (None, file_sha256(folder / CARD)):
                raise NotServableError(f"its {CARD} was changed in the registry")
            return folder
        if not (results := [each for each in version.results if each.verified]):
            raise NotServableError(
                "another tool logged it, and it has no results that tell its preprocessing; "
                "evaluate it and register them"
            )
        run = open_result(registry, version, results[-1], progress)
    return folder_of_run(run, uris, progress)


def folder_of_run(run: StoredRun, uris: MlflowUris, progress: Progress) -> Path:
    """Pack a run's model into the cache as a version is packed, and return the folder."""
    if run.manifest.threshold and run.manifest.threshold.value is None:
        raise NotServableError("the run ended before its threshold was fitted")
    interface_of(run.task, run.manifest.model, may_lack_code=True)
    files = ModelSources(run, None, uris, progress).gather()

    def pack(folder: Path) -> None:
        folder.rmdir()
        write_package(folder, run.manifest, files, for_mlflow=False)

    return cached(run.id, [run.task, files.card.to_dict()], pack, progress)
