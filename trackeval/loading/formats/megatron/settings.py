"""From Megatron's arguments or NeMo's configuration, and the weights, to a model's arguments."""

import reprlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from trackeval.errors import TrackevalError
from trackeval.predict.weights.state_dicts import StateDict

_MOST = 1 << 20


@dataclass(frozen=True)
class Settings:
    """Megatron's arguments or NeMo's configuration, and where they were read."""

    values: Mapping[str, Any]
    place: str

    def get(self, *names: str, default: Any = None) -> Any:
        """Take the first of a setting's names, which changed over the years, that has a value."""
        return next((self.values[n] for n in names if self.values.get(n) is not None), default)

    def count(self, *names: str, default: int | None = None) -> int:
        value = self.get(*names, default=default)
        if type(value) is not int or not 0 < value <= _MOST:
            raise self._invalid(names[0], value)
        return value

    def require(self, supported: Mapping[str, tuple[Any, ...]]) -> None:
        """Refuse the settings that change the network in ways that are not implemented."""
        for name, allowed in supported.items():
            if (value := self.get(name)) is not None and value not in allowed:
                raise self.unsupported(name)

    def unsupported(self, name: str) -> TrackevalError:
        return TrackevalError(
            f"{self.place}: has {name}={reprlib.repr(self.get(name))}, which is not supported. "
            "Score the model with its own framework and `trackeval import` the predictions."
        )

    def transformer(self, activation: str) -> dict[str, Any]:
        hidden, heads = self.count("hidden_size"), self.count("num_attention_heads")
        epsilon = self.get("layernorm_epsilon", "norm_epsilon", default=1e-5)
        try:
            epsilon = float(epsilon)
        except (TypeError, ValueError):
            raise self._invalid("layernorm_epsilon", epsilon) from None
        return {
            "num_layers": self.count("num_layers", "encoder_num_layers"),
            "hidden_size": hidden,
            "num_attention_heads": heads,
            "kv_channels": self.count("kv_channels", default=hidden // heads),
            "ffn_hidden_size": self.count("ffn_hidden_size", default=4 * hidden),
            "layernorm_epsilon": epsilon,
            "activation": activation,
        }

    def vit(self, weights: StateDict) -> dict[str, Any]:
        """Return a ViT's arguments, by its weights where possible, as settings can be stale."""
        head = "mlp" if "head.dense_out.weight" in weights else "linear"
        last = "head.dense_out.weight" if head == "mlp" else "head.weight"
        return {
            "img_h": self.count("img_h", "img_dim"),
            "img_w": self.count("img_w", "img_dim"),
            "patch_dim": self.count("patch_dim"),
            "num_channels": self.count("num_channels", default=3),
            "num_classes": self.size(weights, last, 0),
            "class_token_length": self.size(weights, "backbone.cls_token", 1),
            "patches": "conv" if "backbone.conv1.weight" in weights else "linear",
            "head": head,
            "preprocess_layernorm": bool(self.get("preprocess_layernorm")),
            "layerscale": bool(self.get("layerscale")),
        }

    def size(self, weights: StateDict, name: str, axis: int) -> int:
        if name not in weights or weights[name].ndim <= axis:
            raise TrackevalError(
                f"{self.place}: its model has no {name}. Use a checkpoint of the whole model."
            )
        return weights[name].shape[axis]

    def _invalid(self, name: str, value: Any) -> TrackevalError:
        said = f"does not give {name}" if value is None else f"has {name}={reprlib.repr(value)}"
        return TrackevalError(f"{self.place}: {said}, so the model cannot be built. Restore it.")


def resizing(args: Mapping[str, Any], resize: str = "squash") -> dict[str, Any]:
    return {
        "size": [args["img_h"], args["img_w"]],
        "resize": resize,
        "crop_pct": 1.0,
        "interpolation": "bilinear",
        "channels": args["num_channels"],
    }
