"""DeepSpeed's folders. Up to ZeRO 2, one file has the whole model; the rest is the optimizer's."""

from dataclasses import replace
from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.loading.checkpoint import Checkpoint
from trackeval.loading.formats import markers
from trackeval.loading.formats.trainers import describe_file
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.weights.single_file import Reading, read_file
from trackeval.predict.weights.spans import INCOMPLETE

_MODEL = "mp_rank_00_model_states.pt"
_UNSUPPORTED = {
    "*expert_*_model_states.pt": "mixture of experts",
    "layer_*model_states.pt": "pipeline parallelism",
    "mp_rank_01_model_states.pt": "model parallelism",
}


def read_folder(folder: Path, reading: Reading) -> Checkpoint | None:
    """Read one tag's folder, such as `global_step14`, or the one above it with `latest`."""
    mark = folder / markers.DEEPSPEED_LATEST
    if markers.is_deepspeed_tag(folder):
        return _read_tag(folder, reading)
    if not any(folder.glob("*/*mp_rank_*_states.pt")) or (tag := markers.latest(mark)) is None:
        return None
    if not (folder / tag).is_dir():
        raise TrackevalError(f"{mark}: selects {tag}, which is not there. Name a tag's own folder.")
    checkpoint = _read_tag(folder / tag, reading)
    checkpoint.settings.append(ResolvedSetting("tag", tag, f"the file `{mark.name}`"))
    return checkpoint


def refuse_zero_3(path: Path) -> None:
    if path.match("zero_pp_rank_*_model_states.pt"):
        raise TrackevalError(
            f"{path.parent}: is a ZeRO 3 checkpoint, whose weights are spread over the optimizer's "
            "files. Convert it with the script that DeepSpeed saved beside it, `python "
            f"zero_to_fp32.py . OUT --tag {path.parent.name} --safe_serialization`, and name OUT."
        )


def _read_tag(folder: Path, reading: Reading) -> Checkpoint:
    for path in folder.iterdir():
        refuse_zero_3(path)
    for pattern, feature in _UNSUPPORTED.items():
        if any(folder.glob(pattern)):
            raise _unsupported(folder, feature)
    if not (path := folder / _MODEL).is_file():
        raise TrackevalError(f"{folder}: lacks the shard {_MODEL}. {INCOMPLETE}")
    tree = read_file(path, replace(reading, lazy=True))
    if isinstance(tree, dict):
        if tree.get("mp_world_size", 1) != 1:
            raise _unsupported(folder, "model parallelism")
        tree.pop("frozen_param_fragments", None)  # A second copy of some of `module`.
    checkpoint = describe_file(path, tree, "")
    checkpoint.format, checkpoint.path = "DeepSpeed", folder
    checkpoint.files += markers.tokenizer_files(folder)
    copy = "the model's own, not the optimizer's fp32 masters"
    checkpoint.settings.append(ResolvedSetting("copy of the weights", copy, _MODEL))
    return checkpoint


def _unsupported(folder: Path, feature: str) -> TrackevalError:
    return TrackevalError(
        f"{folder}: was saved with DeepSpeed's {feature}, which is not supported. Save the whole "
        "model's state dict from the training script."
    )
