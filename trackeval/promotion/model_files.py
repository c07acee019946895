"""Finding the checkpoint and the code that a run evaluated, to pack or to load them."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from trackeval.errors import TrackevalError, UsageError
from trackeval.loading.formats.folders import other_files
from trackeval.predict.card import CARD, CODE, inside
from trackeval.predict.digests import file_sha256
from trackeval.predict.identity import is_documentation
from trackeval.promotion.package import ModelFiles
from trackeval.registry import references
from trackeval.registry.references import Reference
from trackeval.registry.stores import MlflowUris, open_registry
from trackeval.registry.versions import download_version, resolve
from trackeval.runs.manifest import ModelInfo
from trackeval.runs.run import StoredRun
from trackeval.utils.cache import folder_hashes
from trackeval.utils.progress import Progress
from trackeval.utils.secrets import expand_known

_NOT_KEPT = re.compile(r"[\x00-\x1f\x7f%#]")  # An MLflow server refuses or renames such files.


@dataclass(frozen=True)
class ModelSources:
    """Where a run's model is looked for: at `checkpoint`, where it was, or in a version."""

    run: StoredRun
    checkpoint: Path | None
    uris: MlflowUris
    progress: Progress

    @cached_property
    def model(self) -> ModelInfo:
        """The run's model, with the checkpoint's files that the run does not list.

        Those are its documentation and, for a run of 0.1.0, its other files such as a template.
        """
        model = self.run.manifest.model
        path = self._path()
        root = path.parent if path.is_file() else path
        if not model.files or (root / CARD).is_file():
            return model
        found = other_files(root, model.format, model.files)
        if model.other_files is not None:
            found = {name: file for name, file in found.items() if is_documentation(name)}
        files = self._places(model.files)
        if not _all_there(files) or (found and _hashes(files) != model.files):
            return model
        others = (model.other_files or {}) | _hashes(found)
        return model.model_copy(update={"other_files": others})

    def gather(self, version: Reference | None = None) -> ModelFiles:
        """Collect the checkpoint's files and code. `version`, if given, has the same model."""
        model = self.run.manifest.model.model_copy(update={"other_files": self.model.other_files})
        if not model.files:
            return self._saved_live_model(model)
        path, files = self._path(), self._places(model.all_files)
        if not self.checkpoint and (self.run.version or not _all_there(files)):
            files = self._from_version(model.all_files, version) or files
        if absent := [file for file in files.values() if not file.is_file()]:
            raise TrackevalError(
                f"{absent[0] if path.exists() else path}: the evaluated checkpoint is not there. "
                "Name its new place with --checkpoint."
            )
        name = Path(expand_known(model.path or "")).name
        entry = name if name in files and not (path / name).exists() else None
        if entry and len(model.files) == 1 and (plain := _NOT_KEPT.sub("_", entry)) != entry:
            model = model.model_copy(update={"files": {plain: model.files[entry]}})
            files[plain], entry = files.pop(entry), plain
        return ModelFiles(model, files, entry, self._code(model, version))

    def _path(self) -> Path:
        return self.checkpoint or Path(expand_known(self.run.manifest.model.path or ""))

    def _places(self, names: Iterable[str]) -> dict[str, Path]:
        """Return the path of each named file. A checkpoint of one file may have been renamed."""
        path, read = self._path(), self.run.manifest.model.files
        root = path.parent if path.is_file() else path
        renamed = read if path.is_file() and len(read) == 1 else ()
        return {name: path if name in renamed else inside(root, name) for name in names}

    def _code(self, model: ModelInfo, version: Reference | None) -> dict[str, bytes]:
        hashes = model.stored_code
        files = {name: inside(self.run.path / CODE, name) for name in hashes}
        if not _all_there(files):
            files = self._from_version(hashes, version) or files
        for name, path in files.items():
            if not path.is_file() or file_sha256(path) != hashes[name]:
                raise TrackevalError(
                    f"{path}: is missing, or is not the file that was evaluated. Restore it, or "
                    "evaluate the checkpoint again."
                )
        return {name: path.read_bytes() for name, path in files.items()}

    def _from_version(self, hashes: Mapping[str, str], known: Reference | None) -> dict[str, Path]:
        """Return the files by their names, if a version has them all."""
        named = self.run.origin or expand_known(self.run.manifest.model.source)
        if known is None and references.is_reference(named):
            known = None if references.is_logged_model(named) else references.parse(named)
        if known is None:
            return {}
        with open_registry(known, self.uris) as registry:
            folder = download_version(registry, resolve(registry, known), self.progress)
        stored = {sha: folder / name for name, sha in folder_hashes(folder).items()}
        if not set(hashes.values()) <= stored.keys():
            return {}
        return {name: stored[sha] for name, sha in hashes.items()}

    def _saved_live_model(self, model: ModelInfo) -> ModelFiles:
        if not self.checkpoint:
            raise UsageError(
                f"{self.run.path} scored a live model. Name its saved weights with --checkpoint."
            )
        from trackeval.loading.model import find_weights  # Only this needs torch.

        if not (found := find_weights(self.checkpoint, model.digest)):
            raise TrackevalError(
                f"{self.checkpoint} does not hold the weights that run {self.run.id} scored. Name "
                "the file that was saved at that step."
            )
        saved, key = found
        files, others = saved.named_files(), saved.other_files
        hashes = {"files": _hashes(files), "other_files": _hashes(others)}
        card = model.model_copy(update={**hashes, "weights": key})
        return ModelFiles(
            card, files | others, saved.path.name if saved.path.is_file() else None, {}
        )


def _all_there(files: Mapping[str, Path]) -> bool:
    return all(path.is_file() for path in files.values())


def _hashes(files: Mapping[str, Path]) -> dict[str, str]:
    return {name: file_sha256(path) for name, path in files.items()}
