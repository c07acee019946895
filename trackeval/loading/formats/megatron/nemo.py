"""NeMo's ViT classifier, as a `.nemo` archive, unpacked, or as its training's `.ckpt` files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trackeval.config.yaml import parse_value
from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.loading import archives
from trackeval.loading.checkpoint import Checkpoint
from trackeval.loading.formats.markers import NEMO_CONFIG, RANK_FOLDER, is_nemo
from trackeval.loading.formats.megatron.merge import QkvOrder, flatten, merge
from trackeval.loading.formats.megatron.settings import Settings, resizing
from trackeval.predict.building.preprocessing import IMAGENET
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.weights.contents import list_torch
from trackeval.predict.weights.single_file import Reading
from trackeval.predict.weights.spans import Span
from trackeval.predict.weights.unpickle import plain
from trackeval.utils.files import natural_key

_WEIGHTS = "model_weights.ckpt"
_MAX_CONFIG = 1 << 20
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "normalization": ("layernorm",),
    "activation": ("gelu", "approx-gelu"),
    "position_embedding_type": ("learned_absolute", "learned_parameters"),
    "transformer_block_type": ("pre_ln",),
    "vision_pretraining_type": ("classify",),
    "virtual_pipeline_model_parallel_size": (1,),
    "mcore_gpt": (False,),
    **dict.fromkeys(("megatron_legacy", "openai_gelu", "bias_activation_fusion"), (False, True)),
}


def read_folder(folder: Path, reading: Reading) -> Checkpoint | None:
    if not is_nemo(folder):
        return None
    paths = [folder / NEMO_CONFIG, *folder.glob(_WEIGHTS), *folder.glob(f"*/{_WEIGHTS}")]
    members = {path.relative_to(folder).as_posix(): Span.of(path) for path in paths}
    checkpoint, used = _read(folder, _settings(members[NEMO_CONFIG]), members, reading)
    checkpoint.files = [folder / name for name in (NEMO_CONFIG, *used)]
    return checkpoint


def read_archive(path: Path, reading: Reading) -> Checkpoint:
    if NEMO_CONFIG not in (members := archives.members(path)):
        raise TrackevalError(
            f"{path}: an archive, but with no {NEMO_CONFIG}, so not NeMo's. Unpack it and name "
            "the checkpoint inside."
        )
    return _read(path, _settings(members[NEMO_CONFIG]), members, reading)[0]


def is_training_file(tree: Any) -> bool:
    return "vision_pretraining_type" in _training_config(tree)


def read_training_folder(folder: Path, reading: Reading) -> Checkpoint | None:
    """Read the one checkpoint whose `.ckpt` files lie in a folder's rank folders."""
    files = [path for path in folder.glob("*/*.ckpt") if RANK_FOLDER.fullmatch(path.parent.name)]
    if len(names := sorted({path.name for path in files}, key=natural_key)) > 1:
        raise TrackevalError(
            f"{folder}: holds several checkpoints, {listing(names)}. Name the file of one in the "
            f"first rank's folder, such as {min(files).parent / names[-1]}."
        )
    return read_training_file(min(files), reading) if files else None


def read_training_file(path: Path, reading: Reading) -> Checkpoint:
    """Read a `.ckpt` file, with the other ranks' files of that name in the sibling folders."""
    tree = list_torch(Span.of(path), verify=False)
    settings = Settings(_training_config(tree), str(path))
    if not is_training_file(tree):
        raise TrackevalError(f"{path}: of NeMo's models only the ViT classifier is supported.")
    settings.require(_SUPPORTED)
    is_sharded = RANK_FOLDER.fullmatch(path.parent.name)
    root = path.parent.parent if is_sharded else path.parent
    paths = [each / path.name for each in root.iterdir()] if is_sharded else [path]
    members = {each.relative_to(root).as_posix(): Span.of(each) for each in paths if each.is_file()}
    checkpoint, used = _read(root if is_sharded else path, settings, members, reading, path.name)
    checkpoint.files, checkpoint.step = [root / name for name in used], tree.get("global_step")
    return checkpoint


def _training_config(tree: Any) -> dict[str, Any]:
    saved = plain(tree.get("hyper_parameters")) if isinstance(tree, Mapping) else None
    config = plain(saved.get("cfg", saved)) if isinstance(saved, Mapping) else None
    return {k: plain(v) for k, v in config.items()} if isinstance(config, Mapping) else {}


def _read(
    path: Path,
    settings: Settings,
    members: Mapping[str, Span],
    reading: Reading,
    file: str = _WEIGHTS,
) -> tuple[Checkpoint, list[str]]:
    tensor = settings.count("tensor_model_parallel_size", default=1)
    pipeline = settings.count("pipeline_model_parallel_size", default=1)
    args = settings.transformer(_activation(settings))
    stages, used = [], []
    for stage in range(pipeline):
        names = [_rank_folder(rank, stage, tensor, pipeline) + file for rank in range(tensor)]
        if absent := [name for name in names if name not in members]:
            raise TrackevalError(
                f"{path}: was saved with tensor {tensor} and pipeline {pipeline}, but lacks the "
                f"shard {listing(absent)}. Fetch it again."
            )
        trees = {members[n].name: list_torch(members[n], verify=reading.verify) for n in names}
        stages.append({n: flatten(tree.get("state_dict", tree)) for n, tree in trees.items()})
        used += names
    legacy = bool(settings.get("megatron_legacy"))
    order: QkvOrder = "part, head, channel" if legacy else "head, part, channel"
    weights = merge(stages, order, args["kv_channels"], args["num_layers"])
    args |= settings.vit(weights)
    checkpoint = Checkpoint("NeMo", path, [path], weights, "megatron:vit", args)
    checkpoint.preprocess = resizing(args) | IMAGENET
    checkpoint.settings += [
        ResolvedSetting("shards", f"tensor {tensor}, pipeline {pipeline}, merged", "its settings"),
        ResolvedSetting("QKV order", order, f"megatron_legacy is {str(legacy).lower()}"),
    ]
    return checkpoint, used


def _settings(span: Span) -> Settings:
    if span.length > _MAX_CONFIG:
        raise TrackevalError(f"{span.name}: is too large for a configuration. Restore the file.")
    with span.open() as file:
        text = file.read().decode(errors="replace")
    try:
        values = parse_value(text, ("load", "args"), span.name)  # Under that key, with types.
    except UsageError as error:
        raise TrackevalError(str(error)) from None
    settings = Settings(values if isinstance(values, dict) else {}, span.name)
    target = str(settings.get("target", default="no target"))  # Only compared, never imported.
    if target.rpartition(".")[2] != "MegatronVitClassificationModel":
        raise TrackevalError(
            f"{span.name}: names {target:.200}, and of NeMo's models only "
            "MegatronVitClassificationModel is supported. Export it to another format."
        )
    settings.require(_SUPPORTED)
    return settings


def _activation(settings: Settings) -> str:
    fused = settings.get("bias_activation_fusion")
    if settings.get("activation") == "approx-gelu":
        if fused or settings.get("openai_gelu") or settings.get("onnx_safe"):
            raise settings.unsupported("activation")  # Which of them wins differs between releases.
        return "gelu_sigmoid"
    return "gelu_tanh" if fused or settings.get("openai_gelu") else "gelu"


def _rank_folder(rank: int, stage: int, tensor: int, pipeline: int) -> str:
    if pipeline > 1:
        return f"tp_rank_{rank:02d}_pp_rank_{stage:03d}/"
    return f"mp_rank_{rank:02d}/" if tensor > 1 else ""
