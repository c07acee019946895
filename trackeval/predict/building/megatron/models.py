"""The networks, under Megatron's own names for their parameters, with the batch axis first."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import torch
from pydantic import NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from ...documents import Section
from ...errors import UsageError

_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "gelu_sigmoid": lambda x: x * torch.sigmoid(1.702 * x),
}


class TransformerConfig(Section):
    num_layers: PositiveInt
    hidden_size: PositiveInt
    num_attention_heads: PositiveInt
    kv_channels: PositiveInt
    ffn_hidden_size: PositiveInt
    layernorm_epsilon: PositiveFloat
    activation: Literal["gelu", "gelu_tanh", "gelu_sigmoid"]
    layerscale: bool = False


class VitConfig(TransformerConfig):
    img_h: PositiveInt
    img_w: PositiveInt
    patch_dim: PositiveInt
    num_channels: PositiveInt
    num_classes: PositiveInt
    class_token_length: PositiveInt
    patches: Literal["linear", "conv"]
    head: Literal["linear", "mlp"]
    preprocess_layernorm: bool = False


class BiencoderConfig(TransformerConfig):
    vocab_size: PositiveInt
    max_position_embeddings: PositiveInt
    projection_dim: NonNegativeInt
    shared: bool
    lower_case: bool
    drop_question_mark: bool = True


class Attention(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.head_size, width = config.kv_channels, config.num_attention_heads * config.kv_channels
        self.query_key_value = nn.Linear(config.hidden_size, 3 * width)
        self.dense = nn.Linear(width, config.hidden_size)

    def forward(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        # The rows go head by head, so any run of whole heads is an attention of its own.
        heads = self.query_key_value(hidden).unflatten(-1, (-1, 3, self.head_size))
        query, key, value = heads.permute(3, 0, 2, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, mask)
        output: Tensor = self.dense(mixed.transpose(1, 2).flatten(2))
        return output


class Mlp(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.dense_h_to_4h = nn.Linear(config.hidden_size, config.ffn_hidden_size)
        self.dense_4h_to_h = nn.Linear(config.ffn_hidden_size, config.hidden_size)
        self.activation = _ACTIVATIONS[config.activation]

    def forward(self, hidden: Tensor) -> Tensor:
        output: Tensor = self.dense_4h_to_h(self.activation(self.dense_h_to_4h(hidden)))
        return output


class LayerScale(nn.Module):
    def __init__(self, size: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.ones(size))

    def forward(self, hidden: Tensor) -> Tensor:
        return hidden * self.gamma


class Layer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        scale = LayerScale if config.layerscale else nn.Identity
        self.input_layernorm, self.post_attention_layernorm = _norm(config), _norm(config)
        self.self_attention, self.mlp = Attention(config), Mlp(config)
        self.post_attention_layerscale = scale(config.hidden_size)
        self.post_mlp_layerscale = scale(config.hidden_size)

    def forward(self, hidden: Tensor, mask: Tensor | None) -> Tensor:
        attended = self.self_attention(self.input_layernorm(hidden), mask)
        hidden = hidden + self.post_attention_layerscale(attended)
        mixed = self.mlp(self.post_attention_layernorm(hidden))
        output: Tensor = hidden + self.post_mlp_layerscale(mixed)
        return output


class Transformer(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.num_layers))
        self.final_layernorm = _norm(config)

    def forward(self, hidden: Tensor, mask: Tensor | None = None) -> Tensor:
        for layer in self.layers:
            hidden = layer(hidden, mask)
        output: Tensor = self.final_layernorm(hidden)
        return output


class Backbone(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        self.config, side, size = config, config.patch_dim, config.hidden_size
        tokens = config.class_token_length + (config.img_h // side) * (config.img_w // side)
        self.cls_token = nn.Parameter(torch.zeros(1, config.class_token_length, size))
        if config.patches == "conv":
            self.conv1 = nn.Conv2d(config.num_channels, size, side, side, bias=False)
        else:
            self.linear_encoder = nn.Linear(side * side * config.num_channels, size)
        self.position_embeddings = nn.Embedding(tokens, size)
        self.preprocess_layernorm = _norm(config) if config.preprocess_layernorm else nn.Identity()
        self.transformer = Transformer(config)

    def embed(self, images: Tensor) -> Tensor:
        config, side = self.config, self.config.patch_dim
        if images.shape[2:] != (config.img_h, config.img_w):
            raise UsageError(
                f"This ViT takes images of {config.img_h}x{config.img_w} pixels, not "
                f"{'x'.join(map(str, images.shape[2:]))}. Remove data.preprocess.size."
            )
        if config.patches == "conv":
            patches = self.conv1(images).flatten(2).transpose(1, 2)
        else:  # Each patch is flattened with its channels last.
            grid = images.unfold(2, side, side).unfold(3, side, side).permute(0, 2, 3, 4, 5, 1)
            patches = self.linear_encoder(grid.flatten(3).flatten(1, 2))
        tokens = torch.cat([self.cls_token.expand(len(images), -1, -1), patches], dim=1)
        embedded: Tensor = self.preprocess_layernorm(tokens + self.position_embeddings.weight)
        return embedded

    def forward(self, images: Tensor) -> Tensor:
        hidden: Tensor = self.transformer(self.embed(images))
        return hidden[:, 0]


class MlpHead(nn.Module):
    def __init__(self, size: int, classes: int) -> None:
        super().__init__()
        self.dense_in, self.dense_out = nn.Linear(size, size), nn.Linear(size, classes)

    def forward(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self.dense_out(torch.tanh(self.dense_in(hidden)))
        return logits


class MegatronVit(nn.Module):
    def __init__(self, config: VitConfig) -> None:
        super().__init__()
        self.config, self.backbone = config, Backbone(config)
        head = MlpHead if config.head == "mlp" else nn.Linear
        self.head = head(config.hidden_size, config.num_classes)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.backbone(images))
        return logits


class Embedding(nn.Module):
    def __init__(self, config: BiencoderConfig) -> None:
        super().__init__()
        self.word_embeddings = nn.Embedding(config.vocab_size, config.hidden_size)
        self.position_embeddings = nn.Embedding(config.max_position_embeddings, config.hidden_size)
        self.tokentype_embeddings = nn.Embedding(2, config.hidden_size)

    def forward(self, input_ids: Tensor) -> Tensor:
        words: Tensor = self.word_embeddings(input_ids)
        positions = self.position_embeddings.weight[: input_ids.shape[1]]
        return words + positions + self.tokentype_embeddings.weight[0]


class Encoded(dict[str, Tensor]):
    """Reads like the output of a transformers encoder."""

    @property
    def last_hidden_state(self) -> Tensor:
        return self["last_hidden_state"]


class MegatronBert(nn.Module):
    def __init__(self, config: BiencoderConfig) -> None:
        super().__init__()
        self.config, self.embedding, self.encoder = config, Embedding(config), Transformer(config)

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Encoded:
        hidden = self.encoder(self.embedding(input_ids), attention_mask.bool()[:, None, None])
        return Encoded(last_hidden_state=hidden)


class Biencoder(nn.ModuleDict):
    def __init__(self, config: BiencoderConfig) -> None:
        super().__init__()
        self.config = config
        for name in ("shared_model",) if config.shared else ("query_model", "context_model"):
            self[name] = tower = nn.ModuleDict({"language_model": MegatronBert(config)})
            if config.projection_dim:
                tower["projection_enc"] = nn.Linear(config.hidden_size, config.projection_dim)


def _norm(config: TransformerConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, config.layernorm_epsilon)
