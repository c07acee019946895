"""Where each supported network can be cut. Other classes need a plan of transformers'."""

from dataclasses import dataclass, replace
from typing import Any

from torch import nn

from trackeval.distributed.parallel.plans import PlannedNetwork
from trackeval.errors import UsageError
from trackeval.predict.torch_internals import has_forward_hooks
from trackeval.predict.towers import DualEncoder
from trackeval.usercode import importing


@dataclass(frozen=True)
class Cuts:
    """Where a family of models is cut, by dotted names. `columns` and `rows` are per block."""

    blocks: str
    entry: tuple[str, ...]
    """The modules and methods that run before the blocks."""
    columns: tuple[str, ...]
    rows: tuple[str, ...]
    entry_weights: tuple[str, ...] = ()
    """What `entry` uses besides its own modules. Whatever is left belongs to the last stage."""
    words: str | None = None
    by_part: str | None = None
    """A fused projection whose rows are all the queries, then all the keys, then all the values."""

    def under(self, prefix: str) -> "Cuts":
        return replace(
            self,
            blocks=f"{prefix}.{self.blocks}",
            entry=tuple(f"{prefix}.{name}" for name in self.entry),
            words=self.words and f"{prefix}.{self.words}",
        )


_MEGATRON_BERT = Cuts(
    "encoder.layers",
    ("embedding",),
    ("self_attention.query_key_value", "mlp.dense_h_to_4h"),
    ("self_attention.dense", "mlp.dense_4h_to_h"),
    words="embedding.word_embeddings",
)
_MEGATRON_VIT = replace(
    _MEGATRON_BERT,
    blocks="backbone.transformer.layers",
    entry=("backbone.embed",),
    entry_weights=tuple(
        f"backbone.{name}"
        for name in (
            *("cls_token", "conv1", "linear_encoder"),
            *("position_embeddings", "preprocess_layernorm"),
        )
    ),
    words=None,
)
_TIMM = Cuts(
    "blocks",
    ("patch_embed", "_pos_embed", "norm_pre"),
    ("attn.qkv", "mlp.fc1"),
    ("attn.proj", "mlp.fc2"),
    entry_weights=("cls_token", "reg_token", "dist_token", "pos_embed"),
    by_part="attn.qkv",
)
_VIT = Cuts(
    "vit.layers",
    ("vit.embeddings",),
    ("attention.q_proj", "attention.k_proj", "attention.v_proj", "mlp.fc1"),
    ("attention.o_proj", "mlp.fc2"),
)
_BERT = Cuts(
    "encoder.layer",
    ("embeddings",),
    ("attention.self.query", "attention.self.key", "attention.self.value", "intermediate.dense"),
    ("attention.output.dense", "output.dense"),
    words="embeddings.word_embeddings",
)
_DISTILBERT = replace(
    _BERT,
    blocks="transformer.layer",
    columns=("attention.q_lin", "attention.k_lin", "attention.v_lin", "ffn.lin1"),
    rows=("attention.out_lin", "ffn.lin2"),
)
_FAMILIES = {
    "trackeval.MegatronVit": _MEGATRON_VIT,
    "trackeval.MegatronBert": _MEGATRON_BERT,
    "timm.VisionTransformer": _TIMM,
    "timm.VisionTransformerDistilled": _TIMM,
    "transformers.ViTForImageClassification": _VIT,
    "transformers.BertModel": _BERT,
    "transformers.BertForSequenceClassification": _BERT.under("bert"),
    "transformers.RobertaModel": _BERT,
    "transformers.RobertaForSequenceClassification": _BERT.under("roberta"),
    "transformers.XLMRobertaModel": _BERT,
    "transformers.XLMRobertaForSequenceClassification": _BERT.under("roberta"),
    "transformers.DistilBertModel": _DISTILBERT,
    "transformers.DistilBertForSequenceClassification": _DISTILBERT.under("distilbert"),
}
_TIMM_PARTS = {
    "": "timm.Block",
    "attn": "timm.Attention",
    "attn.norm": "torch.Identity",
    "attn.gate": None,
    "mlp": "timm.Mlp",
    "mlp.norm": "torch.Identity",
}
_SWITCHES = ("is_decoder", "add_cross_attention", "output_attentions", "pruned_heads")
_REMEDY = "Leave evaluate.parallel.tensor and pipeline at 1; any number of processes still works."


