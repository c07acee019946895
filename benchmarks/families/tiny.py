"""Building the smallest model of a transformers family, and comparing answers."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers
from torch import nn
from transformers.models.auto import modeling_auto

import trackeval

Check = tuple[str, Callable[[], None]]
"""A setting's name, and a function that raises if trackeval's result is not the library's."""

_MOST_PARAMETERS = 40_000_000
_DEPTHS = {
    2: "num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers depth "
    "num_decoder_layers num_encoder_layers num_self_attends_per_block",
}
_WIDTHS = {
    1: "n_group topk_group n_groups mamba_n_groups n_shared_experts first_k_dense_replace",
    2: "num_attention_heads num_key_value_heads n_head n_heads num_heads encoder_attention_heads "
    "decoder_attention_heads num_experts_per_tok moe_topk moe_k top_k_experts num_kv_heads "
    "linear_num_key_heads linear_num_value_heads index_n_heads decoder_self_attention_heads "
    "decoder_cross_attention_heads num_global_key_value_heads",
    4: "num_experts num_local_experts n_routed_experts moe_num_experts mamba_n_heads "
    "mamba_num_heads zero_expert_num",
    8: "rotary_dim mamba_d_state state_size ssm_state_size mamba_chunk_size chunk_size",
    32: "head_dim d_kv d_head qk_rope_head_dim qk_nope_head_dim v_head_dim kv_lora_rank "
    "q_lora_rank kv_channels linear_key_head_dim linear_value_head_dim mamba_d_head "
    "mamba_head_dim global_head_dim hidden_size_per_layer_input",
    64: "hidden_size d_model n_embd dim emb_dim embedding_size intermediate_size d_ff d_inner "
    "hidden_dim ffn_dim encoder_ffn_dim decoder_ffn_dim moe_intermediate_size ffn_hidden_size "
    "shared_expert_intermediate_size shared_intermediate_size word_embed_proj_dim dff "
    "pooler_hidden_size dim_feedforward encoder_feedforward_dim feature_size mask_feature_size "
    "fusion_hidden_size encoder_hidden_dim intermediate_size_mlp expert_ffn_hidden_size",
}
_NEVER_DERIVED = ("_id", "experts", "per_tok", "heads", "head_dim", "vocab_size")
_NEEDED: dict[str, dict[str, Any]] = {
    "lw_detr": {"projector_scale_factors": [1.0]},
    "rf_detr": {"patch_size": 16, "num_windows": 2},
    "efficientnet": {"width_coefficient": 1.0, "depth_coefficient": 0.3, "hidden_dim": 1280},
    "pvt": {"num_labels": 3},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gemma3n": {"num_kv_shared_layers": 0},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 4},
    "zaya": {"num_experts_per_tok": 1},
    "t5": {"decoder_start_token_id": 0},
    "luke": {"entity_vocab_size": 8},
    "mistral4": {"head_dim": 64},
    "xmod": {"default_language": "en_XX"},
    "vitpose": {
        "backbone_config": {"model_type": "vitpose_backbone", "image_size": [64, 48]}
        | {"hidden_size": 64, "num_attention_heads": 2, "num_hidden_layers": 2, "out_indices": [2]}
    },
    "sapiens2": {
        "num_key_value_heads_per_layer": [2, 2],
        "head_config": {"upsample_out_channels": [16], "conv_out_channels": [16]},
    },
    "eomt": {"num_blocks": 1},
    "eomt_dinov3": {"num_blocks": 1},
    "beit": {"num_hidden_layers": 4, "out_indices": [1, 2, 3, 4], "add_fpn": True},
}
"""What a family cannot do without, where its default configuration or the sizes above fail."""


class DiffersError(Exception):
    """trackeval gave another result than the library, or doubted an ordinary model."""


def families_of(*heads: str) -> list[str]:
    tables = (getattr(modeling_auto, f"MODEL_FOR_{head}_MAPPING_NAMES") for head in heads)
    return sorted({family for table in tables for family in table})


