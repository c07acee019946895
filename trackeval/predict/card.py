"""`trackeval.json`: what a version's folder holds, and how its model is loaded."""

from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, PrivateAttr

from .digests import file_sha256
from .documents import JsonModel
from .errors import TrackevalError
from .recipe import Handling, Recipe
from .text_files import read_json

CARD = "trackeval.json"  # Beside the weights of a registered version.
CODE = "user_code"  # In a run folder and in a version.
CONVERTED = "converted_weights"
TASK_CODE = "custom-task"  # Within that, by a name which no import can take.
MLMODEL = "MLmodel"
CARD_FORMAT = 1


class UserCode(JsonModel):
    """The user's files that a model is built from."""

    architecture: str | None = None
    """The reference in `load.architecture`, relative to the files' folder."""
    files: dict[str, str] = {}
    """The SHA-256 of each file, by the path at which an import finds it."""
    requirements: list[Annotated[str, Field(pattern=r"^[A-Za-z0-9][\w.-]*==[\w.!]+$")]] = []
    """The installed libraries that they import."""
    uploaded: bool = True
    """False if the user keeps the files out of run folders and versions."""

    @property
    def main_hash(self) -> str | None:
        """The start of the hash of the architecture's own file, which `compare` shows."""
        file = str(self.architecture).rpartition(":")[0]
        return self.files[file][:12] if file in self.files else None


class ModelCard(Handling):
    """What is needed to load the same model again: a version's `trackeval.json` holds one."""

    digest: str | None = None
    """The digest of the weights. Imported predictions have none."""
    recipe: Recipe = Recipe()
    recipe_digest: str | None = None
    weights: str | None = None
    """The key of the weights within the checkpoint."""
    files: dict[str, str] = {}
    """The SHA-256 of each file that the weights and settings are read from, by name."""
    other_files: dict[str, str] | None = None
    """The SHA-256 of each other file, such as a chat template. 0.1.0 did not record them."""
    user_code: UserCode | None = None
    task_code: UserCode | None = None
    """The files of a custom task that is served. Its `architecture` names the task.

    They hold its metrics too, so only the recipe's digest of `predict` counts in the identity.
    """
    precision: Annotated[str, Field(pattern="^(fp32|bf16|fp16)$")] = "fp32"
    """The precision that it was evaluated in and is served in. 0.1.0 served all in fp32."""
    example_answer: dict[str, Any] | None = None
    """What the evaluated predictor answered to its task's input example, for the load check."""

    @property
    def all_files(self) -> dict[str, str]:
        return self.files | (self.other_files or {})

    @property
    def stored_code(self) -> dict[str, str]:
        """The SHA-256 of each of the user's files that a run folder or a version keeps."""
        own = self.user_code.files if self.user_code and self.user_code.uploaded else {}
        of_task = self.task_code.files if self.task_code else {}
        return own | {f"{TASK_CODE}/{name}": sha for name, sha in of_task.items()}

    @property
    def is_whole_module(self) -> bool:
        """Whether the checkpoint holds the module itself, such as a pickle or an ONNX graph."""
        return str(self.recipe.architecture).startswith("saved:")

    def whole_recipe(self) -> Recipe:
        """Return the recipe as a predictor needs it, with the fields that are stored beside it."""
        return self.recipe.changed(**self.handling())


class Serving(JsonModel):
    """What an MLflow model must know of its task, of which it carries only the predictor."""

    inputs: dict[str, Any]
    outputs: dict[str, Any]
    """The type of each column, by name."""
    auto_class: str | None


class BaseWeights(JsonModel):
    """The weights that the version of an adapter names, and does not hold."""

    source: str
    """A commit on the Hub, or a version in the same registry."""
    files: list[str]


class VersionCard(ModelCard):
    """A model card, as it lies in a version."""

    task: str = ""
    root: str = "."
    """The folder that the names in `files` start from."""
    entry: str | None = None
    """The file or folder that was evaluated, from `root`. Without it, `root` is searched."""
    added: dict[str, str] = {}
    """The SHA-256 of each file besides the checkpoint: the user's code and MLflow's files."""
    serving: Serving | None = None
    base_weights: BaseWeights | None = None
    _folder: Path = PrivateAttr()

    @classmethod
    def find(cls, folder: Path) -> Self | None:
        if not (path := folder / CARD).is_file():
            return None
        document = read_json(path)
        if document.get("format") != CARD_FORMAT:
            raise TrackevalError(
                f"{path}: written in format {document.get('format')}, but this trackeval reads up "
                f"to format {CARD_FORMAT}. Upgrade trackeval-cli."
            )
        card = cls.parse(document, path)
        card._folder = folder
        for name in (*card.all_files, *card.added):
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

    @property
    def converted_paths(self) -> list[Path]:
        """A plain copy of weights whose own format only trackeval itself can read."""
        return [self._folder / name for name in self.added if name.startswith(f"{CONVERTED}/")]

    def changed_files(self, *, only_model: bool = False) -> list[str]:
        """Return the files that are missing, or no longer have their hashes."""
        expected = {self.checkpoint_folder / name: sha for name, sha in self.all_files.items()}
        added = {self._folder / name: sha for name, sha in self.added.items()}
        expected |= {path: added[path] for path in self.converted_paths} if only_model else added
        return [
            path.relative_to(self._folder).as_posix()
            for path, sha in expected.items()
            if not path.is_file() or file_sha256(path) != sha
        ]


def inside(folder: Path, name: str) -> Path:
    """Join a name from stored data to its folder, which it may not leave."""
    if Path(name).anchor or ".." in Path(name).parts:
        raise TrackevalError(f"{folder}: names a file outside itself, {name!r}. Restore it.")
    return folder / name