@dataclass(frozen=True)
class Network:
    """A module, and where it can be cut."""

    module: nn.Module
    cuts: Cuts

    @property
    def blocks(self) -> list[Any]:
        return list(self.module.get_submodule(self.cuts.blocks).children())

    @property
    def heads(self) -> set[int]:
        if self.cuts is _TIMM:
            return {block.attn.num_heads for block in self.blocks}
        config: Any = self.module.config
        return {config.num_attention_heads}

    @property
    def widths(self) -> set[int]:
        """The sizes that tensor parallelism divides."""
        found = {b.get_submodule(name).in_features for b in self.blocks for name in self.cuts.rows}
        words = self.cuts.words
        return found | ({_find(self.module, words).embedding_dim} if words else set())


def networks_of(module: nn.Module) -> list[Network | PlannedNetwork]:
    """List the networks to split: a dual encoder's one or two, or else the model itself."""
    parts = [module]
    if isinstance(module, DualEncoder):
        parts = [module.query.transformer, module.passage.transformer]
    return [_network(part) for part in dict.fromkeys(parts)]


def _network(module: Any) -> Network | PlannedNetwork:
    name, kind = type(module).__name__, _kind(module) or ""
    network: Network | PlannedNetwork
    if cuts := _FAMILIES.get(kind):
        network, oddity = Network(module, cuts), _oddity(module, cuts)
    elif kind.startswith("transformers.") and getattr(module, "tp_plan", None):
        network = PlannedNetwork.of(module)
        oddity = network.oddity()
    else:
        raise UsageError(
            f"{name} cannot be split over processes. That works for Megatron's and NeMo's ViT and "
            "biencoder, timm's ViT and DeiT, and transformers' ViT, BERT, RoBERTa, XLM-RoBERTa, "
            "DistilBERT and models with a tensor-parallel plan, but not for a subclass or a "
            f"wrapper of one. {_REMEDY}"
        )
    if oddity:
        raise UsageError(f"This {name} cannot be split over processes: {oddity}. {_REMEDY}")
    return network


def _oddity(module: Any, cuts: Cuts) -> str | None:
    """Name what makes this model differ from the ones whose split outputs have been compared."""
    config = getattr(module, "config", None)
    if switch := next((name for name in _SWITCHES if getattr(config, name, None)), None):
        return f"its configuration sets {switch}"
    if not getattr(config, "return_dict", True):
        return "its configuration switches return_dict off"
    if not isinstance(blocks := _find(module, cuts.blocks), nn.ModuleList | nn.Sequential):
        return f"in this release of its library, it has no {cuts.blocks}"
    if cuts is _TIMM and not all(hasattr(_find(b, "attn"), "attn_dim") for b in blocks):
        return "its attention is not the usual one, or this release of timm is too old"
    expected: dict[str, str | None] = dict.fromkeys((*cuts.columns, *cuts.rows), "torch.Linear")
    for number, block in enumerate(blocks):
        for name, kind in ((_TIMM_PARTS if cuts is _TIMM else {}) | expected).items():
            if (found := _kind(_find(block, name))) != kind:
                place = f"{cuts.blocks}.{number}.{name}".rstrip(".")
                return f"its {place} is {found or 'absent'}, not {kind or 'absent'}"
    if cuts.words and _kind(_find(module, cuts.words)) != "torch.Embedding":
        return f"its {cuts.words} is not a plain embedding"
    for name, part in module.named_modules():
        if has_forward_hooks(part) or "forward" in vars(part):
            return f"{name or 'it'} has a hook or a replaced `forward`"
    return None


def _find(module: Any, dotted: str) -> Any:
    for name in filter(None, dotted.split(".")):
        module = getattr(module, name, None)
    return module


def _kind(module: object) -> str | None:
    if module is None:
        return None
    kind = type(module)
    is_users = kind.__module__.startswith(importing.__name__)
    return f"{'your' if is_users else kind.__module__.partition('.')[0]}.{kind.__name__}"