def build(auto_class: str, family: str, run: Callable[[Any], Any], **settings: Any) -> Any:
    """Save in `model` the smallest model that `run` works on, and return it as it loads again.

    Some families fix their depth or their widths, so each is left alone in turn.
    """
    auto, kind = getattr(transformers, auto_class), transformers.CONFIG_MAPPING[family]
    errors, needed = [], _NEEDED.get(family, {}) | {"architectures": []}
    for sizes in ((_DEPTHS, _WIDTHS), (_WIDTHS,), (_DEPTHS,)):
        small = {n: size for each in sizes for size, names in each.items() for n in names.split()}
        try:
            config = kind(**_shrunk(kind(), small | settings | needed) | _labels(settings) | needed)
            with torch.device("meta"):
                if (count := auto.from_config(config).num_parameters()) > _MOST_PARAMETERS:
                    raise ValueError(f"{count:,} parameters")
            model = auto.from_config(config).float()
            enliven(model, run)
            model.save_pretrained("model")
            return auto.from_pretrained("model", dtype=torch.float32)
        except Exception as error:
            errors.append(f"{type(error).__name__}: {error!s:.120}")
    raise ValueError("; ".join(dict.fromkeys(errors)))


def _labels(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: settings[name] for name in ("id2label", "pad_token_id") if name in settings}


def _shrunk(config: Any, sizes: dict[str, Any]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for name, value in vars(config).items():
        if isinstance(value, transformers.PreTrainedConfig):
            changes[name] = _shrunk_part(value, sizes)
        elif name in sizes and not isinstance(value, list | tuple | dict):
            is_derived = value is None and not name.endswith(_NEVER_DERIVED)
            changes |= {} if is_derived else {name: sizes[name]}
        elif name == "hidden_sizes" and config.model_type == "resnet" and "dim" in sizes:
            changes[name] = [width // 8 for width in value]
        elif name == "depths" and "depth" in sizes:
            changes[name] = [1] * len(value)
    return changes


def _shrunk_part(config: Any, sizes: dict[str, Any]) -> Any:
    """A backbone keeps its stages, and those of them that the rest of the model takes."""
    if config.model_type == "timm_backbone":
        stages = {"depths": [1] * 4, "hidden_sizes": [32] * 4, "embedding_size": 16}
        return transformers.ResNetConfig(**stages, out_indices=list(config.out_indices))
    if not getattr(config, "stage_names", None):
        return type(config)(**_shrunk(config, sizes))
    kept = {name: size for name, size in sizes.items() if name != "num_hidden_layers"}
    return type(config).from_dict(config.to_dict() | _shrunk(config, kept))


@torch.no_grad()
def enliven(model: nn.Module, run: Callable[[Any], Any]) -> None:
    """Give a model weights with which its answers depend on its input, as fresh ones hardly do."""
    for parameter in model.parameters():
        if parameter.ndim > 1 and parameter.numel():
            parameter.normal_(std=parameter[0].numel() ** -0.5)
        elif parameter.is_floating_point():
            parameter.add_(torch.randn_like(parameter), alpha=0.1)
    model.eval()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.register_forward_pre_hook(_fit_statistics_once())
    run(model)


def _fit_statistics_once() -> Callable[[Any, Any], None]:
    waiting = [True]

    def fit(layer: Any, inputs: Any) -> None:
        if waiting and waiting.pop() and layer.running_var is not None:
            if inputs[0].shape[-1] > 1:
                layer.running_mean.copy_(inputs[0].mean((0, 2, 3)))
            centred = inputs[0] - layer.running_mean[:, None, None]
            layer.running_var.fill_(centred.square().mean() + 1e-3)

    return fit


def score(task: str, data: str, *overrides: str, checkpoint: str = "model") -> Any:
    settings = [f"task={task}", "track=none", *overrides]
    run = trackeval.run(None, settings, checkpoint=checkpoint, data=data)
    if doubts := [each for each in run.doubts if each["name"] in ("unread", "remote-code")]:
        raise DiffersError(str(doubts[0]))
    return run


def same_losses(expected: Sequence[float], run: Callable[[], Any]) -> Callable[[], None]:
    """Each sample's loss must be the library's, within 1% of how far the samples differ."""
    if not (spread := float(np.ptp(expected))) > 1e-3:
        raise ValueError(f"the tiny model's losses hardly depend on its input: {expected}")

    def check() -> None:
        found = run().records().to_pydict()
        each = found.get("loss") or np.divide(found["nll"], found["tokens"]).tolist()
        losses = [loss for _, loss in sorted(zip(found["id"], each, strict=True))]
        if not np.allclose(losses, expected, 0, spread / 100):
            raise DiffersError(f"losses {losses}, not {expected}")

    return check


def at_least(least: float, metric: str, run: Callable[[], Any]) -> Callable[[], None]:
    def check() -> None:
        if not (value := run().metrics[metric]) >= least:
            raise DiffersError(f"{metric} is {value}")

    return check
