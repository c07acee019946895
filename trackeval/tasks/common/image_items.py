"""The image and the target in a sample of the user's own data set."""

from collections.abc import Mapping
from typing import Any

import torch

from trackeval.errors import TrackevalError

_IMAGES = ("image", "img", "pixel_values")
_TARGETS = ("target", "mask", "label", "labels", "annotation")


def image_and_target(item: Any) -> tuple[Any, Any]:
    """A mapping that has `boxes` is its own target."""
    if isinstance(item, tuple | list) and len(item) >= 2:
        image, target = item[:2]
    elif isinstance(item, Mapping) and (key := next((n for n in _IMAGES if n in item), None)):
        named = (item[name] for name in _TARGETS if name in item and "boxes" not in item)
        image, target = item[key], next(named, item)
    else:
        raise TrackevalError("Each sample must be (image, target), or a mapping with `image`.")
    return image.as_subclass(torch.Tensor) if isinstance(image, torch.Tensor) else image, target
