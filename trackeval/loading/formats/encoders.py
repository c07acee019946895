"""Reading dual encoders: sentence-transformers folders, plain and DPR encoders, and two towers."""

from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint
from trackeval.loading.formats import huggingface
from trackeval.predict.building import sentence_transformers
from trackeval.predict.building.encoders import tower_names
from trackeval.predict.weights.single_file import Reading, read_file


def read_folder(folder: Path, reading: Reading) -> Checkpoint | None:
    """Gather the weights and files of every part, each under its folder's name."""
    if names := tower_names(folder):
        checkpoint = Checkpoint("two towers", folder, [], {}, "transformers:two-towers")
        for name in names:
            tower = read_folder(folder / name, reading)
            if (tower := tower or huggingface.read_folder(folder / name, reading)) is None:
                raise TrackevalError(f"{folder / name}: not a transformers folder. Save it again.")
            checkpoint.files += tower.files
            checkpoint.remote_class = checkpoint.remote_class or tower.remote_class
            checkpoint.saved_class = checkpoint.saved_class or tower.saved_class
            checkpoint.tree |= {f"{name}.{key}": tensor for key, tensor in tower.tree.items()}
        return checkpoint
    if not (folder / sentence_transformers.MODULES).is_file():
        return None
    modules = sentence_transformers.later_modules(folder)
    if found := huggingface.read_folder(folder, reading):
        found.format = "sentence-transformers"
        for kind, part in modules:
            found.files += list(part.glob("config.json"))
            if kind == "Dense":
                found.files += (files := huggingface.weight_files(part))
                dense = read_file(files[0], Reading())
                found.tree |= {f"{part.name}.{key}": tensor for key, tensor in dense.items()}
    return found
