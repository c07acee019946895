"""The names by which each writer's folders are known. Nothing here needs torch."""

import re
import tarfile
from pathlib import Path

from trackeval.errors import TrackevalError
from trackeval.predict.card import ModelCard
from trackeval.predict.text_files import read_text

WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "pytorch_model.pt")
FSDP_MODEL = "pytorch_model_fsdp_0"
"""The folder in which accelerate's `save_state` keeps the model's shards."""
INDEX = "*.safetensors.index.json"
MEGATRON_LATEST = "latest_checkpointed_iteration.txt"
MEGATRON_ITERATION = re.compile(r"iter_(\d{7,})|release")
RANK_FOLDER = re.compile(r"mp_rank_\d\d(_\d{3})*|tp_rank_\d\d_pp_rank_\d{3}")
DEEPSPEED_LATEST = "latest"
NEMO_CONFIG = "model_config.yaml"
DCP_METADATA = ".metadata"
_SHARDED = re.compile(r"(^|/)\.metadata$|[mt]p_rank_\d|\.nemo$|^model_config\.yaml$")
_TOKENIZER = re.compile(
    r"(config|tokenizer|tokenizer_config|special_tokens_map|added_tokens|vocab)\.json"
    r"|(vocab|merges)\.txt|.+\.model"
)


def has_weights_file(folder: Path) -> bool:
    return any((folder / (n + end)).is_file() for n in WEIGHT_FILES for end in ("", ".index.json"))


def has_rank_folders(folder: Path) -> bool:
    return any(RANK_FOLDER.fullmatch(path.name) and path.is_dir() for path in folder.iterdir())


def is_deepspeed_tag(folder: Path) -> bool:
    return any(folder.glob("*mp_rank_*_states.pt"))


def is_nemo(folder: Path) -> bool:
    has_weights = any(folder.glob("model_weights*")) or has_rank_folders(folder)
    return has_weights and (folder / NEMO_CONFIG).is_file()


def is_dcp(folder: Path) -> bool:
    return (folder / DCP_METADATA).is_file() or any(folder.glob("*.distcp"))


def needs_our_readers(card: ModelCard) -> bool:
    """Whether a model's files are a trainer's shards or NeMo's, and no plain weights files."""
    is_sharded = not card.recipe.is_users and any(_SHARDED.search(name) for name in card.files)
    return is_sharded or str(card.recipe.architecture).startswith("megatron:")


def tokenizer_files(folder: Path) -> list[Path]:
    """List the tokenizer's files that the user has saved beside weights which have none."""
    return sorted(path for path in folder.iterdir() if _TOKENIZER.fullmatch(path.name))


def is_archive(path: Path) -> bool:
    """Tell whether a file is a tar or gzip archive, other than torch's oldest format."""
    with path.open("rb") as file:
        head = file.read(512)
    if head[257:262] != b"ustar":
        return head.startswith(b"\x1f\x8b\x08") and head[8:9] != b"{"
    try:
        with tarfile.open(path, "r:") as archive:
            return not {"sys_info", "pickle", "storages"} & set(archive.getnames())
    except tarfile.TarError:
        return True


def latest(mark: Path) -> str | None:
    """Return the name of the folder that Megatron's or DeepSpeed's mark selects, if it does."""
    if not mark.is_file():
        return None
    text = read_text(mark, 1 << 20).strip()
    if Path(text).name != text or text == "..":
        raise TrackevalError(f"{mark}: does not name a folder beside it. Name that folder itself.")
    is_number = mark.name == MEGATRON_LATEST and text.isdecimal()
    return f"iter_{text.zfill(7)}" if is_number else text or None
