"""Resizing and cropping an image, pixel for pixel as timm does. It needs no torch."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import BeforeValidator, PositiveFloat

from .decoding import check_resize
from .documents import Section
from .errors import UnreadableSampleError
from .recipe import Interpolation, Side


def _pair(size: Any) -> Any:
    return (size, size) if isinstance(size, int) else size


class Framing(Section):
    """The settings of a `Transform`, and its steps on the host."""

    size: Annotated[tuple[Side, Side] | None, BeforeValidator(_pair)] = None
    resize: Literal["crop", "squash", "border", "none"] = "crop"
    crop_pct: PositiveFloat = 1.0
    interpolation: Interpolation = "bilinear"
    channels: Literal[1, 3] = 3
    mean: list[float] = [0.0]
    std: list[PositiveFloat] = [1.0]
    exif: bool = False

    def prepare(self, image: Image.Image) -> NDArray[Any]:
        if self.size and self.resize != "none":
            scaled = self.scaled_size(*image.size)
            check_resize(*image.size, scaled[0] * scaled[1])
            image = image.resize(scaled, Image.Resampling[self.interpolation.upper()])
            image = self._cropped(image, self.size)
        elif self.size and self.size != (image.height, image.width):
            raise UnreadableSampleError(
                f"{image.height}x{image.width} pixels, but data.preprocess asks for "
                f"{self.size[0]}x{self.size[1]} with `resize: none`"
            )
        bands = bytearray().join(image.tobytes("raw", band) for band in image.getbands())
        return np.frombuffer(bands, np.uint8).reshape(self.channels, image.height, image.width)

    def identity(self) -> Any:
        """Return the settings that affect `prepare`. The mean does only as a border's colour."""
        later = {"std"} if self.resize == "border" else {"mean", "std"}
        return self.model_dump(mode="json", exclude=later)

    def scaled_size(self, width: int, height: int) -> tuple[int, int]:
        """The width and height that an image is scaled to, before it is cropped."""
        assert self.size is not None
        high, wide = (math.floor(side / self.crop_pct) for side in self.size)
        if self.resize == "squash":
            return wide, high
        if self.resize == "crop" and high == wide:
            stretched = int(high * max(width, height) / min(width, height))
            return (wide, stretched) if width <= height else (stretched, high)
        ratio = (max if self.resize == "border" else min)(height / high, width / wide)
        return max(1, round(width / ratio)), max(1, round(height / ratio))

    def corner(self, width: int, height: int) -> tuple[int, int]:
        """Where the crop of a scaled image starts: its left and its top."""
        assert self.size is not None
        left, top = (
            round(excess / 2) if excess >= 0 else -(-excess // 2)
            for excess in (width - self.size[1], height - self.size[0])
        )
        return left, top

    def _cropped(self, image: Image.Image, size: tuple[int, int]) -> Image.Image:
        (height, width), (left, top) = size, self.corner(*image.size)
        if self.resize != "border":
            return image.crop((left, top, left + width, top + height))
        canvas = Image.new(image.mode, (width, height), tuple(round(255 * m) for m in self.mean))
        canvas.paste(image, (-left, -top))
        return canvas
