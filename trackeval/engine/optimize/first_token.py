"""Skipping the last feed-forward layer for all tokens but the one that a classifier reads."""

from typing import Any

from torch import nn

# The blocks, and the module of the last one whose output is cut down to the first token.
_ENCODER = ("encoder.layer", "attention.output")
_CUTS = {
    "BertForSequenceClassification": ("bert", *_ENCODER),
    "RobertaForSequenceClassification": ("roberta", *_ENCODER),
    "XLMRobertaForSequenceClassification": ("roberta", *_ENCODER),
    "DistilBertForSequenceClassification": ("distilbert", "transformer.layer", "sa_layer_norm"),
    "ViTForImageClassification": ("vit", "layers", "layernorm_after"),
    "VisionTransformer": ("", "blocks", "norm2"),
}


def reads_first_token(model: nn.Module) -> bool:
    kind = type(model)
    known = kind.__name__ in _CUTS and kind.__module__.startswith(("transformers.", "timm."))
    return known and getattr(model, "global_pool", "token") == "token"


def cut_last_block(model: nn.Module) -> None:
    """Make the last block compute only the first token. The others' outputs are never read."""
    trunk, blocks, module = _CUTS[type(model).__name__]
    last: Any = list(model.get_submodule(trunk).get_submodule(blocks).children())[-1]
    last.get_submodule(module).register_forward_hook(lambda _, __, output: output[:, :1])
