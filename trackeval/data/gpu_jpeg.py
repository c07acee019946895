"""Decoding and resizing JPEG files on the device. The pixels differ a little from Pillow's."""

import importlib
import io
import warnings
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch
from PIL import ExifTags, Image
from torch import Tensor

from trackeval.data.image_properties import ImageProperties, from_pixels, pairs
from trackeval.errors import UsageError
from trackeval.predict.decoding import MAX_PIXELS
from trackeval.predict.transforms import ImageSteps, Transform


def check_supported(steps: ImageSteps) -> Transform:
    if (
        isinstance(steps, Transform)
        and steps.channels == 3
        and steps.resize in ("crop", "squash")
        and steps.crop_pct <= 1
        and steps.interpolation in ("bilinear", "bicubic")
    ):
        _decoder()
        return steps
    raise UsageError(
        "evaluate.gpu_decode needs RGB images that are cropped or squashed, bilinear or bicubic. "
        "Set data.preprocess so, or remove the setting."
    )


def is_ordinary(content: bytes) -> bool:
    """Tell whether the GPU may decode a file. Rotated, CMYK, huge or cut ones go to Pillow."""
    try:
        with Image.open(io.BytesIO(content), formats=["JPEG"]) as image:
            return (
                content.endswith(b"\xff\xd9")
                and image.mode == "RGB"
                and image.width * image.height <= MAX_PIXELS
                and max(image.size) <= 100 * min(image.size)
                and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
            )
    except Exception:  # Pillow raises many kinds on damaged files.
        return False


def decode_all(
    contents: Sequence[bytes], steps: Transform, device: torch.device
) -> list[tuple[Tensor, ImageProperties]]:
    """Decode and resize the files on the device. If any fails, raise `RuntimeError`."""
    encoded = [torch.frombuffer(bytearray(content), dtype=torch.uint8) for content in contents]
    images = _decoder()(encoded, mode="RGB", device=device)
    properties = _properties(images)
    return list(zip((_prepared(image, steps) for image in images), properties, strict=True))


def _properties(images: Sequence[Tensor]) -> list[ImageProperties]:
    """Measure the images' properties, from a few pixels that leave the device in one copy."""
    sizes = [(image.shape[2], image.shape[1]) for image in images]
    points = [[point for pair in pairs(*size) for point in pair] for size in sizes]
    picked = [
        image[:, [y for _, y in own], [x for x, _ in own]]
        for image, own in zip(images, points, strict=True)
    ]
    colours = iter(torch.cat(picked, 1).T.tolist())
    return [
        from_pixels({point: next(colours) for point in own}, *size)
        for own, size in zip(points, sizes, strict=True)
    ]


@cache
def _decoder() -> Any:
    """Find `decode_jpeg`: TorchCodec's from 0.16, or else torchvision's deprecated one."""
    warnings.filterwarnings("ignore", "The image decoding and encoding", DeprecationWarning)
    for module in ("torchcodec.decoders", "torchvision.io"):
        with suppress(ImportError, AttributeError, RuntimeError, OSError):
            return importlib.import_module(module).decode_jpeg
    raise UsageError("evaluate.gpu_decode needs TorchCodec: pip install 'torchcodec>=0.16'.")


def _prepared(image: Tensor, steps: Transform) -> Tensor:
    assert steps.size is not None
    width, height = steps.scaled_size(image.shape[2], image.shape[1])
    scaled = torch.nn.functional.interpolate(
        image[None].float(), (height, width), mode=steps.interpolation, antialias=True
    )[0]
    left, top = steps.corner(width, height)
    cropped = scaled[:, top : top + steps.size[0], left : left + steps.size[1]]
    return cropped.round().clamp(0, 255).to(torch.uint8)
