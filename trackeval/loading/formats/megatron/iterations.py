"""Megatron-LM's folders: an iteration's, with a folder for each rank, or the one above it."""

from collections.abc import Mapping
from itertools import count, product, takewhile
from pathlib import Path
from typing import Any

from trackeval.errors import TrackevalError, listing
from trackeval.loading.checkpoint import Checkpoint
from trackeval.loading.formats import markers
from trackeval.loading.formats.megatron.merge import QkvOrder, flatten, merge
from trackeval.loading.formats.megatron.settings import Settings, resizing
from trackeval.predict.building.megatron.wordpiece import VOCABULARY, read_vocabulary
from trackeval.predict.card import CARD
from trackeval.predict.documents import ResolvedSetting
from trackeval.predict.weights.contents import list_torch
from trackeval.predict.weights.single_file import Reading
from trackeval.predict.weights.spans import INCOMPLETE, Span
from trackeval.predict.weights.state_dicts import StateDict
from trackeval.predict.weights.unpickle import plain

_FILES = ("model_optim_rng.pt", "model_rng.pt")
_ORDERS: dict[Any, QkvOrder] = {
    0: "part, head, channel",
    1: "head, channel, part",
    2: "head, part, channel",
    3: "head, part, channel",
}
_SUPPORTED: dict[str, tuple[Any, ...]] = {
    "apply_residual_connection_post_layernorm": (False,),
    "apply_layernorm_1p": (False,),
    "layernorm_zero_centered_gamma": (False,),
    "swiglu": (False,),
    "squared_relu": (False,),
    "quick_geglu": (False,),
    "num_experts": (),
    "add_bias_linear": (True,),
    "add_position_embedding": (True,),
    "use_rotary_position_embeddings": (False,),
    "position_embedding_type": ("learned_absolute",),
    "group_query_attention": (False,),
    "normalization": ("LayerNorm",),
    "transformer_impl": ("local",),
    "vision_backbone_type": ("vit",),
    "vision_pretraining_type": ("classify",),
}
_CASES = {"BertWordPieceLowerCase": True, "BertWordPieceCase": False}
_TOWERS = ("shared_model", "query_model", "context_model")


def read_folder(folder: Path, reading: Reading) -> Checkpoint | None:
    if (iteration := _iteration(folder)) is None:
        return None
    if _is_torch_dist(iteration):
        raise TrackevalError(
            f"{iteration}: is in Megatron's torch_dist format, which is not supported. Save it "
            "with `--ckpt-format torch`."
        )
    checkpoint = Checkpoint("Megatron-LM", iteration, [], None)
    if iteration != folder:
        source = markers.MEGATRON_LATEST if not (folder / CARD).is_file() else "the version"
        checkpoint.settings.append(ResolvedSetting("iteration", iteration.name, source))
    settings, weights = _read_shards(checkpoint, reading)
    checkpoint.tree = {"model": weights}
    if "backbone.cls_token" in weights:
        _describe_vit(checkpoint, settings, weights)
    else:
        _describe_biencoder(checkpoint, settings, weights)
    return checkpoint


def _iteration(folder: Path) -> Path | None:
    if any(any(folder.glob(f"mp_rank_*/{name}")) for name in _FILES) or _is_torch_dist(folder):
        return folder
    if name := markers.latest(mark := folder / markers.MEGATRON_LATEST):
        if not (folder / name).is_dir():
            raise TrackevalError(
                f"{mark}: selects {name}, which is not there. Name an iteration's own folder."
            )
        return folder / name
    # A registered version has one iteration and no mark, which would have changed since.
    inside = [path for path in folder.glob("*/") if (folder / CARD).is_file() and _iteration(path)]
    return inside[0] if len(inside) == 1 else None


def _is_torch_dist(folder: Path) -> bool:
    return (folder / "common.pt").is_file() and (folder / "metadata.json").is_file()


def _shard_file(rank_folder: Path) -> Path | None:
    return next((rank_folder / name for name in _FILES if (rank_folder / name).is_file()), None)


