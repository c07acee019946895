"""Folders from a registry: a version that trackeval made, and MLflow's PyTorch flavor."""

from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint
from trackeval.predict.card import MLMODEL, ModelCard, VersionCard
from trackeval.predict.digests import file_sha256
from trackeval.predict.weights.single_file import Reading, read_file


def apply_card(checkpoint: Checkpoint, card: VersionCard, reading: Reading) -> Checkpoint:
    """Let the recipe in `trackeval.json` stand in for what the files say about themselves."""
    root = card.checkpoint_folder
    checkpoint.files = [path for path in checkpoint.files if path not in card.added_paths]
    found = [path.relative_to(root).as_posix() for path in checkpoint.files]
    for name in {*found, *card.all_files} if reading.verify else ():
        if not (root / name).is_file() or card.all_files.get(name) != file_sha256(root / name):
            raise TrackevalError(
                f"{root / name}: is not the file that was registered. Fetch it again."
            )
    checkpoint.card = card
    checkpoint.other_files = {name: root / name for name in card.other_files or ()}
    return apply_recipe(checkpoint, card)


def apply_recipe(checkpoint: Checkpoint, card: ModelCard) -> Checkpoint:
    checkpoint.architecture, checkpoint.args = card.recipe.architecture, card.recipe.args
    checkpoint.classes, checkpoint.preprocess = card.recipe.classes, card.recipe.preprocess
    checkpoint.outputs, checkpoint.one_at_a_time = card.recipe.outputs, card.one_at_a_time
    checkpoint.recorded = card.recipe
    checkpoint.weights, checkpoint.digest = card.weights or "auto", card.digest
    return checkpoint


def read_pytorch_flavor(folder: Path, reading: Reading) -> Checkpoint | None:
    """Read the weights of MLflow's PyTorch flavor. The code that `MLmodel` names is not run."""
    if (folder / MLMODEL).is_file():
        for name in ("data/model.pt2", "data/model.pth"):
            if (path := folder / name).is_file():
                tree = read_file(path, reading)
                return Checkpoint("MLflow", folder, [folder / MLMODEL, path], tree)
    return None
