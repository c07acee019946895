"""NeMo's ViT classifier, as a `.nemo` archive or as the folder that unpacking one leaves."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from trackeval.config.yaml import parse_value
from trackeval.errors import TrackevalError, UsageError, listing
from trackeval.loading.checkpoint import Checkpoint, Reading
from trackeval.loading.formats.markers import NEMO_CONFIG, is_nemo
from trackeval.loading.formats.megatron.merge import QkvOrder, flatten, merge
from trackeval.loading.formats.megatron.settings import IMAGENET, Settings, resizing
from trackeval.loading.io import archives
from trackeval.loading.io.contents import list_torch
from trackeval.loading.io.spans import Span
from trackeval.utils.settings import ResolvedSetting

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
    checkpoint, used = _read(folder, members, reading)
    checkpoint.files = [folder / name for name in used]
    return checkpoint


def read_archive(path: Path, reading: Reading) -> Checkpoint:
    if NEMO_CONFIG not in (members := archives.members(path)):
        raise TrackevalError(
            f"{path}: an archive, but with no {NEMO_CONFIG}, so not NeMo's. Unpack it and name "
            "the checkpoint inside."
        )
    return _read(path, members, reading)[0]


def _read(
    path: Path, members: Mapping[str, Span], reading: Reading
) -> tuple[Checkpoint, list[str]]:
    settings = _settings(members[NEMO_CONFIG])
    tensor = settings.count("tensor_model_parallel_size", default=1)
    pipeline = settings.count("pipeline_model_parallel_size", default=1)
    args = settings.transformer(_activation(settings))
    stages, used = [], [NEMO_CONFIG]
    for stage in range(pipeline):
        names = [_shard_name(rank, stage, tensor, pipeline) for rank in range(tensor)]
        if absent := [name for name in names if name not in members]:
            raise TrackevalError(
                f"{path}: was saved with tensor {tensor} and pipeline {pipeline}, but lacks the "
                f"shard {listing(absent)}. Fetch it again."
            )
        spans = (members[name] for name in names)
        stages.append({s.name: flatten(list_torch(s, verify=reading.verify)) for s in spans})
        used += names
    legacy = bool(settings.get("megatron_legacy"))
    order: QkvOrder = "part, head, channel" if legacy else "head, part, channel"
    weights = merge(stages, order, args["kv_channels"], args["num_layers"])
    args |= settings.vit(weights)
    checkpoint = Checkpoint("NeMo", path, [path], weights, "megatron:vit", args)
    checkpoint.preprocess = resizing(args) | IMAGENET
    checkpoint.settings += [
        ResolvedSetting("shards", f"tensor {tensor}, pipeline {pipeline}, merged", NEMO_CONFIG),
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


def _shard_name(rank: int, stage: int, tensor: int, pipeline: int) -> str:
    if pipeline > 1:
        return f"tp_rank_{rank:02d}_pp_rank_{stage:03d}/{_WEIGHTS}"
    return f"mp_rank_{rank:02d}/{_WEIGHTS}" if tensor > 1 else _WEIGHTS