def _read_shards(checkpoint: Checkpoint, reading: Reading) -> tuple[Settings, StateDict]:
    """Read and merge all ranks' files, laid out as `args` says, whatever the folders suggest."""
    folder = checkpoint.path
    present = [path for each in sorted(folder.glob("mp_rank_*")) if (path := _shard_file(each))]
    if not present:
        raise TrackevalError(f"{folder}: lacks the shard mp_rank_00/{_FILES[0]}. {INCOMPLETE}")
    saved = {present[0]: _read_shard(present[0], reading)}
    first, settings = saved[present[0]], Settings(saved[present[0]]["args"], str(present[0]))
    settings.require(_SUPPORTED)
    tensor = settings.count("tensor_model_parallel_size", "model_parallel_size", default=1)
    pipeline = settings.count("pipeline_model_parallel_size", default=1)
    grid = _grid(folder, tensor, pipeline)
    checkpoint.files = [path for stage in grid for path in stage]
    for path in checkpoint.files:
        saved[path] = saved.get(path) or _read_shard(path, reading)
        if any(saved[path][key] != first[key] for key in ("iteration", "version", "chunks")):
            raise TrackevalError(
                f"{path}: is not of the same iteration as {present[0]}. Fetch the shards again."
            )
    if (order := _ORDERS.get(first["version"])) is None:
        raise Settings({"checkpoint_version": first["version"]}, settings.place).unsupported(
            "checkpoint_version"
        )
    if (virtual := first["chunks"]) > 1:
        settings.require({"standalone_embedding_stage": (False,)})
    stages = [
        {str(path): saved[path]["models"][chunk] for path in stage}
        for chunk, stage in product(range(virtual), grid)
    ]
    _require_known_model(folder, saved[grid[0][0]]["models"][0])
    checkpoint.args = args = settings.transformer(_activation(settings))
    checkpoint.step = first["iteration"] if type(first["iteration"]) is int else None
    layout = f"tensor {tensor}, pipeline {pipeline}"
    if virtual > 1:
        layout += f", virtual {virtual}"
    checkpoint.settings += [
        ResolvedSetting("shards", f"{layout}, merged", "the checkpoint"),
        ResolvedSetting("QKV order", order, f"checkpoint_version {first['version']}"),
    ]
    return settings, merge(stages, order, args["kv_channels"], args["num_layers"])


def _grid(folder: Path, tensor: int, pipeline: int) -> list[list[Path]]:
    """Return each pipeline stage's files, in the order of their tensor ranks."""
    grid = []
    for stage in range(pipeline):
        suffix = f"_{stage:03d}" if pipeline > 1 else ""
        found = {
            (name := f"mp_rank_{rank:02d}{suffix}"): _shard_file(folder / name)
            for rank in range(tensor)
        }
        if absent := [f"{name}/{_FILES[0]}" for name, path in found.items() if path is None]:
            raise TrackevalError(
                f"{folder}: was saved with tensor {tensor} and pipeline {pipeline}, but lacks the "
                f"shard {listing(absent)}. Copy it there."
            )
        grid.append([path for path in found.values() if path])
    return grid


def _read_shard(path: Path, reading: Reading) -> dict[str, Any]:
    tree = list_torch(Span.of(path), verify=reading.verify)
    tree = tree if isinstance(tree, Mapping) else {}
    names = takewhile(tree.__contains__, (f"model{chunk}" for chunk in count()))
    models = [flatten(tree[name]) for name in (["model"] if "model" in tree else names)]
    if not isinstance(args := plain(tree.get("args")), Mapping) or not models:
        raise TrackevalError(
            f"{path}: lacks the `args` or the `model` that Megatron saves. To load it as a plain "
            "state dict, name this file and set load.architecture."
        )
    return {
        "args": args,
        "models": models,
        "chunks": len(models),
        "version": tree.get("checkpoint_version", 0),
        "iteration": tree.get("iteration", tree.get("total_iters")),
    }


