"""timm's and torchvision's preprocessing settings, as ours. Nothing here needs torch."""

import math
from collections.abc import Mapping
from typing import Any

IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
_TIMM_PREPROCESS = ("crop_pct", "mean", "std", "interpolation", "crop_mode")


def timm_preprocess(config: Mapping[str, Any]) -> dict[str, Any]:
    """Translate timm's data settings, at the training size, into ours."""
    found = {name: config[name] for name in _TIMM_PREPROCESS if config.get(name)}
    if mode := found.pop("crop_mode", None):
        found["resize"] = "crop" if mode == "center" else mode
    if config.get("in_chans"):
        found["channels"] = config["in_chans"]
    if config.get("input_size"):
        found["channels"], *found["size"] = config["input_size"]
    elif config.get("img_size"):
        found["size"] = config["img_size"]
    return found


def torchvision_preprocess(crop: int, resize: int, interpolation: str) -> dict[str, Any]:
    return {
        "size": crop,
        "resize": "crop",
        # A hair under the ratio, so that floor(size / crop_pct) is never one pixel short.
        "crop_pct": math.floor(crop / resize * 1e6 - 1e-3) / 1e6 if crop != resize else 1.0,
        "interpolation": interpolation,
        **IMAGENET,
    }
