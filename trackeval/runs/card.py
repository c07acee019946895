"""`trackeval.json`: what a version's folder holds, and how its model is loaded."""

from pathlib import Path
from typing import Self

from pydantic import PrivateAttr

from trackeval.predict.digests import file_sha256
from trackeval.runs.manifest import ModelCard
from trackeval.runs.run import CARD, CODE, check_format
from trackeval.utils.files import inside
from trackeval.utils.text import read_json

MLMODEL = "MLmodel"


class VersionCard(ModelCard):
    """A model card, as it lies in a version."""

    task: str = ""
    root: str = "."
    """The folder that the names in `files` start from."""
    entry: str | None = None
    """The file or folder that was evaluated, from `root`. Without it, `root` is searched."""
    added: dict[str, str] = {}
    """The SHA-256 of each file besides the checkpoint: the user's code and MLflow's files."""
    _folder: Path = PrivateAttr()

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        if not (path := folder / CARD).is_file():
            return None
        check_format(document := read_json(path), path)
        card = cls.parse(document, path)
        card._folder = folder
        for name in (*card.files, *card.added):
            inside(folder, name)
        return card

    @property
    def checkpoint_folder(self) -> Path:
        return inside(self._folder, self.root)

    @property
    def checkpoint(self) -> Path:
        return inside(self.checkpoint_folder, self.entry or ".")

    @property
    def code_folder(self) -> Path:
        return self._folder / CODE

    @property
    def added_paths(self) -> set[Path]:
        return {self._folder / name for name in self.added}

    def changed_files(self, *, added: bool = True) -> list[str]:
        """The files that are missing or no longer have their hashes, with or without the added."""
        expected = {self.checkpoint_folder / name: sha for name, sha in self.files.items()}
        expected |= {self._folder / name: sha for name, sha in self.added.items() if added}
        return [
            path.relative_to(self._folder).as_posix()
            for path, sha in expected.items()
            if not path.is_file() or file_sha256(path) != sha
        ]
