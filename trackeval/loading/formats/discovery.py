"""Finding the checkpoints in a trainer's output folder, and telling whether each is complete."""

import re
from pathlib import Path

from trackeval.loading.formats import markers
from trackeval.predict.building.names import ADAPTER_CONFIG, TOWER_FOLDERS
from trackeval.predict.card import CARD
from trackeval.utils.files import natural_key

_SUFFIXES = (".pt", ".pth", ".pt2", ".ckpt", ".pth.tar", ".safetensors", ".nemo", ".onnx")
_NOT_A_MODEL = re.compile(
    r"^\.|(?<![a-z])(te?mp|optim|optimizer|scheduler|scaler|rng_state|trainer_state)(?![a-z])",
    re.IGNORECASE,
)
_TRAINER_FOLDER = re.compile(r"checkpoint-\d+")
_DEEPSPEED_TAG = re.compile(r"global_step(\d+)")
_DESCRIPTIONS = (CARD, "MLmodel", "modules.json", ADAPTER_CONFIG)


def find_checkpoints(folder: Path) -> list[Path]:
    """List a folder's checkpoints in natural order, finished or not, or itself if it is one.

    A Trainer's final model, saved beside its `checkpoint-N` folders, comes after them.
    """
    entries = sorted(folder.iterdir(), key=lambda path: natural_key(path.name))
    if _is_checkpoint(folder):
        return [*(p for p in entries if _TRAINER_FOLDER.fullmatch(p.name) and p.is_dir()), folder]
    found: dict[Path, tuple[int, int]] = {}
    for path in entries:
        try:
            if not _NOT_A_MODEL.search(path.name) and _is_listed(path):
                found[path] = ((status := path.stat()).st_dev, status.st_ino)
        except FileNotFoundError:  # Trainers delete their worse checkpoints.
            continue
    # Of several names for one file, `checkpoint-3` will stay, and `last` will move on.
    lasting = sorted(found, key=lambda path: (path.is_symlink(), not re.search(r"\d", path.stem)))
    kept = {found[path]: path for path in reversed(lasting)}
    return [path for path, identity in found.items() if kept[identity] == path]


def is_finished(path: Path) -> bool | None:
    """Tell whether a checkpoint is fully written, or return None if its format has no mark."""
    if not path.is_dir():
        return None if path.exists() else False
    if (path / CARD).is_file():
        return True
    if markers.MEGATRON_ITERATION.fullmatch(path.name):
        return _reached(path, markers.MEGATRON_LATEST, markers.MEGATRON_ITERATION)
    if _DEEPSPEED_TAG.fullmatch(path.name) or markers.is_deepspeed_tag(path):
        return _reached(path, markers.DEEPSPEED_LATEST, _DEEPSPEED_TAG)
    if markers.is_dcp(path):
        return (path / markers.DCP_METADATA).is_file()
    if _TRAINER_FOLDER.fullmatch(path.name):
        return (path / "trainer_state.json").is_file()
    return True if _has_mark(path) else None


def _reached(folder: Path, mark_name: str, numbered: re.Pattern[str]) -> bool:
    """Tell whether the trainer's mark of its newest folder has reached or passed this one."""
    mark = folder.parent / mark_name
    if (newest := markers.latest(mark)) in (None, folder.name):
        return newest is not None
    own, marked = (numbered.fullmatch(name or "") for name in (folder.name, newest))
    if own and marked and own[1] and marked[1]:
        return int(own[1]) <= int(marked[1])
    written = [path.stat().st_mtime_ns for path in folder.rglob("*")]
    return bool(written) and max(written) < mark.stat().st_mtime_ns


def _has_mark(folder: Path) -> bool:
    return any((folder / n).is_file() for n in (markers.MEGATRON_LATEST, markers.DEEPSPEED_LATEST))


def _is_listed(path: Path) -> bool:
    if not path.is_dir():
        return path.name.endswith(_SUFFIXES)
    names = (_TRAINER_FOLDER, _DEEPSPEED_TAG, markers.MEGATRON_ITERATION)
    named = path.name != "release" and any(name.fullmatch(path.name) for name in names)
    return named or _is_checkpoint(path) or _has_mark(path)


def _is_checkpoint(folder: Path) -> bool:
    configured = any((folder / name).is_file() for name in ("config.json", "configuration.json"))
    return (
        (configured and markers.has_weights_file(folder))
        or any((folder / name).is_file() for name in _DESCRIPTIONS)
        or any(all((folder / name).is_dir() for name in pair) for pair in TOWER_FOLDERS)
        or any(folder.glob(markers.INDEX))
        or markers.has_rank_folders(folder)
        or markers.is_deepspeed_tag(folder)
        or markers.is_dcp(folder)
        or (folder / markers.FSDP_MODEL).is_dir()
        or markers.is_nemo(folder)
    )