def _require_known_model(folder: Path, first_stage: StateDict) -> None:
    tops = sorted({name.partition(".")[0] for name in first_stage})
    if "backbone.cls_token" not in first_stage and not set(tops) & set(_TOWERS):
        raise TrackevalError(
            f"{folder}: holds {listing(tops) or 'nothing'}, and of Megatron's models only the ViT "
            "classifier and the biencoder are supported. Convert it to a transformers folder."
        )


def _activation(settings: Settings) -> str:
    fused = settings.get("bias_gelu_fusion") and not settings.get("onnx_safe")
    return "gelu_tanh" if settings.get("openai_gelu") or fused else "gelu"


def _describe_vit(checkpoint: Checkpoint, settings: Settings, weights: StateDict) -> None:
    checkpoint.architecture = "megatron:vit"
    checkpoint.args |= settings.vit(weights)
    if not settings.get("img_h"):  # In 2021, with one `img_dim`, there was only this recipe.
        checkpoint.preprocess = resizing(checkpoint.args, "crop") | {"mean": [0.5], "std": [0.5]}
        return
    checkpoint.preprocess = resizing(checkpoint.args)
    both = (
        "Megatron uses ImageNet's mean and std in training, and data.preprocess={mean: 0.5, "
        "std: 0.5} for the accuracy after fine-tuning"
    )
    checkpoint.settings.append(ResolvedSetting("normalisation", "not in the checkpoint", both))


def _describe_biencoder(checkpoint: Checkpoint, settings: Settings, weights: StateDict) -> None:
    shared = any(name.startswith("shared_model.") for name in weights)
    tower = "shared_model" if shared else "query_model"
    embedding = f"{tower}.language_model.embedding"
    rows = settings.size(weights, f"{embedding}.word_embeddings.weight", 0)
    positions = settings.size(weights, f"{embedding}.position_embeddings.weight", 0)
    if settings.get("tokenizer_type") not in list(_CASES):
        raise settings.unsupported("tokenizer_type")
    checkpoint.architecture = "megatron:biencoder"
    checkpoint.args |= {
        "vocab_size": rows,
        "max_position_embeddings": positions,
        "projection_dim": len(weights.get(f"{tower}.projection_enc.weight", ())),
        "shared": shared,
        "lower_case": _CASES[settings.get("tokenizer_type")],
    }
    checkpoint.preprocess = {
        "pooling": "cls",
        "similarity": "dot",
        "title": "pair",
        "max_length": min(positions, settings.count("retriever_seq_length", default=256)),
        "scale_scores": bool(settings.get("retriever_score_scaling")),
    }
    _add_vocabulary(checkpoint, settings, rows)


def _add_vocabulary(checkpoint: Checkpoint, settings: Settings, rows: int) -> None:
    """Add the vocabulary from beside the checkpoint. The path in `args` is never followed."""
    folder = checkpoint.path
    homes = (
        [folder, folder.parent] if markers.MEGATRON_ITERATION.fullmatch(folder.name) else [folder]
    )
    if (home := next((each for each in homes if (each / VOCABULARY).is_file()), None)) is None:
        raise TrackevalError(
            f"{folder}: Megatron does not save its vocabulary. Copy the file that it was trained "
            f"with ({settings.get('vocab_file', default='unnamed')!s:.200}) to "
            f"{homes[-1] / VOCABULARY}."
        )
    tokens = max(read_vocabulary(home / VOCABULARY).values()) + 1
    multiple = settings.count("make_vocab_size_divisible_by", default=128)
    multiple *= settings.count("tensor_model_parallel_size", "model_parallel_size", default=1)
    extra = settings.count("vocab_extra_ids") if settings.get("vocab_extra_ids") else 0
    if not 0 <= rows - tokens < multiple + extra + 2:  # Megatron adds [BOS] and [EOS], then pads.
        raise TrackevalError(
            f"{home / VOCABULARY}: has {tokens:,} tokens, but the model has {rows:,}, so they do "
            "not belong together. Use the vocabulary that it was trained with."
        )
    checkpoint.path = home
    checkpoint.files.append(home / VOCABULARY)
