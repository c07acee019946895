"""Folders from a registry: a version that trackeval made, and MLflow's own PyTorch models."""

from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint, Reading
from trackeval.loading.formats.single_file import read_file
from trackeval.runs.manifest import ModelCard
from trackeval.runs.run import CARD, check_format
from trackeval.utils.files import file_sha256
from trackeval.utils.text import read_json


def apply_card(checkpoint: Checkpoint, folder: Path, reading: Reading) -> Checkpoint:
    """Let the recipe in `trackeval.json` stand in for what the files say about themselves."""
    document = read_json(folder / CARD)
    check_format(document, folder / CARD)
    card = ModelCard.parse(document, folder / CARD)
    for path in checkpoint.files if reading.verify else ():
        if card.files.get(path.relative_to(folder).as_posix()) != file_sha256(path):
            raise TrackevalError(f"{path}: is not the file that was registered. Fetch it again.")
    return apply_recipe(checkpoint, card)


def apply_recipe(checkpoint: Checkpoint, card: ModelCard) -> Checkpoint:
    checkpoint.architecture, checkpoint.args = card.recipe.architecture, card.recipe.args
    checkpoint.classes, checkpoint.preprocess = card.recipe.classes, card.recipe.preprocess
    checkpoint.weights, checkpoint.digest = card.weights or "auto", card.digest
    return checkpoint


def read_mlflow_model(folder: Path, reading: Reading) -> Checkpoint | None:
    """`MLmodel` names code and loaders. None of that is read; only the weights file is."""
    if (folder / "MLmodel").is_file():
        for name in ("data/model.pt2", "data/model.pth"):
            if (path := folder / name).is_file():
                tree = read_file(path, reading)
                return Checkpoint("MLflow", folder, [folder / "MLmodel", path], tree)
    return None
